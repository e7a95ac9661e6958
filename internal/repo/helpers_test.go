//go:build linux

package repo

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/repo/format"
	"github.com/holdfast/holdfast/internal/testbed/must"
)

const password = "00112233445566778899aabbccddeeff"

func create(t *testing.T) (*Repo, string) {
	dir := t.TempDir()
	r := must.Get(Init(t.Context(), backend.NewLocal(dir), password, Options{}))
	t.Cleanup(func() { must.Do(r.Close()) })
	return r, dir
}

func open(t *testing.T, dir string, write bool) *Repo {
	r := must.Get(Open(t.Context(), backend.NewLocal(dir), password, Options{Write: write}))
	t.Cleanup(func() { must.Do(r.Close()) })
	return r
}

// content is the bytes of file n, which do not compress.
func content(n int) []byte {
	data := make([]byte, 20_000)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8)}).Read(data)
	return data
}

// save commits a snapshot with the given files in the directory "d", each named by its number.
func save(t *testing.T, r *Repo, files ...int) (s Snapshot, err error) {
	ctx := t.Context()
	w, err := r.NewWriter(ctx)
	if err != nil {
		return s, err
	}
	defer w.Close()
	var nodes []format.Node
	for _, n := range files {
		id, err := w.SaveBlob(ctx, format.DataBlob, content(n))
		if err != nil {
			return s, err
		}
		nodes = append(nodes, format.Node{Name: fmt.Sprintf("%03d", n), Type: format.File, Size: int64(len(content(n))), Content: []ID{id}})
	}
	tree, err := w.SaveTree(ctx, nodes)
	if err == nil {
		tree, err = w.SaveTree(ctx, []format.Node{{Name: "d", Type: format.Dir, Subtree: tree}})
	}
	if err != nil {
		return s, err
	}
	return w.Commit(ctx, Snapshot{Time: time.Now(), Tree: tree, Paths: []string{"/"}, Tags: []string{"files=" + fmt.Sprint(files)}})
}

func wantFiles(t *testing.T, r *Repo, s Snapshot, files ...int) {
	t.Helper()
	for _, n := range files {
		node, err := r.Lookup(t.Context(), must.Get(r.Snapshot(t.Context(), s.ID)).Tree, fmt.Sprintf("d/%03d", n))
		if err != nil {
			t.Fatalf("file %d: %v", n, err)
		}
		if data, err := r.LoadBlob(t.Context(), nil, format.DataBlob, node.Content[0]); !bytes.Equal(data, content(n)) {
			t.Fatalf("file %d is wrong: %v", n, err)
		}
	}
}

func wantSound(t *testing.T, r *Repo) {
	t.Helper()
	if report, err := r.Verify(t.Context(), VerifyOptions{ReadData: true}); err != nil || !report.OK() {
		t.Fatalf("verify: %v %+v", err, report)
	}
}

func restic(dir string, args ...string) error {
	cmd := exec.Command("restic", append([]string{"--no-cache", "-r", dir}, args...)...)
	cmd.Env = append(os.Environ(), "RESTIC_PASSWORD="+password)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("restic %v: %w\n%s", args, err, out)
	}
	return nil
}

func clone(t *testing.T, dir string) string {
	to := t.TempDir()
	must.Do(os.CopyFS(to, os.DirFS(dir)))
	return to
}

func filesOf(dir, pattern string) []string {
	return must.Get(filepath.Glob(filepath.Join(dir, pattern)))
}

// placeOf returns the pack file that holds a blob, and an offset inside the blob.
func placeOf(t *testing.T, r *Repo, dir string, kind format.BlobType, id ID) (string, int) {
	at := must.Get(r.loadIndex(t.Context())).locate(nil, kind, &id)[0]
	return filepath.Join(dir, "data", at.pack.name[:2], at.pack.name), int(at.Offset) + 20
}

func flip(path string, offset int) {
	data := must.Get(os.ReadFile(path))
	data[offset] ^= 1
	must.Do(os.WriteFile(path, data, 0o600))
}
