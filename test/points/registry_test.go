package points

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"runtime"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/fault"
)

// registry is as much of the distribution protocol as a push and a pull need.
type registry struct {
	mu sync.Mutex
	// content holds blobs, manifests and uploads by the last word of their paths; types is for manifests.
	content map[string][]byte
	types   map[string]string
}

func digestOf(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

func (r *registry) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	body, _ := io.ReadAll(request.Body) // a short one gets the wrong digest
	r.mu.Lock()
	defer r.mu.Unlock()
	name, header := path.Base(request.URL.Path), w.Header()
	data, known := r.content[name]
	switch {
	case request.Method == http.MethodPost:
		upload := fmt.Sprint("upload", len(r.content))
		r.content[upload] = nil
		header.Set("Location", request.URL.Path+upload)
		w.WriteHeader(http.StatusAccepted)
	case request.Method == http.MethodPatch:
		r.content[name] = append(data, body...)
		header.Set("Location", request.URL.Path)
		header.Set("Range", fmt.Sprint("0-", len(r.content[name])-1))
		w.WriteHeader(http.StatusAccepted)
	case request.Method == http.MethodPut:
		if strings.HasPrefix(name, "upload") {
			body = append(data, body...)
		}
		r.content[name], r.content[digestOf(body)], r.types[digestOf(body)] = body, body, request.Header.Get("Content-Type")
		header.Set("Docker-Content-Digest", digestOf(body))
		w.WriteHeader(http.StatusCreated)
	case known:
		header.Set("Docker-Content-Digest", digestOf(data))
		header.Set("Content-Type", r.types[digestOf(data)])
		header.Set("Content-Length", fmt.Sprint(len(data)))
		_, _ = w.Write(data)
	case name != "v2":
		w.WriteHeader(http.StatusNotFound)
	}
}

// listenBesideEngine listens on the loopback of the engine's own network namespace.
func (a app) listenBesideEngine() (listener net.Listener) {
	a.t.Helper()
	namespace, err := os.Open("/proc/" + strings.TrimSpace(a.Read(a.Engine.Dir+"/run/docker.pid")) + "/ns/net")
	a.must(err)
	defer namespace.Close()
	failed := make(chan error)
	go func() {
		runtime.LockOSThread() // and never unlocked, so that the thread ends with the goroutine
		err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			listener, err = net.Listen("tcp", "127.0.0.1:0")
		}
		failed <- err
	}()
	a.must(<-failed)
	return listener
}

func TestRollbackPullsByDigest(t *testing.T) {
	a := newApp(t, oneVolume)
	server := &httptest.Server{Listener: a.listenBesideEngine(), Config: &http.Server{Handler: &registry{content: map[string][]byte{}, types: map[string]string{}}}}
	server.Start()
	defer server.Close()
	tag := server.Listener.Addr().String() + "/shop:latest"
	a.Setenv("IMAGE", tag)
	for _, version := range []string{"1", "2"} {
		a.Engine.Derive(tag, "ENV VERSION="+version)
		a.Docker("push", tag).OK()
		a.do("up")
		a.Write(a.data("a"), "from-"+version)
	}
	a.restic("snapshots").OK().Omits("saved-image")
	a.Docker("system", "prune", "--all", "--force").OK()
	a.Holdfast("rollback", "--yes").OK("/shop@sha256:")
	a.runs("1 one from-1")

	server.Close()
	a.Docker("system", "prune", "--all", "--force").OK()
	a.shell(a.way(a.refused(fault.Missing, "rollback", "--yes").WaysOut, "restore").Command + " --yes").OK()
	a.runs("1 one from-2")
}
