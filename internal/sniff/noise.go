package sniff

import (
	"path"
	"slices"
	"strings"
)

// noisyTrees are noise together with everything below them.
var noisyTrees = [...]string{
	"/proc", "/sys", "/dev", "/run", "/var/run", "/var/lock", "/var/log", "/var/cache",
	// Package managers' own records.
	"/var/lib/rpm", "/usr/lib/sysimage", "/usr/share/rpm", "/var/lib/dnf", "/var/lib/yum", "/var/lib/zypp",
	"/var/lib/dpkg", "/var/lib/apt", "/var/lib/ucf", "/lib/apk", "/usr/lib/apk", "/var/lib/pacman",
	"/etc/pki/nssdb", "/var/lib/nginx/tmp", "/var/lib/logrotate", "/etc/ld.so.cache",
	// What the engine puts into every container.
	"/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/mtab", "/.dockerenv",
	"/sbin/docker-init", "/usr/sbin/docker-init",
}

// noisyFolders are noise wherever they are, with everything below them.
var noisyFolders = [...]string{
	"/.cache/", "/__pycache__/", "/.npm/", "/.yarn/cache/", "/.pnpm-store/", "/.node-gyp/", "/node-compile-cache/",
	"/.composer/cache/", "/.gradle/caches/", "/.next/cache/", "/.mypy_cache/", "/.pytest_cache/", "/.ruff_cache/",
	"/fontconfig/", "/.fontconfig/", "/.pki/nssdb/",
}

var noisyNames = [...]string{
	"nohup.out", ".bash_history", ".ash_history", ".wget-hsts", "access_log", "error_log",
	"cert8.db", "cert9.db", "secmod.db", // NSS; its key3.db and key4.db hold private keys
}

var noisyExtensions = [...]string{".pid", ".lock", ".lck", ".sock", ".socket", ".pyc"}

// Noise reports whether an absolute path inside a container is plainly not worth keeping, even if it is a database
// by content. In doubt it says no: a folder that is merely called "cache" or "logs" may hold an app's only copy.
func Noise(file string) bool {
	if !path.IsAbs(file) {
		return false
	}
	file = path.Clean(file)
	asFolder, name := file+"/", path.Base(file)
	return slices.ContainsFunc(noisyTrees[:], func(tree string) bool { return strings.HasPrefix(asFolder, tree+"/") }) ||
		slices.ContainsFunc(noisyFolders[:], func(folder string) bool { return strings.Contains(asFolder, folder) }) ||
		strings.HasPrefix(file, "/tmp/hsperfdata_") ||
		strings.HasPrefix(name, ".s.PGSQL.") ||
		slices.Contains(noisyNames[:], name) ||
		slices.Contains(noisyExtensions[:], path.Ext(name)) ||
		isTextLog(name)
}

// isTextLog matches app.log and what rotation makes of it: app.log.1, app.log.2.gz, app.log-20240131.
func isTextLog(name string) bool {
	for _, compressed := range [...]string{".gz", ".bz2", ".xz", ".zst"} {
		name = strings.TrimSuffix(name, compressed)
	}
	stem, ok := strings.CutSuffix(strings.TrimRight(name, "0123456789.-_"), ".log")
	return ok && !isJournalName(stem)
}

// isJournalName reports whether stem.log is how a storage engine names data: 000003.log (LevelDB, Kafka),
// db-1.log (ActiveMQ), CommitLog-7-1.log (Cassandra), redo01.log (Oracle), commit.log, wal.log.
func isJournalName(stem string) bool {
	word := strings.ToLower(strings.TrimRight(stem, "0123456789-_"))
	return isDigits(stem) || slices.Contains([]string{"db", "commitlog", "commit", "redo", "wal", "journal", "raft", "tc"}, word)
}
