package offhost

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/repo/backend/s3"
	"github.com/holdfast/holdfast/internal/repo/backend/s3/s3test"
	"github.com/holdfast/holdfast/internal/testbed/must"
)

func failing(status int, code string) s3test.Hook {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { s3test.Fail(w, status, code) }
}

func isPack(r *http.Request, method string) bool {
	return r.Method == method && strings.Contains(r.URL.Path, "/data/")
}

func TestABadServerIsBorneWith(t *testing.T) {
	t.Parallel()
	for name, trouble := range map[string]s3test.Hook{
		"throttling": failing(http.StatusServiceUnavailable, "SlowDown"),
		"429":        failing(http.StatusTooManyRequests, "TooManyRequests"),
		"500":        failing(http.StatusInternalServerError, "InternalError"),
		"a proxy": func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			http.Error(w, "<html>", http.StatusBadGateway)
		},
		"cuts": s3test.Cut,
		"lost replies": func(_ http.ResponseWriter, r *http.Request, server http.Handler) {
			server.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := startS3(t)
			d, v := cheap(t, server.Address("bucket")), newVault(t, "shop", "one")
			// Listings come two to a page, and two of every three attempts at each request fail.
			var attempts sync.Map
			server.Intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
				if r.URL.Query().Has("list-type") {
					r.URL.RawQuery += "&max-keys=2"
				}
				count, _ := attempts.LoadOrStore(r.Method+r.URL.String()+r.Header.Get("Range"), new(atomic.Int64))
				if count.(*atomic.Int64).Add(1)%3 != 0 {
					trouble(w, r, server)
				} else {
					server.ServeHTTP(w, r)
				}
			})
			for n := range 5 {
				v.take(0, 2*n+2)
				must.Get(v.push(d))
			}
			wantPoints(t, d, "shop", 5)
			if got, want := len(must.Get(d.be.List(t.Context(), backend.Pack))), len(must.Get(server.Objects("bucket", "data/"))); got != want || want < 10 {
				t.Fatalf("the listing has %d packs of %d", got, want)
			}
			wantSound(t, d)
			fresh := newVault(t, "shop", "two")
			fresh.wantFiles(must.Get(fresh.pull(d)).Copied[0], 0, 10)
		})
	}
}

func TestAPushThatIsCutOffResumes(t *testing.T) {
	t.Parallel()
	server := startS3(t)
	d, v := cheap(t, server.Address("bucket")), newVault(t, "shop", "one")
	v.take(0, 120) // four packs of data
	var large, deletions atomic.Int64
	server.Intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodDelete && !strings.Contains(r.URL.Path, "/locks/") {
			deletions.Add(1)
		}
		if isPack(r, http.MethodPut) && r.ContentLength > fileSize && large.Add(1) > 2 {
			s3test.Cut(w, r, server)
		}
		server.ServeHTTP(w, r)
	})
	d.be.(*s3.Backend).Tries = 2
	if _, err := v.push(d); err == nil || errors.Is(err, repo.ErrDamaged) || deletions.Load() > 0 {
		t.Fatalf("the push gave %v, and deleted %d files", err, deletions.Load())
	}
	wantPoints(t, d, "shop", 0)

	server.Intercept(nil)
	if sent := must.Get(v.push(d)); sent.Bytes > (108-40)*fileSize {
		t.Fatalf("the second push sent %d files' worth", sent.Bytes/fileSize)
	}
	restic(t, server.Address("bucket"), "check", "--read-data")
}

func TestASilentServerHoldsNothingForLong(t *testing.T) {
	t.Parallel()
	server := startS3(t)
	cheap(t, server.Address("bucket"))
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	be := open(ctx, t, server.Address("bucket")).be.(*s3.Backend)
	server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() })
	be.Tries, be.Stall = 2, 20*time.Millisecond
	if files, err := be.List(ctx, backend.Key); err == nil {
		t.Fatalf("a listing that stalled gave %v", files)
	}
	be.Stall = time.Hour
	time.AfterFunc(20*time.Millisecond, interrupt)
	if _, err := be.Load(ctx, backend.Config, ""); !errors.Is(err, context.Canceled) {
		t.Fatalf("an interrupt gave %v", err)
	}
}

