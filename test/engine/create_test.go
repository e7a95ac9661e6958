package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/testbed"
)

const racers = 16

// shell borrows an engine for a parallel test.
func shell(t *testing.T) *testbed.Project {
	t.Helper()
	t.Parallel()
	return testbed.Borrow(t).Project("pin")
}

// run runs a container to its end. Networks only slow it down.
func run(p *testbed.Project, args ...string) testbed.Result {
	return p.Docker(append([]string{"run", "--rm", "--network", "none"}, args...)...)
}

// createVolume returns the nonce in the engine's reply, which the command line does not show.
func createVolume(e *testbed.Engine, name, nonce string) (string, error) {
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(e.Host(), "unix://"))
		},
	}}
	request := fmt.Sprintf(`{"Name": %q, "Driver": "local", "Labels": {"nonce": %q}}`, name, nonce)
	reply, err := client.Post("http://engine/volumes/create", "application/json", strings.NewReader(request))
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusCreated {
		return "", fmt.Errorf("create %s: %s", name, reply.Status)
	}
	var volume struct{ Labels map[string]string }
	err = json.NewDecoder(reply.Body).Decode(&volume)
	return volume.Labels["nonce"], err
}

func TestRacingCreatesAllSeeTheWinner(t *testing.T) {
	p := shell(t)
	for round := range 20 {
		name := fmt.Sprint("race", round)
		var seen [racers]string
		var group errgroup.Group
		for racer := range seen {
			group.Go(func() (err error) {
				seen[racer], err = createVolume(p.Engine, name, fmt.Sprint(racer))
				return err
			})
		}
		if err := group.Wait(); err != nil {
			t.Fatal(err)
		}
		winner := p.Docker("volume", "inspect", "-f", `{{index .Labels "nonce"}}`, name).Text()
		for _, nonce := range seen {
			if nonce == "" || nonce != winner {
				t.Fatalf("%s is labelled %q, but the replies carried %q", name, winner, seen)
			}
		}
	}
}

func TestCreateOnAnExistingNameChangesNothing(t *testing.T) {
	p := shell(t)
	p.Docker("volume", "create", "--label", "nonce=first", "data").OK()

	if nonce, err := createVolume(p.Engine, "data", "second"); err != nil || nonce != "first" {
		t.Errorf("the second reply carried %q, %v", nonce, err)
	}
	p.Docker("volume", "create", "--label", "extra=1", "--opt", "size=0", "data").OK()
	p.Docker("volume", "inspect", "-f", "{{json .Labels}} {{len .Options}}", "data").Prints(`{"nonce":"first"} 0`)
}

// Once the engine has restarted, its reply may carry no labels at all. So a reply
// without our nonce says that this call made nothing, but not whose the volume is.
func TestCreateAfterARestartNeverClaimsAnExistingName(t *testing.T) {
	t.Parallel()
	p := testbed.NewEngine(t).Project("pin")
	p.Docker("volume", "create", "--label", "nonce=first", "data").OK()
	p.Engine.Restart()

	nonce, err := createVolume(p.Engine, "data", "second")
	if err != nil || nonce != "" && nonce != "first" {
		t.Errorf("the second reply carried %q, %v", nonce, err)
	}
	t.Logf("the reply carried nonce %q", nonce)
	p.Docker("volume", "inspect", "-f", "{{json .Labels}}", "data").Prints(`{"nonce":"first"}`)
}

func TestContainerNamesAreExclusive(t *testing.T) {
	p := shell(t)
	var attempts []*testbed.Process
	for range racers {
		attempts = append(attempts, p.Start("docker", "create", "--name", "only", testbed.Busybox))
	}
	var winners []string
	for _, attempt := range attempts {
		if r := attempt.Wait(); r.Exit == 0 {
			winners = append(winners, r.Text())
		} else if !r.Says("is already in use") {
			t.Errorf("lost for another reason:\n%v", r)
		}
	}
	if len(winners) != 1 {
		t.Fatalf("%d creates succeeded, want 1", len(winners))
	}
	p.Docker("ps", "-aq", "--no-trunc").Prints(winners[0])
}

func TestOverridingTheEntrypointDropsCmd(t *testing.T) {
	p := shell(t)
	p.Engine.Derive("app", `ENTRYPOINT ["echo", "entrypoint"]`, `CMD ["cmd"]`)
	run(p, "app").Prints("entrypoint cmd")
	run(p, "--entrypoint", "echo", "app").Prints("")
}
