package sniff_test

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/sniff"
)

// page returns a full head of zeros with each piece at its offset.
func page(pieces map[int]string) string {
	head := make([]byte, sniff.HeadSize)
	for offset, piece := range pieces {
		copy(head[offset:], piece)
	}
	return string(head)
}

func le(n uint32) string { return string(binary.LittleEndian.AppendUint32(nil, n)) }
func be(n uint32) string { return string(binary.BigEndian.AppendUint32(nil, n)) }

func crc(s string) uint32 { return crc32.Checksum([]byte(s), crc32.MakeTable(crc32.Castagnoli)) }

const sqliteHead = "SQLite format 3\x00"

var (
	pgControl     = page(map[int]string{0: "systemid", 8: le(1800) + le(202506291)})
	levelDBRecord = le(bits.RotateLeft32(crc("\x01abc"), -15)+0xa282ead8) + "\x03\x00\x01abc"
	tablespace    = page(map[int]string{24: "\x00\x08", 34: be(5) + be(5), 46: be(7)})
)

// samples are files of a database whose top folder is /d.
var samples = []struct{ path, head, kind string }{
	{"anything", sqliteHead, sniff.SQLite},
	{"app.db-wal", be(0x377f0683) + be(3007000), sniff.SQLite},
	{"global/pg_control", pgControl, sniff.PostgreSQL},
	{"PG_VERSION", "9.6\n", sniff.PostgreSQL},
	{"base/16384/PG_VERSION", "18\n", sniff.PostgreSQL},
	{"ibdata1", page(map[int]string{24: "\x00\x08", 46: be(768)}), sniff.MySQL},
	{"mysql.ibd", tablespace, sniff.MySQL},
	{"shop/orders.ibd", tablespace, sniff.MySQL},
	{"#innodb_redo/#ib_redo9", page(map[int]string{16: "MySQL 8.4.0"}), sniff.MySQL},
	{"aria_log_control", "\xfe\xfe\x0c\x01", sniff.MySQL},
	{"shop/orders.MYI", "\xfe\xfe\x07\x01", sniff.MySQL},
	{"shop/orders.MAI", "\xfe\xfe\x09\x03", sniff.MySQL},
	{"WiredTiger", "WiredTiger\nWiredTiger 11.2.0\n", sniff.MongoDB},
	{"collection-0.wt", le(120897) + le(1), sniff.MongoDB},
	{"journal/WiredTigerLog.0000000001", page(map[int]string{16: le(0x101064)}), sniff.MongoDB},
	{"dump.rdb", "REDIS0011\xfa", sniff.Redis},
	{"dump.rdb", "VALKEY080\xfa", sniff.Redis},
	{"appendonly.aof", "#TS:1700000000\r\n*2\r\n$6\r\nSELECT\r\n", sniff.Redis},
	{"appendonlydir/appendonly.aof.manifest", "file appendonly.aof.1.base.rdb seq 1 type b\n", sniff.Redis},
	{"member/snap/db", page(map[int]string{16: le(0xed0cdaed) + le(2)}), sniff.Bolt},
	{"data.mdb", page(map[int]string{16: le(0xbeefc0de) + le(1)}), sniff.LMDB},
	{"CURRENT", "MANIFEST-000005\n", sniff.LevelDB},
	{"000003.log", levelDBRecord, sniff.LevelDB},
	{"MANIFEST-000001", levelDBRecord, sniff.LevelDB},
	{"MANIFEST", "Bdgr" + be(8), sniff.Badger},
	{"users", page(map[int]string{12: be(0x061561) + be(9)}), sniff.BerkeleyDB},
	{"users", le(0x13579acf) + le(4096), sniff.GDBM},
	{"warehouse", page(map[int]string{8: "DUCK" + le(64)}), sniff.DuckDB},
	{"app.mv.db", "H:2,block:2,blockSize:1000,chunk:1\n", sniff.H2},
	{"app.db", page(map[int]string{32: "** This is a LiteDB file **"}), sniff.LiteDB},
	{"indices/Xy/0/index/segments_2", be(0x3fd76c17) + "\x08segments" + be(10), sniff.Lucene},
	{"01ABC/index", be(0xbaaad700) + "\x02", sniff.Prometheus},
	{"01ABC/chunks/000001", be(0x85bd40dd) + "\x01", sniff.Prometheus},
	{"wal/00000000", "\x01\x00\x03" + be(crc("abc")) + "abc", sniff.Prometheus},
	{"wal/00000001", page(map[int]string{0: "\x09\x15\xffcrc.\x86\xe1\x01\x04\x01\x00"}), sniff.Prometheus},
	{"data/db/autogen/1/000000001-000000001.tsm", be(0x16d116d1) + "\x01", sniff.InfluxDB},
	{"member/wal/0000000000000000-0000000000000000.wal", le(4) + le(0x84000000) + "\x08\x04\x10\x00", sniff.Etcd},
	{"version-2/log.1", "ZKLG" + be(2), sniff.ZooKeeper},
	{"schema.DAT", be(0) + be(0x0abcdef) + be(1), sniff.Mnesia},
	{"LATEST.LOG", "\x01\x02\x03\x04cXM\x0b", sniff.Mnesia},
}

