package sniff

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math/bits"
	"strings"
)

var signatures = [...]struct {
	kind    string
	matches func(file) bool
}{
	{SQLite, isSQLite},
	{PostgreSQL, isPostgreSQL},
	{MySQL, isInnoDB},
	{MySQL, isAriaOrMyISAM},
	{MongoDB, isWiredTiger},
	{Redis, isRedisDump},
	{Redis, isRedisLog},
	{Bolt, isBolt},
	{LMDB, isLMDB},
	{LevelDB, isLevelDB},
	{Badger, isBadger},
	{BerkeleyDB, isBerkeleyDB},
	{GDBM, isGDBM},
	{DuckDB, isDuckDB},
	{H2, isH2},
	{LiteDB, isLiteDB},
	{Lucene, isLucene},
	{Prometheus, isPrometheus},
	{InfluxDB, isInfluxDB},
	{Etcd, isEtcdLog},
	{ZooKeeper, isZooKeeper},
	{Mnesia, isMnesia},
}

// file is a base name and the start of the content. Past the end of head, numbers read as zero.
type file struct {
	name string
	head []byte
}

func (f file) at(offset int, magic string) bool {
	return offset+len(magic) <= len(f.head) && string(f.head[offset:offset+len(magic)]) == magic
}

func (f file) be32(offset int) uint32 {
	if offset+4 > len(f.head) {
		return 0
	}
	return binary.BigEndian.Uint32(f.head[offset:])
}

func (f file) le32(offset int) uint32 { return bits.ReverseBytes32(f.be32(offset)) }

// native matches a magic number and, after it, a version, both in the byte order of whichever machine wrote them.
func (f file) native(offset int, magic, maxVersion uint32) bool {
	return f.le32(offset) == magic && between(f.le32(offset+4), 1, maxVersion) ||
		f.be32(offset) == magic && between(f.be32(offset+4), 1, maxVersion)
}

// checksum returns the CRC-32C of a range of the head, if the head reaches that far.
func (f file) checksum(from, to int) (uint32, bool) {
	if to > len(f.head) {
		return 0, false
	}
	return crc32.Checksum(f.head[from:to], crc32.MakeTable(crc32.Castagnoli)), true
}

func between(n, low, high uint32) bool { return low <= n && n <= high }

