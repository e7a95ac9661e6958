package ledger

import (
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/store"
)

const (
	format1 = "testdata/format-1"
	vaultID = "00112233445566778899aabbccddeeff"
	nonce   = "0123456789abcdef0123456789abcdef"
)

var (
	newFixture = flag.String("new-fixture", "", "write the sample vault to this new folder")

	noon  = time.Date(2026, 12, 1, 12, 0, 0, 0, time.UTC)
	data  = plan.Volume{Source: plan.Named("shop_data"), Key: "data", Origin: plan.Derived, Class: plan.Data, Options: plan.Digest("options")}
	media = plan.Volume{Source: plan.Bound("/srv/shop/media"), Origin: plan.Bind, Class: plan.Bulk, Chosen: true, Shared: true, Backing: "/srv/shop/media", MustExist: true}
	cache = plan.Volume{Source: plan.Named("shop_web-cache"), Origin: plan.Anonymous, Class: plan.Data, Volatile: true}

	holder = Holder{Command: "up", Host: "laptop", Pid: 4242, Since: noon}
)

// shop returns a plan in which nothing is in alphabetical order.
func shop(version string) plan.Plan {
	return plan.Plan{
		Owner: plan.Owner{Project: "shop", Lineage: plan.MainLineage}, Root: "/srv/shop", Explicit: true, Shape: plan.Digest("shape"),
		Known: []string{"web", "db", "backup"}, Volumes: []plan.Volume{cache, media, data},
		Services: []plan.Service{{
			Name: "web", Image: "web:" + version, ImageID: "sha256:" + plan.Digest(version), Config: plan.Digest("web", version), Scale: 1,
			Mounts: []plan.Mount{
				{Source: cache.Source, Target: "/var/cache", Replica: 1},
				{Source: media.Source, Target: "/media"},
				{Source: data.Source, Target: "/exports", Subpath: "exports", ReadOnly: true, Lender: "db"},
			},
			DependsOn: []plan.Dependency{{Service: "db", Condition: plan.Healthy, Required: true, Restart: true, Joined: true}},
			Unchecked: true, Hostnames: []string{"web"}, OwnHostname: true, Ephemeral: []string{"/tmp"},
		}, {
			Name: "db", Image: "db:1", ImageID: "sha256:" + plan.Digest("db"), Config: plan.Digest("db"), Scale: 1, Idle: true,
			Mounts:       []plan.Mount{{Source: data.Source, Target: "/data"}},
			ImageVolumes: []string{"/data"}, DataPaths: map[string]string{"PGDATA": "/data"},
		}},
	}
}

