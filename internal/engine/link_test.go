package engine

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"
)

// choosySSH drops a login while ten others are under way, as sshd does by default.
const choosySSH = `#!/bin/sh
cd "$(dirname "$0")"
echo >>logins
for place in 0 1 2 3 4 5 6 7 8 9; do
  if mkdir $place 2>/dev/null; then sleep 0.2; rmdir $place; exec busybox nc 127.0.0.1 "$(cat port)"; fi
done
echo Connection closed by remote host >&2
exit 255
`

func TestManyCallsAtOnceGetThroughSSH(t *testing.T) {
	const calls = 30
	var arrived sync.WaitGroup
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/json") { // a slow call must keep no other from logging in
			arrived.Done()
			arrived.Wait()
			fmt.Fprint(w, `{"State": {}, "Config": {}, "HostConfig": {}}`)
		}
	}))
	dir := t.TempDir()
	for name, text := range map[string]string{"ssh": choosySSH, "port": server.URL[strings.LastIndex(server.URL, ":")+1:]} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	e, err := Open(quiet{}, "ssh://me@host")
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close()
	for range 2 {
		var group errgroup.Group
		arrived.Add(calls)
		for range calls {
			group.Go(func() error { _, err := e.State(t.Context(), "db"); return err })
		}
		if err := group.Wait(); err != nil {
			t.Fatal(err)
		}
	}
	server.Close() // not on a failure, which leaves calls waiting
	if logins, _ := os.ReadFile(filepath.Join(dir, "logins")); len(logins) > calls*3/2 {
		t.Errorf("two rounds of %d calls took %d logins", calls, len(logins))
	}
}