func TestRecognisesEachKindAndItsRoot(t *testing.T) {
	for _, s := range samples {
		if kind, ok := sniff.Database("/d/"+s.path, []byte(s.head)); !ok || kind != s.kind {
			t.Errorf("%s: got %q, want %q", s.path, kind, s.kind)
		}
		if abs, rel := sniff.Root("/d/"+s.path, s.kind), sniff.Root(s.path, s.kind); abs != "/d" || rel != "." {
			t.Errorf("%s: roots are %q and %q", s.path, abs, rel)
		}
	}
	if got := sniff.Root("/d/rabbit@a/quorum/rabbit@a/1.wal", sniff.Mnesia); got != "/d/rabbit@a" {
		t.Errorf("RabbitMQ's root is %q", got)
	}
}

func TestNameAloneNeverDecides(t *testing.T) {
	self, err := os.Executable()
	must(t, err)
	program, err := os.ReadFile(self)
	must(t, err)
	heads := []string{
		"", page(nil), strings.Repeat("\xff", sniff.HeadSize), string(program[:sniff.HeadSize]),
		"SQLite format 3 is a file format\n", "REDIS0011 is ready\n", "the big DUCKs swim\n", "H:2,O:1\n", "ZKLG\n",
		"file not found\n", "1.2.3\n", strings.Repeat("\t2024-01-01 started\n", 300), "\x89PNG\r\n\x1a\n", "PK\x03\x04",
	}
	random := rand.NewChaCha8([32]byte{})
	for range 300 {
		head := make([]byte, sniff.HeadSize)
		_, _ = random.Read(head)
		heads = append(heads, string(head))
	}
	for _, head := range heads {
		for _, s := range samples {
			if kind, ok := sniff.Database(s.path, []byte(head)); ok {
				t.Errorf("%s holding %.20q was taken for %s", s.path, head, kind)
			}
		}
	}
}

func TestTruncatedFileIsItsOwnKindOrNone(t *testing.T) {
	for _, s := range samples {
		for n := range min(len(s.head), 80) {
			if kind, ok := sniff.Database(s.path, []byte(s.head[:n])); ok && kind != s.kind {
				t.Errorf("%d bytes of %s were taken for %s", n, s.path, kind)
			}
		}
	}
}

func TestNoise(t *testing.T) {
	for want, paths := range map[bool]string{
		true: `/var/log/nginx/access.log /app/logs/app.log /app/app.log.2.gz /app/app.log-20240131 /tmp/app.pid
			/data/db/mongod.lock /tmp/mysql.sock /tmp/.s.PGSQL.5432 /var/cache/app/x.db /root/.cache /root/.cache/pip/x
			/app/__pycache__/a.pyc /home/node/.npm/x /var/lib/rpm/rpmdb.sqlite /var/lib/dpkg/status /lib/apk/db/installed
			/var/lib/dnf/history.sqlite /etc/pki/nssdb/key4.db /app/cert9.db /proc/1 /dev/shm/x /run/x /etc/hosts
			/usr/sbin/docker-init /tmp/hsperfdata_root/1`,
		false: `/ /var /tmp/app.db /app/catalog/a.db /srv/blog/a.db /app/changelog.db /app/cache/a.db /app/logs/events.db
			/data/000003.log /data/kahadb/db-1.log /data/CommitLog-7-17.log /app/audit.log.db /app/catalog /devices/a.db
			/runner/a.db /var/logger/a.db /var/cache/../lib/a.db /var/lib/app/a.db-wal /app/my.cache/a.db app.log`,
	} {
		for path := range strings.FieldsSeq(paths) {
			if sniff.Noise(path) != want {
				t.Errorf("Noise(%q) = %v", path, !want)
			}
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
