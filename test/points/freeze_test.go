package points

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testbed"
)

// counters has two services, each of which raises its own count to one above the other's.
const counters = `
	x-counter: &counter
	  image: localhost/busybox
	  network_mode: none
	  stop_grace_period: 0s
	  volumes: [ping:/ping, pong:/pong]
	  healthcheck: {test: [CMD, "true"], interval: 1s, timeout: 30s, retries: 1}
	  command:
	    - sh
	    - -c
	    - while sleep 0.005; do n=0; read n <$$OTHER/n; echo $$((n + 1)) >$$OWN/new; mv $$OWN/new $$OWN/n; done
	services:
	  ping: {<<: *counter, environment: {OWN: /ping, OTHER: /pong, SETTING: "${SETTING:-one}"}}
	  pong: {<<: *counter, environment: {OWN: /pong, OTHER: /ping}}
	volumes: {ping: {}, pong: {}}`

func (a app) count(path string) (n int) {
	text, _ := os.ReadFile(path) // there is none before the first count
	_, _ = fmt.Sscan(string(text), &n)
	return n
}

// counting waits until both services have counted on, which neither can alone.
func (a app) counting() {
	a.t.Helper()
	was := a.count(a.volume("ping", "n"))
	testbed.Eventually(a.t, "the services to count on", func() bool { return a.count(a.volume("ping", "n")) > was+4 })
}

// The live copy is over by the time that the service is told to stop.
func TestAPointHasWhatAServiceWroteAsItStopped(t *testing.T) {
	a := newApp(t, `
		services:
		  app:
		    image: localhost/busybox
		    network_mode: none
		    volumes: [data:/data]
		    command: [sh, -c, "trap 'printf last >/data/word; exit' TERM; printf first >/data/word; sleep 999 & wait"]
		volumes: {data: {}}`)
	a.do("up")
	a.do("restore", a.do("up", "--force-recreate").RestorePoint.ID, "--target", "out")
	if word := a.Read("out/volumes/shop_data/word"); word != "last" {
		t.Fatalf("the point has the word %q", word)
	}
}

func TestVolumesAreCaughtAtOneInstantAndStayHealthy(t *testing.T) {
	a := newApp(t, counters)
	a.do("up")
	a.counting()
	a.fill(a.volume("ping", "ballast"), 8<<20) // so that the two are not read at the same time
	since, pong := time.Now(), a.life("pong")
	a.Setenv("SETTING", "two") // so that up stops one writer, and freezes the other
	for _, command := range []string{"snapshot", "up"} {
		taken := a.do(command)
		a.equal("a note of a disturbance", strings.Contains(strings.Join(taken.Notes, "\n"), "one instant"), false)
		a.equal("the health", a.inspect("pong", "{{.State.Health.Status}}"), "healthy")
		a.do("restore", taken.RestorePoint.ID, "--target", command)
		ping, pong := a.count(a.Path(command+"/volumes/shop_ping/n")), a.count(a.Path(command+"/volumes/shop_pong/n"))
		if ping == 0 || max(ping-pong, pong-ping) > 1 {
			t.Fatalf("%s caught the counts %d and %d", command, ping, pong)
		}
	}
	a.equal("the service that did not change", a.life("pong"), pong)
	stamp := func(at time.Time) string { return at.Format(time.RFC3339Nano) }
	a.Docker("events", "--since", stamp(since), "--until", stamp(time.Now()), "--filter", "container=shop-pong-1").OK().Omits("unhealthy", "pause")
}

func TestWritersThawWithoutTheClient(t *testing.T) {
	a := newApp(t, counters)
	a.do("up")
	// A file that keeps changing is read again in the last pass, which makes that long enough to hit.
	a.in("ping", "while sleep 0.2; do touch /ping/ballast; done >/dev/null 2>&1 &")
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		client := a.signalWhileFrozen(signal)
		a.counting()
		client.Signal(syscall.SIGCONT)
		client.Wait()
	}
	a.do("snapshot")
	a.do("verify")
}

// signalWhileFrozen signals `snapshot` while it holds the writers. It stops the
// client first and looks, so that a signal that came too late is tried again.
func (a app) signalWhileFrozen(signal syscall.Signal) *testbed.Process {
	status := "/proc/" + a.inspect("ping", "{{.State.Pid}}") + "/status"
	frozen := func() bool { return !strings.Contains(a.Read(status), "TracerPid:\t0") }
	for size := 32 << 20; size <= 256<<20; size *= 2 {
		a.fill(a.volume("ping", "ballast"), size)
		client := a.StartHoldfast("snapshot")
		for client.Running() && !frozen() {
			time.Sleep(time.Millisecond)
		}
		client.Signal(syscall.SIGSTOP)
		if frozen() {
			client.Signal(signal)
			return client
		}
		client.Signal(syscall.SIGCONT)
		client.Wait()
	}
	a.t.Fatal("the writers were never seen frozen")
	return nil
}
