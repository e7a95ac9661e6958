//go:build corpus

package corpus

import (
	"encoding/csv"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/testbed"
)

// mount is a row of mounts.tsv.
type mount struct {
	service, target string
	readOnly, data  bool
}

// corpus returns each project's mounts.
func corpus(t *testing.T) map[string][]mount {
	t.Helper()
	file, err := os.Open(filepath.Join(os.Getenv("HOLDFAST_CORPUS"), "mounts.tsv"))
	if err != nil {
		t.Fatalf("set HOLDFAST_CORPUS to the folder of projects: %v", err)
	}
	defer file.Close()
	table := csv.NewReader(file)
	table.Comma, table.LazyQuotes = '\t', true
	rows, err := table.ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	projects := map[string][]mount{}
	for _, row := range rows[1:] {
		projects[row[0]] = append(projects[row[0]], mount{row[1], path.Clean(row[4]), row[5] == "true", row[6] == "data"})
	}
	return projects
}

// checkOut copies a project to a private folder, beside a private home.
func checkOut(t *testing.T, name string) *testbed.Project {
	t.Helper()
	t.Parallel()
	p := testbed.Borrow(t).Project(name)
	if err := os.CopyFS(p.Dir, os.DirFS(filepath.Join(os.Getenv("HOLDFAST_CORPUS"), name))); err != nil {
		t.Fatal(err)
	}
	return p
}

func (m mount) volume(r receipt.Receipt) receipt.Volume {
	for _, v := range r.Volumes {
		if slices.ContainsFunc(v.Mounts, func(at receipt.Mount) bool { return at.Service == m.service && at.Target == m.target }) {
			return v
		}
	}
	return receipt.Volume{}
}

// prerequisites lists the secret files and external volumes that a project needs
// and does not ship. Compose's up fails without them, so plan has to say so.
var prerequisites = map[string][]string{
	"awesome-nginx-flask-mysql":   {"db/password.txt"},
	"awesome-react-express-mysql": {"db/password.txt"},
	"n8n-caddy":                   {"caddy_data", "n8n_data"},
	"zabbix":                      {"env_vars/.MYSQL_USER", "env_vars/.MYSQL_PASSWORD", "env_vars/.MYSQL_ROOT_PASSWORD"},
}

func TestEveryProjectPlansWithItsDataGuarded(t *testing.T) {
	projects := corpus(t)
	if len(projects) != 33 {
		t.Fatalf("the corpus has %d projects, want 33", len(projects))
	}
	for name, mounts := range projects {
		t.Run(name, func(t *testing.T) {
			p := checkOut(t, name)
			p.Setenv("COMPOSE_PROFILES", "*")
			var r receipt.Receipt
			if needed := prerequisites[name]; needed == nil {
				p.Holdfast("plan", "--json").OK().JSON(&r)
			} else {
				p.Holdfast("plan", "--json").Exits(3, needed...).JSON(&r)
				provide(t, p, r.Refusals, needed)
				p.Holdfast("plan").OK()
			}
			for _, m := range mounts {
				v := m.volume(r)
				if v.Name == "" || m.data && (!v.Guarded || !m.readOnly && !v.Class.Durable()) {
					t.Errorf("%+v is planned as %+v", m, v)
				}
			}
		})
	}
}

func provide(t *testing.T, p *testbed.Project, refusals fault.Refusals, needed []string) {
	t.Helper()
	if len(refusals) != len(needed) {
		t.Fatalf("the refusals are %+v, want one for each of %q", refusals, needed)
	}
	for _, refusal := range refusals {
		if plan.Within(refusal.Subject, p.Dir) {
			p.Write(refusal.Subject, "secret")
		} else {
			p.Run("sh", "-c", refusal.WaysOut[0].Command).OK()
		}
	}
}

// deployable lists projects that mount nothing from outside their folder and home.
var deployable = []string{
	"umami", "paperless-ngx", "jitsi", "weblate", "mattermost", "awesome-gitea-postgres",
	"awesome-prometheus-grafana", "awesome-wordpress-mysql", "awesome-minecraft", "uptime-kuma",
}

// undeclared is data that only a project's image declares.
var undeclared = map[string]mount{"awesome-wordpress-mysql": {service: "wordpress", target: "/var/www/html", data: true}}

func TestDataOutlivesRedeployAndDownAndIsCloned(t *testing.T) {
	projects := corpus(t)
	for _, name := range deployable {
		t.Run(name, func(t *testing.T) {
			p := checkOut(t, name)
			var planned, up receipt.Receipt
			p.Holdfast("plan", "--json").OK().JSON(&planned)
			for _, v := range planned.Volumes {
				if v.Kind == plan.KindBind && !plan.Within(v.Name, p.Dir, p.Home) {
					t.Fatalf("not deploying a project that mounts %s of this machine", v.Name)
				}
			}
			release(p, planned.Services, undeclared[name], "1")
			p.Holdfast("up", "--json").OK().JSON(&up)
			wantTokens := putTokens(t, p, up, append(projects[name], undeclared[name]))

			release(p, planned.Services, undeclared[name], "2")
			p.Holdfast("up", "--json").OK().JSON(&up)
			if up.RestorePoint == nil || slices.ContainsFunc(up.Services, func(s receipt.Service) bool { return s.Action != "recreate" }) {
				t.Fatalf("the redeploy did %+v, with the restore point %v", up.Services, up.RestorePoint)
			}
			p.Holdfast("down").OK()
			p.Holdfast("up").OK()
			wantTokens(p)

			p.Holdfast("rehearse", "--keep", "--json").OK().JSON(&planned)
			wantTokens(p.WithEnv("COMPOSE_PROJECT_NAME", planned.Rehearsal.Project))
		})
	}
}

// release gives each service's image name to a stand-in, which idles whatever
// its command and passes the project's health checks.
func release(p *testbed.Project, services []receipt.Service, declared mount, version string) {
	p.Engine.Derive("stand-in", `RUN printf '#!/bin/sh\n' | tee /bin/curl /bin/pg_isready && chmod +x /bin/curl /bin/pg_isready`,
		`ENTRYPOINT ["idle"]`, "LABEL version="+version)
	for _, s := range services {
		if s.Name == declared.service {
			p.Engine.Derive(s.Image, "FROM stand-in", "VOLUME "+declared.target)
		} else {
			p.Docker("tag", "stand-in", s.Image).OK()
		}
	}
}

// putTokens writes a token into each data mount, and returns the check that all are still there.
func putTokens(t *testing.T, p *testbed.Project, up receipt.Receipt, mounts []mount) (check func(*testbed.Project)) {
	t.Helper()
	mounts = slices.DeleteFunc(slices.Clone(mounts), func(m mount) bool { return !m.data })
	tokens := map[string]string{}
	for _, m := range mounts {
		if source := m.volume(up).Name; !m.readOnly {
			tokens[source] = p.PutToken(m.service, m.target)
		} else if tokens[source] == "" && strings.HasPrefix(source, "/") {
			tokens[source] = "from the host"
			p.Write(filepath.Join(source, "token"), tokens[source])
		}
	}
	if len(tokens) == 0 {
		t.Fatal("the project has no data")
	}
	return func(p *testbed.Project) {
		for _, m := range mounts {
			p.WantToken(m.service, m.target, tokens[m.volume(up).Name])
		}
	}
}
