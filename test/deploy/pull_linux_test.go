package deploy

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/testbed"
)

// registry serves one repository, on the loopback of a private engine.
type registry struct {
	image         string
	config, layer string

	mu       sync.Mutex
	content  map[string]string // by digest or tag
	requests int
}

func startRegistry(t *testing.T, p *testbed.Project) *registry {
	t.Helper()
	archive := testbed.Path(t, ".build/images/busybox.tar")
	listener, err := listenBeside(strings.Fields(p.Read(p.Engine.Dir + "/dockerd.pid"))[0])
	if err != nil {
		t.Fatal(err)
	}
	r := &registry{image: listener.Addr().String() + "/app", content: map[string]string{}}
	p.Run("tar", "-xf", archive, "-C", p.Home).OK()
	r.config, r.layer = p.Read(p.Home+"/config.json"), p.Read(p.Home+"/layer.tar")
	server := &http.Server{Handler: r, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return r
}

// listenBeside listens in the network namespace of a process.
func listenBeside(pid string) (listener net.Listener, err error) {
	namespace, err := os.Open("/proc/" + pid + "/ns/net")
	if err != nil {
		return nil, err
	}
	var done sync.WaitGroup
	done.Go(func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		if err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err == nil {
			listener, err = net.Listen("tcp", "127.0.0.1:0")
		}
	})
	done.Wait()
	return listener, errors.Join(err, namespace.Close())
}

// publish makes the latest image one with this $VERSION.
func (r *registry) publish(version string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	put := func(mediaType, content string) string {
		digest := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content)))
		r.content[digest] = content
		return fmt.Sprintf(`{"mediaType": "application/vnd.oci.image.%s", "digest": %q, "size": %d}`, mediaType, digest, len(content))
	}
	config := strings.Replace(r.config, `"Env": [`, `"Env": ["VERSION=`+version+`", `, 1)
	r.content["latest"] = fmt.Sprintf(`{"schemaVersion": 2, "config": %s, "layers": [%s]}`, put("config.v1+json", config), put("layer.v1.tar", r.layer))
	put("manifest.v1+json", r.content["latest"])
}

func (r *registry) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	r.requests++
	content, found := r.content[path.Base(request.URL.Path)]
	r.mu.Unlock()
	if !found && request.URL.Path != "/v2/" {
		http.NotFound(w, request)
		return
	}
	w.Header().Set("Content-Type", "application/vnd.oci.image.manifest.v1+json")
	w.Header().Set("Docker-Content-Digest", fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content))))
	http.ServeContent(w, request, "", time.Time{}, strings.NewReader(content))
}

// unasked asserts that act sends the registry no request.
func (r *registry) unasked(t *testing.T, act func()) {
	t.Helper()
	count := func() int {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.requests
	}
	before := count()
	if act(); count() != before {
		t.Fatal("the registry was asked")
	}
}

func TestPullsFollowThePolicyAndComeAfterRefusals(t *testing.T) {
	p := testbed.ParallelProject(t, "shop", strings.Replace(oneVolume, testbed.Busybox, "$IMAGE", 1))
	r := startRegistry(t, p)
	p.Setenv("IMAGE", r.image)
	r.publish("1")
	p.Docker("volume", "create", "shop_data").OK()
	r.unasked(t, func() {
		refusal(t, p, fault.NotEnrolled, "shop_data", "up", "--pull", "always")
		p.Docker("volume", "rm", "shop_data").OK()
		p.Holdfast("plan", "--pull", "always").OK()
		p.Holdfast("up", "--pull", "never").Exits(1, r.image)
	})
	p.Holdfast("up").OK()
	token := p.PutToken("app", "/data")
	upReplaces(t, p, "", "--pull", "always")

	r.publish("2")
	r.unasked(t, func() { upReplaces(t, p, "") })
	p.Holdfast("up", "--pull", "always").OK()
	p.Sh("app", "echo $VERSION").Prints("2")
	p.WantToken("app", "/data", token)
}
