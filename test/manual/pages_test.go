package manual

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/repo/backend/s3/s3test"
	"github.com/holdfast/holdfast/internal/testbed"
)

// settings holds, for each page with commands, what its reader has before the first of them.
var settings = map[string][]func(*reader){
	"README.md":              {underCompose("examples/shop")},
	"docs/guide.md":          {example},
	"docs/doctor.md":         {underCompose("test/manual/testdata/careless")},
	"docs/restore-points.md": {deployed},
	"docs/off-host.md":       {deployed, bucket},
	"docs/schedule.md":       {deployed, bucket, monitorAndTimer},
	"docs/moving.md":         {deployed, newHost},
	"docs/swarm.md":          {onSwarm},
	"docs/lineages.md":       {deployed},
	"docs/sealed-images.md":  {deployed},
	"docs/receipts.md":       {deployed},
	"docs/loss.md":           {severalRenames},
	"docs/install.md":        {},
	"docs/model.md":          {func(r *reader) { r.Copy("model") }},
	"docs/engines.md":        {inCheckout},
}

func TestPages(t *testing.T) {
	for page, preparations := range settings {
		t.Run(strings.TrimSuffix(path.Base(page), ".md"), func(t *testing.T) {
			t.Parallel()
			r := &reader{Project: testbed.Borrow(t).Project("shop"), t: t}
			r.Setenv("PATH", testbed.Path(t, "bin")+":"+os.Getenv("PATH"))
			r.standIn("/srv/shop", r.Dir)
			r.standIn("/var/lib/holdfast-docker", r.Engine.Vault())
			for _, prepare := range preparations {
				prepare(r)
			}
			for _, c := range slices.Concat(toRun(t, page)...) {
				r.run(c)
			}
		})
	}
}

func example(r *reader) { r.Copy("examples/shop") }

func deployed(r *reader) {
	example(r)
	r.Holdfast("up").OK()
}

func underCompose(folder string) func(*reader) {
	return func(r *reader) {
		r.Copy(folder)
		r.Compose("up", "--wait").OK()
	}
}

func bucket(r *reader) {
	server := s3test.Start()
	r.t.Cleanup(server.Close)
	for name, value := range s3test.Env {
		r.Setenv(name, value)
	}
	password := filepath.Join(r.Home, "password")
	r.Write(password, "for the manual\n")
	r.standIn("s3:s3.example.com/backups", server.Address("backups"))
	r.standIn("/root/backup-password", password)
}

// monitorAndTimer keeps the schedule out of the machine's systemd.
func monitorAndTimer(r *reader) {
	monitor := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	r.t.Cleanup(monitor.Close)
	r.standIn("https://monitor.example.com", monitor.URL)
	r.standIn("schedule install", "schedule install --user")
	r.Write(filepath.Join(r.Home, "bin/systemctl"), "#!/bin/sh\n")
	r.Setenv("PATH", strings.Join([]string{filepath.Join(r.Home, "bin"), testbed.Path(r.t, "bin"), os.Getenv("PATH")}, ":"))
}

func onSwarm(r *reader) {
	r.Project = testbed.NewSwarm(r.t).Project("shop")
	r.Setenv("PATH", strings.Join([]string{filepath.Join(r.Home, "bin"), testbed.Path(r.t, "bin"), os.Getenv("PATH")}, ":"))
	example(r)
	r.Compose("build").OK()
}

func newHost(r *reader) { r.standIn("ssh://root@new-host", testbed.Borrow(r.t).Host()) }

func severalRenames(r *reader) {
	const file = `
		services:
		  app: {image: localhost/busybox, volumes: [OLDdb:/db, OLDscratch:/scratch, OLDuploads:/uploads]}
		volumes: {OLDdb: {}, OLDscratch: {}, OLDuploads: {}}`
	r.Write("compose.yaml", strings.ReplaceAll(file, "OLD", ""))
	r.Holdfast("up").OK()
	r.Sh("app", "touch /db/file /scratch/file /uploads/file").OK()
	r.Write("compose.yaml", strings.ReplaceAll(file, "OLD", "new-"))
}

func inCheckout(r *reader) {
	engine := r.Engine.Dir + "-try" // beside the others, it is destroyed with them
	r.standIn("/tmp/try", engine)
	r.Project = r.In(testbed.Path(r.t, "."))
	r.Timeout *= 4
}
