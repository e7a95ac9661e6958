package offhost

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/repo/backend/s3"
	"github.com/holdfast/holdfast/internal/repo/backend/s3/s3test"
	"github.com/holdfast/holdfast/internal/repo/format"
	"github.com/holdfast/holdfast/internal/testbed/must"
)

const password, vaultPassword = "what a person chose", "00112233445566778899aabbccddeeff"

func TestMain(m *testing.M) {
	for name, value := range s3test.Env {
		must.Do(os.Setenv(name, value))
	}
	minio.DefaultRetryUnit = time.Microsecond // the library pauses even after its only attempt
	os.Exit(m.Run())
}

// vault is one project's repository on one host.
type vault struct {
	*repo.Repo
	t      *testing.T
	dir    string
	origin point.Origin
}

func newVault(t *testing.T, project, host string) *vault {
	v := &vault{t: t, dir: t.TempDir(), origin: point.Origin{Project: project, Host: host}}
	v.Repo = must.Get(repo.Init(t.Context(), backend.NewLocal(v.dir), vaultPassword, repo.Options{}))
	t.Cleanup(func() { must.Do(v.Close()) })
	return v
}

const fileSize = 256 << 10

// content is the bytes of file n. They do not compress, but for those of every tenth file.
func content(n int) []byte {
	if n%10 == 0 {
		return bytes.Repeat(fmt.Appendf(nil, "plain text %05d", n), fileSize/16)
	}
	data := make([]byte, fileSize)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8)}).Read(data)
	return data
}

// save commits a snapshot with the files from one number up to another, each in a folder of its own.
func (v *vault) save(from, to int, tags []string) repo.Snapshot {
	ctx := v.t.Context()
	w := must.Get(v.NewWriter(ctx))
	defer w.Close()
	var folders []format.Node
	for n := from; n < to; n++ {
		file := format.Node{Name: "f", Type: format.File, Perm: 0o600, Size: fileSize, Content: []repo.ID{must.Get(w.SaveBlob(ctx, format.DataBlob, content(n)))}}
		folders = append(folders, format.Node{Name: fmt.Sprintf("%04d", n), Type: format.Dir, Perm: 0o700, Subtree: must.Get(w.SaveTree(ctx, []format.Node{file}))})
	}
	return must.Get(w.Commit(ctx, repo.Snapshot{Time: time.Now(), Tree: must.Get(w.SaveTree(ctx, folders)), Paths: []string{"/"}, Tags: tags}))
}

func (v *vault) take(from, to int) repo.Snapshot { return v.save(from, to, point.Point{}.Tags()) }

func (v *vault) wantFiles(p point.Point, from, to int) {
	v.t.Helper()
	ctx := v.t.Context()
	tree := must.Get(v.Snapshot(ctx, must.Get(repo.ParseID(p.ID)))).Tree
	for n := from; n < to; n++ {
		node := must.Get(v.Lookup(ctx, tree, fmt.Sprintf("%04d/f", n)))
		if !bytes.Equal(must.Get(v.LoadBlob(ctx, nil, format.DataBlob, node.Content[0])), content(n)) {
			v.t.Fatalf("file %d is wrong", n)
		}
	}
}

func options(address, password string) Options {
	return Options{Address: must.Get(Parse(address)), Password: func(bool) (string, error) { return password, nil }, Say: func(string) {}}
}

func open(ctx context.Context, t *testing.T, address string) *Destination {
	d := must.Get(Open(ctx, options(address, password)))
	if be, ok := d.be.(*s3.Backend); ok {
		be.Pause = time.Millisecond
	}
	t.Cleanup(func() { _ = d.Close() }) // a test may have cut it off
	return d
}

// push leaves the destination open, which saves deriving its key again.
func (v *vault) push(d *Destination) (Transfer, error) {
	result, err := d.Push(v.t.Context(), v.Repo, v.origin, nil)
	if d.Exists() {
		_ = d.repo.Unlock()
	}
	return result, err
}

func (v *vault) pull(d *Destination, names ...string) (Transfer, error) {
	choice, err := d.Choose(v.t.Context(), v.origin.Project, names, false)
	if err != nil {
		return Transfer{}, err
	}
	return d.Pull(v.t.Context(), choice, v.Repo)
}

func startS3(t *testing.T) *s3test.Server {
	server := s3test.Start()
	t.Cleanup(server.Close)
	return server
}

// cheap makes the repository with a key that costs nothing, for a test that is about something else.
func cheap(t *testing.T, address string) *Destination {
	be := must.Get(must.Get(Parse(address)).backend(t.Context()))
	made := must.Get(repo.Init(t.Context(), be, vaultPassword, repo.Options{}))
	must.Do(made.Close())
	first := must.Get(be.List(t.Context(), backend.Key))[0].Name
	key := must.Get(format.OpenKeyFile(must.Get(be.Load(t.Context(), backend.Key, first)), vaultPassword))
	file := must.Get(key.File(password, format.Cheap))
	must.Do(be.Save(t.Context(), backend.Key, format.Hash(file).String(), file))
	return open(t.Context(), t, address)
}

func restic(t *testing.T, address string, args ...string) {
	t.Helper()
	cmd := exec.Command("restic", append([]string{"--no-cache", "-r", address}, args...)...)
	cmd.Env = append(os.Environ(), "RESTIC_PASSWORD="+password)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("restic %v: %v\n%s", args, err, out)
	}
}

func wantSound(t *testing.T, d *Destination) {
	t.Helper()
	if report, err := d.Verify(t.Context(), repo.VerifyOptions{ReadData: true}); err != nil || !report.OK() {
		t.Fatalf("verify: %v %+v", err, report)
	}
	must.Do(d.repo.Unlock())
}

func wantPoints(t *testing.T, d *Destination, project string, n int) []point.Point {
	t.Helper()
	points := must.Get(d.Catalog(t.Context(), project)).Points
	if len(points) != n {
		t.Fatalf("the destination has %d points of %q, want %d", len(points), project, n)
	}
	return points
}
