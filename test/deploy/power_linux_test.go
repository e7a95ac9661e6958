package deploy

import (
	"os"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/testbed"
	"github.com/holdfast/holdfast/internal/testbed/power"
)

// The engine copies these files, and syncs nothing. Their container is then removed.
func TestFilesMovedOutOfAContainerSurviveAPowerLoss(t *testing.T) {
	disk := power.Watch(t, t.TempDir())
	p := testbed.NewEngine(t).Project("shop") // an engine from before would not be watched
	p.Write("compose.yaml", `services: {app: {image: localhost/busybox, network_mode: none, volumes: ["`+disk.Dir+`:/files"], x-holdfast: {data: [/files]}}}`)
	p.Holdfast("up").OK()
	token := p.PutToken("app", "/uploads")
	p.Holdfast("mv", "app:/uploads", disk.Dir).OK()
	if got, err := os.ReadFile(disk.Lose() + "/token"); strings.TrimSpace(string(got)) != token {
		t.Fatalf("after a power loss the token is %q, %v", got, err)
	}
}
