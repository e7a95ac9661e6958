package points

import (
	"fmt"
	"testing"
)

const rounds = 20

// database is a real one, with a load that moves money and logs each move.
type database struct {
	// client runs the SQL that follows it; load never ends; check fails on any damage.
	client, load, check string
	// moves counts the committed moves, and imbalance is 0 if none is there in part.
	moves, imbalance string
}

// rollBackUnderLoad takes each point, and rolls back to it, while the load runs.
func (d database) rollBackUnderLoad(a app) {
	sql := func(text string) string { return fmt.Sprintf("%s %q", d.client, text) }
	// moved waits for a new move, and prints how many have been acknowledged.
	moved := fmt.Sprintf(`n=$(%s); until m=$(%[1]s); [ "$m" -gt "$n" ]; do sleep 0.02; done; echo $m`, sql(d.moves))
	for round := range rounds {
		acknowledged := a.in("db", fmt.Sprintf("(%s) >/dev/null 2>&1 &\n%s", d.load, moved))
		taken := a.snapshot()
		later := a.in("db", moved)
		a.do("rollback", taken.ID)
		got := a.in("db", fmt.Sprintf("%s\n%s\n%s", d.check, sql(d.imbalance), sql(d.moves)))
		var imbalance, kept, least, beyond int
		_, err := fmt.Sscan(got+" "+acknowledged+" "+later, &imbalance, &kept, &least, &beyond)
		if err != nil || imbalance != 0 || kept < least || kept >= beyond {
			a.t.Fatalf("round %d: imbalance and moves are %q, with %s moves before the point and %s after it (%v)", round, got, acknowledged, later, err)
		}
	}
	a.restic("check", "--read-data").OK()
}

func TestPostgresUnderPgbench(t *testing.T) {
	a := newApp(t, `
		services:
		  db:
		    image: localhost/postgres
		    network_mode: none
		    environment: {POSTGRES_HOST_AUTH_METHOD: trust, POSTGRES_INITDB_ARGS: --data-checksums}`)
	a.do("up")
	a.Postgres("db", "create extension amcheck")
	a.in("db", "pgbench --quiet --initialize")
	database{
		client: "psql -XqAtc",
		load:   "pgbench --no-vacuum --client 4 --rate 200 --time 3600",
		check:  "until pg_isready -q; do sleep 0.05; done; pg_amcheck --heapallindexed --schema public postgres",
		moves:  "select count(*) from pgbench_history",
		imbalance: `select count(distinct total) - 1 from (select sum(abalance) total from pgbench_accounts union all select sum(tbalance) from pgbench_tellers` +
			` union all select sum(bbalance) from pgbench_branches union all select sum(delta) from pgbench_history) totals`,
	}.rollBackUnderLoad(a)
}

func TestSQLiteInWALMode(t *testing.T) {
	a := newApp(t, `
		services:
		  db: {image: localhost/sqlite, network_mode: none, volumes: [data:/data]}
		volumes: {data: {}}`)
	a.do("up")
	const client = "sqlite3 -bail -cmd '.timeout 60000' /data/bank.db"
	a.in("db", client+` 'pragma journal_mode=wal; create table moves(amount, memo); create index memos on moves(memo);
		create table account(balance); insert into account values (0)'`)
	const move = "begin immediate; insert into moves values (7, randomblob(300)); update account set balance = balance + 7; commit;"
	database{
		client:    client,
		load:      fmt.Sprintf("{ echo 'pragma wal_autocheckpoint=50;'; while echo '%s'; do sleep 0.005; done; } | %s", move, client),
		check:     fmt.Sprintf(`[ "$(%s 'pragma integrity_check')" = ok ]`, client),
		moves:     "select count(*) from moves",
		imbalance: "select balance - (select sum(amount) from moves) from account",
	}.rollBackUnderLoad(a)
}