func TestADamagedPackIsFoundAndMended(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func([]byte) []byte{
		"a flipped bit": func(pack []byte) []byte { pack[fileSize/2] ^= 1; return pack },
		"cut short":     func(pack []byte) []byte { return pack[:fileSize+100] },
		// Each is still sealed with the right key.
		"swapped blobs": func(pack []byte) []byte {
			const sealed = fileSize + 32
			return slices.Concat(pack[sealed:2*sealed], pack[:sealed], pack[2*sealed:])
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := startS3(t)
			d, v := cheap(t, server.Address("bucket")), newVault(t, "shop", "one")
			v.take(1, 9)
			must.Get(v.push(d))
			for key, pack := range must.Get(server.Objects("bucket", "data/")) {
				if len(pack) > fileSize {
					must.Do(server.Replace("bucket", key, spoil(pack)))
				}
			}
			fresh := newVault(t, "shop", "two")
			if got, err := fresh.pull(d); !errors.Is(err, repo.ErrDamaged) || len(got.Held) > 0 {
				t.Fatalf("the pull did %+v, and gave %v", got, err)
			}
			if report := must.Get(d.Verify(t.Context(), repo.VerifyOptions{ReadData: true})); len(report.Files) != 1 || len(report.Affected) != 1 {
				t.Fatalf("verify found %+v", report)
			}
			must.Do(d.repo.Unlock())
			if sent := must.Get(v.push(d)); sent.Bytes < fileSize {
				t.Fatalf("the next push did %+v", sent)
			}
			fresh.wantFiles(must.Get(fresh.pull(d)).Copied[0], 1, 9)
			must.Get(d.Prune(t.Context(), Retention{Project: "shop"}))
			wantSound(t, d)
		})
	}
}

func TestReadOnlyCredentialsPullAndVerifyInFewRequests(t *testing.T) {
	t.Parallel()
	server := startS3(t)
	d, v := cheap(t, server.Address("bucket")), newVault(t, "shop", "one")
	v.take(0, 100)
	must.Get(v.push(d))
	var reads atomic.Int64
	server.Intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if isPack(r, http.MethodGet) {
			reads.Add(1)
		}
		if r.Method == http.MethodGet {
			server.ServeHTTP(w, r)
		} else {
			s3test.Fail(w, http.StatusForbidden, "AccessDenied")
		}
	})
	fresh := newVault(t, "shop", "two")
	if fresh.wantFiles(must.Get(fresh.pull(d)).Copied[0], 0, 100); reads.Load() > 8 {
		t.Errorf("100 folders took %d reads", reads.Load())
	}
	if report := must.Get(d.Verify(t.Context(), repo.VerifyOptions{ReadData: true, Sample: 0.3})); !report.OK() || report.Read == 0 || report.Read >= report.Bytes {
		t.Errorf("a sample gave %+v", report)
	}
	if _, err := v.push(d); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("a push gave %v", err)
	}
}

func TestNoCredentials(t *testing.T) {
	address := startS3(t).Address("bucket")
	for _, name := range []string{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY", "AWS_SECRET_KEY", "MINIO_ROOT_USER", "MINIO_ACCESS_KEY"} {
		t.Setenv(name, "")
	}
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("AWS_PROFILE", "backup")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", home+"/credentials")
	if _, err := Open(t.Context(), options(address, password)); !errors.Is(err, fault.ErrInput) {
		t.Fatalf("no credentials gave %v", err)
	}
	must.Do(os.WriteFile(home+"/credentials", []byte("[backup]\naws_access_key_id = a\naws_secret_access_key = b\n"), 0o600))
	open(t.Context(), t, address)
}
