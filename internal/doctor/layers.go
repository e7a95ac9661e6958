package doctor

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/decide"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/receipt"
)

const codeKey = "key-in-container"

// remade are folders whose files an entrypoint or a package manager writes anew, or nobody misses.
var remade = []string{"/tmp", "/var/tmp", "/etc", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/local/bin", "/usr/local/lib", "/usr/share", "/bin", "/sbin", "/lib"}

// checkLayer reports each database in a container's writable layer, then its keys, then the rest.
func (e *exam) checkLayer(c facts.Container) {
	layer := e.Layers[c.ID]
	files := decide.Filter(layer.Files, func(f facts.LayerFile) bool { return !e.logOfBound(c, f) })
	take := func(name string, match func(facts.LayerFile) bool) receipt.Datum {
		d := receipt.Datum{Name: use{projectOf(c), c.Service, name, &c}.String(), Kind: receipt.KindLayer, AtLeast: layer.Partial}
		files = slices.DeleteFunc(files, func(f facts.LayerFile) bool {
			if match(f) {
				d.Bytes += f.Size
			}
			return match(f)
		})
		return d
	}
	f := receipt.Finding{Project: projectOf(c), LostBy: []string{byRecreate, byUpdate, byDown}}
	if f.Project == "" {
		f.LostBy = []string{byRecreate, "docker rm", "a prune while it is stopped"}
	}
	for _, db := range decide.Filter(files, func(f facts.LayerFile) bool { return f.Database != "" }) {
		if !slices.Contains(files, db) {
			continue // part of one that is already reported
		}
		top := db.Path
		if db.OwnFolder {
			top = db.Root
		}
		d := take(top, func(f facts.LayerFile) bool {
			return plan.Within(f.Path, top) || strings.HasPrefix(f.Path, db.Path+"-")
		})
		d.Database, f.Risk, f.Code, f.Problem = db.Database, receipt.High, string(fault.LayerData), "a database is inside the container, in no volume"
		if f.Fix = []fault.WayOut{decide.Rescue(c, db, e.inFile(c))}; e.inFile(c) {
			f.Fix = e.fix(f.Project, f.Fix[0])
		}
		e.report(f, d)
	}
	for _, key := range decide.Filter(files, isKey) {
		f.Risk, f.Code, f.Problem = receipt.High, codeKey, "what looks like a key is inside the container, in no volume"
		f.Fix = []fault.WayOut{copyOut("To take a copy, which you can then mount there", c, key.Path)}
		e.report(f, take(key.Path, func(f facts.LayerFile) bool { return f == key }))
	}
	files = decide.Filter(files, func(f facts.LayerFile) bool { return f.Size > 0 && !plan.Within(f.Path, remade...) })
	var rest []receipt.Datum
	for len(files) > 0 {
		top := commonTop(files)
		rest = append(rest, take(top, func(f facts.LayerFile) bool { return plan.Within(f.Path, top) }))
	}
	if len(rest) > 0 {
		_, largest, _ := strings.Cut(slices.MaxFunc(rest, func(a, b receipt.Datum) int { return cmp.Compare(a.Bytes, b.Bytes) }).Name, ":")
		f.Risk, f.Code, f.Problem = receipt.Low, "files-in-container", "files are inside the container, in no volume"
		f.Fix = []fault.WayOut{copyOut("If they matter, take a copy and mount it there", c, largest)}
		e.report(f, rest...)
	}
}

// logOfBound reports whether a file belongs to a database that is bound as a
// single file, which has a finding of its own.
func (e *exam) logOfBound(c facts.Container, f facts.LayerFile) bool {
	return slices.ContainsFunc(c.Mounts, func(m plan.Mount) bool {
		return strings.HasPrefix(f.Path, m.Target+"-") && e.survey(m.Source).Content.DatabasePath == "."
	})
}

// isKey goes by the name alone. TLS and SSH host keys can be issued again; data
// that was encrypted with a lost key cannot be read again.
func isKey(f facts.LayerFile) bool {
	const largest = 16 << 10
	words := strings.FieldsFunc(strings.ToLower(path.Base(f.Path)), func(r rune) bool { return r < 'a' || r > 'z' })
	telling := slices.ContainsFunc(words, func(word string) bool {
		return slices.Contains([]string{"key", "secret", "secrets", "keyfile", "keystore", "secretkey"}, word)
	})
	code := slices.Contains([]string{".js", ".ts", ".py", ".rb", ".php", ".go", ".h", ".svg", ".png", ".md"}, path.Ext(f.Path))
	return telling && !code && f.Size > 0 && f.Size <= largest && !plan.Within(f.Path, "/tmp", "/usr", "/etc/ssh", "/etc/ssl", "/etc/pki")
}

// commonTop returns the deepest path that holds the first file and all others of its branch.
func commonTop(files []facts.LayerFile) string {
	top := files[0].Path
	branch := top
	// /var/lib/app and /home/user are branches, as /data is.
	for !slices.Contains([]string{"/", "/var", "/var/lib", "/home", "/opt", "/srv", "/usr", "/usr/local"}, path.Dir(branch)) {
		branch = path.Dir(branch)
	}
	for _, f := range files {
		for plan.Within(f.Path, branch) && !plan.Within(f.Path, top) {
			top = path.Dir(top)
		}
	}
	return top
}

func copyOut(when string, c facts.Container, p string) fault.WayOut {
	return fault.WayOut{When: when, Command: fault.Shell("docker", "cp", "-a", c.Name+":"+p, c.Name+"-"+strings.TrimPrefix(path.Base(p), "."))}
}
