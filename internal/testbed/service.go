package testbed

import (
	"crypto/rand"
	"path"
)

const tokenFile = "token"

// Exec runs a command in a service's container, through `docker compose exec`.
func (p *Project) Exec(service string, command ...string) Result {
	p.t.Helper()
	return p.Compose(append([]string{"exec", "-T", service}, command...)...)
}

// Sh runs a shell script in a service's container, stopping at its first error.
func (p *Project) Sh(service, script string) Result {
	p.t.Helper()
	return p.Exec(service, "sh", "-ec", script)
}

// Container returns the id of a service's one container, running or not.
func (p *Project) Container(service string) string {
	p.t.Helper()
	ids := p.Compose("ps", "--all", "--quiet", service).Fields()
	if len(ids) != 1 {
		p.t.Fatalf("service %s has %d containers, want 1", service, len(ids))
	}
	return ids[0]
}

// PutToken writes a new random token to a file in a service's folder, and returns it.
func (p *Project) PutToken(service, dir string) string {
	p.t.Helper()
	token := rand.Text()
	p.Exec(service, "sh", "-c", `mkdir -p "$1" && echo "$3" >"$1/$2"`, "sh", dir, tokenFile, token).OK()
	return token
}

// Token returns the token that a running service sees in a folder, or "" if it sees none.
func (p *Project) Token(service, dir string) string {
	p.t.Helper()
	return p.Exec(service, "sh", "-c", `[ ! -e "$1" ] || cat "$1"`, "sh", path.Join(dir, tokenFile)).Text()
}

// WantToken asserts that a running service sees the token in a folder.
func (p *Project) WantToken(service, dir, token string) {
	p.t.Helper()
	if got := p.Token(service, dir); got != token {
		p.t.Fatalf("service %s sees token %q in %s, want %q", service, got, dir, token)
	}
}

const psql = `export PGUSER="${POSTGRES_USER:-postgres}"
for _ in $(seq 1200); do pg_isready -q && break; sleep 0.05; done
exec psql -XqAt -v ON_ERROR_STOP=1 -d "${POSTGRES_DB:-$PGUSER}" -c "$1"`

// Postgres runs SQL in a [Postgres] service, once it accepts connections, as its
// POSTGRES_USER in its POSTGRES_DB. It returns a line for each row, with | between columns.
func (p *Project) Postgres(service, sql string) string {
	p.t.Helper()
	return p.Exec(service, "sh", "-c", psql, "sh", sql).Text()
}

// SQLite runs SQL on a database file in a [SQLite] service, and returns rows as Postgres does.
func (p *Project) SQLite(service, file, sql string) string {
	p.t.Helper()
	return p.Exec(service, "sqlite3", "-bail", "-cmd", ".timeout 10000", file, sql).Text()
}
