// Package s3test runs an S3 server on loopback, and lets a test come between it and its clients.
package s3test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
)

// Secret is the secret key in Env.
const Secret = "s3-secret-of-the-tests"

// Env is the environment of a client. With it, none looks for a cloud's metadata service.
var Env = map[string]string{"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": Secret, "AWS_EC2_METADATA_DISABLED": "true"}

// Hook answers a request, perhaps by passing it on to the server.
type Hook func(w http.ResponseWriter, r *http.Request, server http.Handler)

// Server is an S3 server with no buckets at first. It must be closed.
type Server struct {
	*httptest.Server
	Store *s3mem.Backend
	hook  atomic.Pointer[Hook]
}

// Start starts a server.
func Start() *Server {
	s := &Server{Store: s3mem.New()}
	server := checkingSums(gofakes3.New(s.Store).Server())
	s.Intercept(nil)
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*s.hook.Load())(w, r, server) }))
	return s
}

// checkingSums holds an upload to its signed SHA-256, as Amazon does and this server by itself does not.
func checkingSums(server http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if signed := r.Header.Get("X-Amz-Content-Sha256"); r.Method == http.MethodPut && len(signed) == 2*sha256.Size {
			body, err := io.ReadAll(r.Body)
			if err != nil || fmt.Sprintf("%x", sha256.Sum256(body)) != signed {
				Fail(w, http.StatusBadRequest, "XAmzContentSHA256Mismatch")
				return
			}
			r.Body = io.NopCloser(bytes.NewReader(body))
		}
		server.ServeHTTP(w, r)
	})
}

// Intercept sets the hook for later requests. nil removes it.
func (s *Server) Intercept(hook Hook) {
	if hook == nil {
		hook = func(w http.ResponseWriter, r *http.Request, server http.Handler) { server.ServeHTTP(w, r) }
	}
	s.hook.Store(&hook)
}

// Address spells a bucket, and perhaps a folder in it, as restic does.
func (s *Server) Address(path string) string { return "s3:" + s.URL + "/" + path }

// Objects returns the contents of a bucket's objects below a prefix, by key.
func (s *Server) Objects(bucket, prefix string) (map[string][]byte, error) {
	list, err := s.Store.ListBucket(bucket, &gofakes3.Prefix{HasPrefix: prefix != "", Prefix: prefix}, gofakes3.ListBucketPage{})
	if err != nil {
		return nil, err
	}
	objects := map[string][]byte{}
	for _, entry := range list.Contents {
		object, err := s.Store.GetObject(bucket, entry.Key, nil)
		if err == nil {
			objects[entry.Key], err = io.ReadAll(object.Contents)
		}
		if err != nil {
			return nil, err
		}
	}
	return objects, nil
}

// Replace overwrites an object.
func (s *Server) Replace(bucket, key string, data []byte) error {
	_, err := s.Store.PutObject(bucket, key, map[string]string{}, bytes.NewReader(data), int64(len(data)), nil)
	return err
}

// Fail answers with one of S3's errors.
func Fail(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%[1]s</Message></Error>", code)
}

// Cut drops the connection: halfway through an upload, or else halfway through the reply.
func Cut(w http.ResponseWriter, r *http.Request, server http.Handler) {
	if r.ContentLength > 0 {
		_, _ = io.CopyN(io.Discard, r.Body, r.ContentLength/2)
		panic(http.ErrAbortHandler)
	}
	reply := httptest.NewRecorder()
	server.ServeHTTP(reply, r)
	for name, values := range reply.Header() {
		w.Header()[name] = values
	}
	w.WriteHeader(reply.Code)
	_, _ = w.Write(reply.Body.Bytes()[:reply.Body.Len()/2])
	_ = http.NewResponseController(w).Flush()
	panic(http.ErrAbortHandler)
}
