package engine

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
)

type quiet struct{ Reporter }

func (quiet) Output() io.Writer { return io.Discard }

func TestPodmanIsRefusedAndAnotherEngineIsNot(t *testing.T) {
	for component, refused := range map[string]bool{"Podman Engine": true, "Engine": false} {
		// One reply serves for both /info and /version.
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"OSType": "linux", "SystemTime": "2027-01-02T03:04:05Z", "Components": [{"Name": %q}]}`, component)
		}))
		defer server.Close()
		t.Setenv("DOCKER_CONFIG", t.TempDir())
		e, err := Open(quiet{}, "tcp://"+strings.TrimPrefix(server.URL, "http://"))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := e.Info(t.Context()); errors.Is(err, fault.ErrInput) != refused || !refused && err != nil {
			t.Errorf("%s: %v", component, err)
		}
	}
}