// sample is a project in the middle of its second deploy.
func sample(t *testing.T) Book {
	digest, err := PlanDigest(new(shop("2")))
	ok(t, err)
	identity := mark.Identity{Type: mark.Folder, Mark: nonce, FS: 0xef53, Inode: 77, Birth: noon.UnixNano()}
	return Book{
		Project: "shop", Plan: new(shop("1")), Next: new(shop("2")),
		Owner: Owner{
			ID: nonce, Root: "/srv/shop", Folder: identity, Shape: plan.Digest("shape"), Former: []string{"store"}, Generation: 1, Outcome: Healthy,
			Changed: noon, Failing: true, Before: plan.Digest("a point"), RolledBack: plan.Digest("a deployment"), Rollback: []string{plan.Digest("another point")},
		},
		Records: []enroll.Record{{
			Volume: data, State: enroll.Enrolled, Nonce: nonce, Fence: 1, Site: enroll.Site{Engine: plan.Digest("engine"), Vault: vaultID},
			Label: nonce, Identity: identity, Volatile: true, Apart: true, Rested: true, Seen: noon,
			Content: facts.Content{Files: true, Database: "PostgreSQL", DatabasePath: "PG_VERSION"},
			Uses:    []enroll.Use{{Service: "db", Mount: plan.Mount{Source: data.Source, Target: "/data"}}},
			Work:    []enroll.Work{{Kind: enroll.Restoring, Path: "base", From: "shop_data", Point: plan.Digest("a point"), Spare: []string{"logs"}, Begun: true}},
		}},
		Checkpoint: &Checkpoint{
			Step: Replacing, Containers: []string{plan.Digest("web's container")}, Plan: digest,
			Before: plan.Digest("a new point"), Target: plan.Digest("a point"), Delete: []string{cache.Source.ID()}, Release: []string{media.Source.ID()},
		},
	}
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

func rendered(t *testing.T) []byte {
	text, err := os.ReadFile(filepath.Join(format1, "rendered.json"))
	ok(t, err)
	return text
}

// writeSample writes the sample as a client's agent would, and returns the last lease.
func writeSample(t *testing.T, v Vault) Lease {
	ctx, book := t.Context(), sample(t)
	ok(t, within(store.Create, v.path("meta"), func(dir *store.Dir) error {
		return store.NewRecord(dir, "identity", identityCodec).Create(ctx, identity{vaultID})
	}))
	lock, _, err := v.Lock(ctx, "shop", holder, 0)
	ok(t, err)
	defer func() { ok(t, lock.Unlock()) }()
	first, err := v.Begin(ctx, "shop")
	ok(t, err)
	fresh := book.Owner
	fresh.Generation = 0
	ok(t, errors.Join(v.SwapOwner(ctx, first, nil, &fresh), v.SwapRecord(ctx, first, nil, &book.Records[0])))
	_, err = v.Publish(ctx, first, *book.Plan, rendered(t))
	ok(t, errors.Join(err, v.SwapOwner(ctx, first, &fresh, &book.Owner)))
	second, err := v.Begin(ctx, "shop")
	ok(t, err)
	_, err = v.Publish(ctx, second, *book.Next, rendered(t))
	ok(t, errors.Join(err, v.SaveCheckpoint(ctx, second, book.Checkpoint)))
	return second
}

// recordsIn returns the record files below a folder.
func recordsIn(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	ok(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".rec") {
			return err
		}
		text, err := os.ReadFile(filepath.Join(dir, name))
		files[name] = string(text)
		return err
	}))
	return files
}

// place writes records with the modes that git does not keep.
func place(t *testing.T, dir string, files map[string]string) Vault {
	for name, text := range files {
		path := filepath.Join(dir, name)
		ok(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)))
	}
	return Vault(dir)
}

func storedVault(t *testing.T) Vault {
	return place(t, t.TempDir(), recordsIn(t, filepath.Join(format1, "vault")))
}

func read(t *testing.T, v Vault) *Book {
	t.Helper()
	view, err := v.Read("shop")
	ok(t, err)
	equal(t, view.Vault, vaultID)
	return view.Book("shop")
}

// Older programs read what this one writes, as long as it is called format 1.
func TestFormat1IsWrittenByteForByte(t *testing.T) {
	dir := t.TempDir()
	writeSample(t, Vault(dir))
	if *newFixture != "" {
		ok(t, os.Mkdir(*newFixture, 0o700))
		place(t, *newFixture, recordsIn(t, dir))
	}
	if !reflect.DeepEqual(recordsIn(t, dir), recordsIn(t, filepath.Join(format1, "vault"))) {
		t.Fatal("a stored type has changed; see \"Changing a format\" in docs/formats.md")
	}
}

func TestFormat1StillOpensAndGoesOn(t *testing.T) {
	v, want, ctx := storedVault(t), sample(t), t.Context()
	equal(t, *read(t, v), want)
	payload, err := v.Rendered("shop", 2)
	ok(t, err)
	equal(t, payload, rendered(t))

	lease, err := v.Begin(ctx, "shop")
	ok(t, err)
	equal(t, lease.Fence, 3)
	committed := want.Owner
	committed.Generation++
	ok(t, v.SwapOwner(ctx, lease, &want.Owner, &committed))
	equal(t, read(t, v).Plan, want.Next)
	ok(t, errors.Join(v.SwapRecord(ctx, lease, &want.Records[0], nil), v.SaveCheckpoint(ctx, lease, nil)))
	equal(t, *read(t, v), Book{Project: "shop", Owner: committed, Plan: want.Next})
}
