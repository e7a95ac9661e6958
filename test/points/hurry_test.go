package points

import (
	"os"
	"strconv"
	"testing"
)

// flusher writes 24 MB of text as it stops, as a database writes its dirty pages.
const flusher = `
	services:
	  app:
	    image: localhost/busybox
	    network_mode: none
	    environment: {SETTING: "${SETTING:-one}"}
	    command: [sh, -c, 'trap "cp /data/next /data/flushed; exit" TERM; touch /data/ready; sleep 3600 & wait']
	    volumes: [data:/data, ./next:/data/next:ro]
	volumes: {data: {}}`

func newFlusher(t *testing.T) (a app, flushed string) {
	a = newApp(t, flusher)
	var text []byte
	for i := 0; len(text) < 24<<20; i++ {
		text = append(strconv.AppendInt(text, int64(i), 10), " is one more row of a table that compresses well\n"...)
	}
	a.must(os.WriteFile(a.Path("next"), text, 0o644))
	a.do("up")
	a.in("app", "until [ -e /data/ready ]; do sleep 0.01; done")
	a.Setenv("SETTING", "two")
	return a, string(text)
}

func TestWhatIsFlushedAtAStopEndsUpCompressed(t *testing.T) {
	a, flushed := newFlusher(t)
	before := a.do("verify").RepositoryBytes
	up := a.do("up")
	if grown := a.do("verify").RepositoryBytes - before; up.RestorePoint.Bytes < int64(len(flushed)) || grown > 4<<20 || up.AddedBytes > 4<<20 {
		t.Fatalf("a point of %d bytes took %d, and is said to take %d", up.RestorePoint.Bytes, grown, up.AddedBytes)
	}
}

func TestWhatIsFlushedAtAStopSurvivesAKillBeforeItIsCompressed(t *testing.T) {
	a, flushed := newFlusher(t)
	a.killAt("replacing", "up")
	a.do("up")
	a.must(os.WriteFile(a.Path("next"), []byte("ruined"), 0o644)) // which the next stop flushes
	a.do("rollback")
	a.holds(a.data("flushed"), flushed)
	if size := a.do("prune").RepositoryBytes; size > 12<<20 {
		t.Fatalf("the repository has %d bytes", size)
	}
}
