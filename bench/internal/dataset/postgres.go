package dataset

import (
	"fmt"
	"os"

	"github.com/holdfast/holdfast/internal/testbed"
)

// PGData is where the Postgres image keeps its cluster.
const PGData = "/var/lib/postgresql/data"

const (
	pgLoad = `update pgbench_accounts set abalance = abalance + 1 where aid = any(array(
		select (1 + random() * (select max(aid) from pgbench_accounts))::int from generate_series(1, 10)))`
	textLoad = `update notes set edits = edits + 1 where id = any(array(
		select (1 + random() * (select max(id) from notes))::int from generate_series(1, 10)))`

	// prose is an expression for a text that depends on the column n.
	prose = `(select string_agg(substr(md5((random() ^ 4 * 6000)::int::text), 1, 3 + i % 5), ' ') from generate_series(n - n, 34) i)`
)

// postgres runs a script against a server on the tree, and shuts that down cleanly.
func (m maker) postgres(script string) {
	const user = 999
	check(m.t, os.Chown(m.dir, user, user))
	m.shell.Docker("run", "--rm", "--network", "none", "--volume", m.dir+":"+PGData, "--entrypoint", "sh", testbed.Postgres, "-ec", `
		docker-entrypoint.sh postgres -c fsync=off 2>/dev/null &
		until pg_isready -q; do kill -0 $!; sleep 0.05; done
		`+script+`
		pg_ctl stop --silent --timeout 600`).OK()
}

func (m maker) sql(text string) { m.postgres("psql -Xq -v ON_ERROR_STOP=1 <<'SQL'\n" + text + "\nSQL") }

func fillPG(m maker) { m.postgres(fmt.Sprint("pgbench --initialize --quiet --scale ", m.scaled(40))) }

func changePG(m maker) { m.postgres("pgbench --no-vacuum --client 2 --time 5") }

// fillText joins phrases from a stock, which is much quicker than joining words.
func fillText(m maker) {
	m.sql(fmt.Sprintf(`create table notes (id serial, edits int default 0, body text);
		create temporary table stock as select n, %s as phrase from generate_series(0, 49999) n;
		insert into notes (body) select phrase from generate_series(1, %d) id join stock on n = id::bigint * 7919 %% 50000 order by id;
		alter table notes add primary key (id);
		vacuum analyze notes;`, prose, m.scaled(1_200_000)))
}

func changeText(m maker) {
	m.sql(fmt.Sprintf(`insert into notes (body) select %s from generate_series(1, %d) n;
		update notes set edits = edits + 1 where id %% 3000 = 1;`, prose, m.scaled(2000)))
}