func isDigits(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

// isNumbered reports whether s is prefix, a decimal number, and suffix.
func isNumbered(s, prefix, suffix string) bool {
	s, hasPrefix := strings.CutPrefix(s, prefix)
	s, hasSuffix := strings.CutSuffix(s, suffix)
	return hasPrefix && hasSuffix && isDigits(s)
}

func isSQLite(f file) bool {
	const walMagic, walVersion = 0x377f0682, 3007000 // the magic's low bit gives the checksums' byte order
	return f.at(0, "SQLite format 3\x00") || f.be32(0)&^1 == walMagic && f.be32(4) == walVersion
}

func isPostgreSQL(f file) bool {
	switch f.name {
	case "pg_control": // a system identifier, the layout's version, and the catalog's as yyyymmddN
		plausible := func(word func(int) uint32) bool {
			return between(word(8), 700, 9999) && between(word(12), 200001010, 219912319)
		}
		return plausible(f.le32) || plausible(f.be32)
	case "PG_VERSION":
		version := string(f.head)
		return len(version) <= len("9.6\n") && isNumbered(strings.Replace(version, ".", "", 1), "", "\n")
	}
	return false
}

func isInnoDB(f file) bool {
	if strings.HasPrefix(f.name, "ib_logfile") || strings.HasPrefix(f.name, "#ib_redo") {
		return f.at(16, "MariaDB ") || f.at(16, "MySQL ")
	}
	// A tablespace starts with page 0, of type FSP_HDR, which states its space id twice and then its size.
	return len(f.head) >= 1024 && f.be32(4) == 0 && f.at(24, "\x00\x08") &&
		f.be32(34) == f.be32(38) && f.be32(42) == 0 && f.be32(46) != 0 &&
		(f.be32(34) != 0 || strings.HasPrefix(f.name, "ibdata"))
}

func isAriaOrMyISAM(f file) bool {
	return f.at(0, "\xfe\xfe\x0b\x01MARIALOG") ||
		f.name == "aria_log_control" && f.at(0, "\xfe\xfe\x0c") ||
		strings.HasSuffix(f.name, ".MAI") && f.at(0, "\xfe\xfe\x09") ||
		strings.HasSuffix(f.name, ".MYI") && f.at(0, "\xfe\xfe\x07") ||
		strings.HasSuffix(f.name, ".frm") && f.at(0, "\xfe\x01")
}

func isWiredTiger(f file) bool {
	const blockMagic, logMagic = 120897, 0x101064
	return f.le32(0) == blockMagic && f.le32(4) == 1 ||
		f.name == "WiredTiger" && f.at(0, "WiredTiger\nWiredTiger ") ||
		f.name == "WiredTiger.turtle" && bytes.Contains(f.head, []byte("WiredTiger version string\n")) ||
		strings.HasPrefix(f.name, "WiredTigerLog.") && f.le32(16) == logMagic
}

func isRedisDump(f file) bool {
	const header, firstOpcode = 9, 0xf0 // every dump goes on with an opcode, which no ASCII text can
	if len(f.head) <= header || f.head[header] < firstOpcode {
		return false
	}
	magic := string(f.head[:header])
	return isNumbered(magic, "REDIS", "") || isNumbered(magic, "VALKEY", "")
}

func isRedisLog(f file) bool {
	if strings.HasSuffix(f.name, ".manifest") {
		line, _, _ := bytes.Cut(f.head, []byte("\n"))
		w := strings.Fields(string(line))
		return len(w) >= 6 && w[0] == "file" && w[2] == "seq" && isDigits(w[3]) && w[4] == "type"
	}
	if f.at(0, "#TS:") {
		_, f.head, _ = bytes.Cut(f.head, []byte("\r\n"))
	}
	return f.at(0, "*2\r\n$6\r\nSELECT\r\n") || strings.HasSuffix(f.name, ".aof") && f.at(0, "*1\r\n$5\r\nMULTI\r\n")
}

func isBolt(f file) bool { return f.native(16, 0xed0cdaed, 9) }

// isLMDB allows for the page header of 32-bit machines, of 64-bit ones, and of LMDB 1.0.
func isLMDB(f file) bool {
	const magic, maxVersion = 0xbeefc0de, 999
	return f.native(12, magic, maxVersion) || f.native(16, magic, maxVersion) || f.native(24, magic, maxVersion)
}

// isLevelDB also covers RocksDB and Pebble. Their tables are marked only at the end, so the other files must serve.
func isLevelDB(f file) bool {
	if f.name == "CURRENT" {
		return isNumbered(string(f.head), "MANIFEST-", "\n")
	}
	if !isNumbered(f.name, "MANIFEST-", "") && !isNumbered(f.name, "", ".log") {
		return false
	}
	// The first record: a masked checksum, a length, a type, a log number for the recyclable types, the payload.
	const maskDelta = 0xa282ead8
	length, recordType := int(f.le32(4)&0xffff), f.le32(4)>>16&0xff
	header := 7
	if between(recordType, 5, 8) {
		header = 11
	}
	sum, ok := f.checksum(6, header+length)
	return ok && length > 0 && bits.RotateLeft32(sum, -15)+maskDelta == f.le32(0)
}

func isBadger(f file) bool { return f.name == "MANIFEST" && f.at(0, "Bdgr") && f.at(6, "\x00") }

func isBerkeleyDB(f file) bool {
	const btree, hash, queue, heap, log = 0x053162, 0x061561, 0x042253, 0x074582, 0x040988
	for _, magic := range [...]uint32{btree, hash, queue, heap, log} {
		if f.native(12, magic, 99) {
			return true
		}
	}
	return false
}

func isGDBM(f file) bool {
	return between(f.le32(0), 0x13579acd, 0x13579ad1) && between(f.le32(4), 512, 1<<24)
}

func isDuckDB(f file) bool { return f.at(8, "DUCK") && f.le32(12) != 0 && f.at(16, "\x00\x00\x00\x00") }

func isH2(f file) bool {
	return f.at(0, "H:2,") && bytes.Contains(f.head, []byte(",blockSize:1000,")) ||
		f.at(0, "-- H2 0.5/B -- \n-- H2 0.5/B -- \n")
}

func isLiteDB(f file) bool {
	const banner = "** This is a LiteDB file **"
	return f.at(0, "\x00\x00\x00\x00") && (f.at(32, banner) || f.at(25, banner))
}

// isLucene matches the header of every index file: a magic, the codec's name after its length, and a small version.
func isLucene(f file) bool {
	nameLength := int(f.be32(4) >> 24)
	return f.be32(0) == 0x3fd76c17 && nameLength > 0 && f.at(5+nameLength, "\x00\x00")
}

func isPrometheus(f file) bool {
	if f.name == "index" {
		return f.at(0, "\xba\xaa\xd7\x00")
	}
	if !isDigits(f.name) {
		return false
	}
	if f.at(0, "\x85\xbd\x40\xdd\x01") || f.at(0, "\x01\x30\xbc\x91\x01") { // a block's chunks; the head's
		return true
	}
	return isPrometheusLog(f)
}

// isPrometheusLog matches the first record of a WAL segment: a type, a length, a checksum, the payload.
func isPrometheusLog(f file) bool {
	const header, compressionBits, whole, firstPart = 7, 0x18, 1, 2
	recordType, length := f.be32(0)>>24&^compressionBits, int(f.be32(0)>>8&0xffff)
	if len(f.name) != len("00000000") || length == 0 || !between(recordType, whole, firstPart) {
		return false
	}
	if sum, ok := f.checksum(header, header+length); ok {
		return sum == f.be32(3)
	}
	// Too long to check. It is then a zstd frame, or shows its kind (series or samples) after snappy's short preamble.
	start := f.head[min(header, len(f.head)):min(header+10, len(f.head))]
	return len(f.head) == HeadSize && (f.at(header, "\x28\xb5\x2f\xfd") ||
		bytes.Contains(start, []byte("\x01\x00")) || bytes.Contains(start, []byte("\x02\x00")))
}

func isInfluxDB(f file) bool {
	return strings.HasSuffix(f.name, ".tsm") && f.at(0, "\x16\xd1\x16\xd1\x01")
}

// isEtcdLog matches the short frame that starts every segment: a protobuf record of the checksum type.
func isEtcdLog(f file) bool {
	return strings.HasSuffix(f.name, ".wal") && between(f.le32(0), 4, 16) && f.at(8, "\x08\x04\x10")
}

func isZooKeeper(f file) bool {
	return f.at(0, "ZKLG\x00\x00\x00\x02") || f.at(0, "ZKSN\x00\x00\x00\x02")
}

func isMnesia(f file) bool {
	const detsCookie, openLog, closedLog = 0x0abcdef, "\x01\x02\x03\x04\x06\x07\x08\x09", "\x01\x02\x03\x04cXM\x0b"
	// Erlang programs also keep plain logs in disk_log's format, so the name must be one of Mnesia's.
	isTable := strings.HasSuffix(f.name, ".DCD") || strings.HasSuffix(f.name, ".DCL") || f.name == "LATEST.LOG"
	return f.be32(4) == detsCookie && f.be32(8) <= 2 ||
		isTable && (f.at(0, openLog) || f.at(0, closedLog)) ||
		strings.HasSuffix(f.name, ".wal") && f.at(0, "RAWA\x01") ||
		strings.HasSuffix(f.name, ".segment") && f.at(0, "RASG\x00")
}
