package offhost

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/format"
	"github.com/holdfast/holdfast/internal/testbed/must"
)

func TestAddresses(t *testing.T) {
	here := must.Get(os.Getwd())
	for text, want := range map[string]string{
		"/mnt/a:b/": "/mnt/a:b", "copies": here + "/copies", "./a:b": here + "/a:b", "local:a:b": here + "/a:b",
		"s3:store.example/bucket": "s3:store.example/bucket", "s3://store.example/bucket/a//b/": "s3:store.example/bucket/a/b",
		"s3:https://store.example:9000/bucket/a%20b": "s3:store.example:9000/bucket/a b", "s3:http://127.0.0.1:9/bucket/a%20b": "s3:http://127.0.0.1:9/bucket/a%20b",
		"": "", "sftp:host:/x": "", "s3:": "", "s3:store.example": "", "s3:http://store.example/": "", "s3:store.example/bucket/../x": "",
		"s3:https://id:secret@store.example/bucket": "", "s3:id:secret@store.example/bucket": "", "rest:https://id:secret@store.example/": "",
	} {
		got, err := Parse(text)
		if want == "" && (!errors.Is(err, fault.ErrInput) || strings.Contains(err.Error(), "secret")) || want != "" && (err != nil || got.String() != want) {
			t.Errorf("%q gave %q and %v, want %q", text, got, err, want)
		}
	}
}

func TestPushThenPull(t *testing.T) {
	t.Parallel()
	server := startS3(t)
	address := server.Address("bucket/some/prefix")
	v, d := newVault(t, "shop", "one"), open(t.Context(), t, address)
	v.save(900, 902, point.ImageTags("sha256:built"))
	v.save(902, 904, point.ImageTags("sha256:unused"))
	v.save(904, 906, []string{"made-with-restic"})
	v.take(0, 10)
	v.save(5, 15, point.Point{Name: "kept", Images: []string{"sha256:built", "sha256:pulled"}}.Tags())
	if sent := must.Get(v.push(d)); len(sent.Copied) != 2 || len(sent.Images) != 1 || len(must.Get(server.Objects("bucket", "some/prefix/snapshots/"))) != 3 {
		t.Fatalf("the first push did %+v", sent)
	}
	if sent := must.Get(v.push(d)); len(sent.Copied) != 0 || len(sent.Held) != 2 || sent.Bytes != 0 {
		t.Fatalf("a push of nothing new did %+v", sent)
	}
	v.take(5, 16)
	if sent := must.Get(v.push(d)); len(sent.Copied) != 1 || sent.Bytes > fileSize+4096 {
		t.Fatalf("a push of one new file did %+v", sent)
	}
	restic(t, address, "check", "--read-data")

	// Nothing there is plain, or opens with the vault's key.
	vaultKey := must.Get(format.OpenKeyFile(must.Get(os.ReadFile(must.Get(filepath.Glob(v.dir + "/keys/*"))[0])), vaultPassword))
	for key, data := range must.Get(server.Objects("bucket", "")) {
		var cost format.Cost
		if strings.Contains(key, "/keys/") && (json.Unmarshal(data, &cost) != nil || cost != format.Strong) {
			t.Errorf("%s has the cost %v", key, cost)
		}
		if vaultKey.Check(data) == nil || bytes.Contains(data, content(1)[:32]) || bytes.Contains(data, []byte("plain text")) || bytes.Contains(data, []byte("project=")) {
			t.Errorf("%s can be read without the password", key)
		}
	}
	if _, err := Open(t.Context(), options(address, "another")); !errors.Is(err, fault.ErrInput) || !strings.Contains(err.Error(), "password") {
		t.Fatalf("a wrong password gave %v", err)
	}

	fresh := newVault(t, must.Get(d.Project(t.Context(), "")), "two")
	fresh.wantFiles(must.Get(fresh.pull(d)).Copied[0], 5, 16)
	named := must.Get(fresh.pull(d, "kept"))
	if p := named.Copied[0]; p.Name != "kept" || p.Origin != (point.Origin{}) || len(named.Images) != 1 {
		t.Fatalf("a pull by name did %+v", named)
	}
	if sent := must.Get(fresh.push(d)); len(sent.Copied) != 0 || len(sent.Held) != 2 {
		t.Fatalf("what was pulled went back: %+v", sent)
	}
}

func TestHostsAtOnce(t *testing.T) {
	t.Parallel()
	for _, address := range []string{t.TempDir(), startS3(t).Address("bucket")} {
		var all sync.WaitGroup
		var d *Destination
		for i, host := range []string{"one", "two"} {
			v := newVault(t, "shop", host)
			v.take(i*10, 50+i*10)
			own := open(t.Context(), t, address) // both find no repository
			d = own
			all.Go(func() {
				if _, err := v.push(own); err != nil {
					t.Errorf("%s: %v", host, err)
				}
			})
		}
		if all.Wait(); t.Failed() {
			return
		}
		restic(t, address, "check", "--read-data")
		fresh := newVault(t, "shop", "three")
		_, err := fresh.pull(d)
		if refusals, _ := errors.AsType[fault.Refusals](err); len(refusals) != 1 || len(refusals[0].WaysOut) != 2 {
			t.Fatalf("a pull from two hosts gave %v", err)
		}
		for _, p := range wantPoints(t, d, "shop", 2) {
			from := map[string]int{"one": 0, "two": 10}[p.Host]
			fresh.wantFiles(must.Get(fresh.pull(d, p.Short())).Copied[0], from, from+50)
		}
	}
}

func TestAPushKeepsAPruneOut(t *testing.T) {
	t.Parallel()
	address := t.TempDir()
	pushing, v := cheap(t, address), newVault(t, "shop", "one")
	v.take(0, 2)
	must.Get(pushing.Push(t.Context(), v.Repo, v.origin, nil)) // it keeps its lock
	half := filepath.Join(address, "tmp", "being-written")
	must.Do(os.WriteFile(half, nil, 0o600))
	other := open(t.Context(), t, address)
	must.Get(newVault(t, "blog", "two").push(other))
	_, err := other.Prune(t.Context(), Retention{Project: "shop", Policy: point.Policy{Last: 1}})
	if refusals, _ := errors.AsType[fault.Refusals](err); len(refusals) != 1 || refusals[0].Code != fault.Locked {
		t.Fatalf("a prune beside a push gave %v", err)
	}
	must.Get(os.Stat(half))
	v.take(0, 3)
	must.Get(v.push(pushing))
}

func TestRetentionIsForEachVault(t *testing.T) {
	t.Parallel()
	address := startS3(t).Address("bucket")
	d := cheap(t, address)
	old, emptied, elsewhere, blog := newVault(t, "shop", "one"), newVault(t, "shop", "one"), newVault(t, "shop", "two"), newVault(t, "blog", "one")
	old.save(800, 801, point.ImageTags("sha256:early"))
	old.save(20, 22, point.Point{Filled: []string{"media"}}.Tags())
	old.save(0, 20, point.Point{Images: []string{"sha256:early"}}.Tags())
	for _, v := range []*vault{old, emptied, elsewhere, blog} {
		v.take(0, 1)
		v.take(1, 3)
		must.Get(v.push(d))
	}
	// A push deletes nothing that the vault has given up.
	for _, s := range must.Get(readShelf(t.Context(), old.Repo, "")).snapshots {
		must.Do(old.Forget(t.Context(), s.ID))
	}
	must.Get(old.push(d))
	wantPoints(t, d, "shop", 8)

	keepOne := Retention{Project: "shop", Policy: point.Policy{Last: 1}}
	if _, err := d.Prune(t.Context(), keepOne); !errors.As(err, new(fault.Refusals)) {
		t.Fatalf("a prune of two hosts' points gave %v", err)
	}
	keepOne.Host = "one"
	if pruned := must.Get(d.Prune(t.Context(), keepOne)); len(pruned.Points) != 3 || pruned.Freed < 15*fileSize {
		t.Fatalf("the prune did %+v", pruned)
	}
	wantPoints(t, d, "blog", 2)
	left := wantPoints(t, d, "shop", 5)
	if left[0].Filled[0] != "media" || len(must.Get(d.Catalog(t.Context(), "shop")).Images) != 0 {
		t.Fatalf("these are left: %+v", left)
	}

	no := errors.New("no")
	named := Retention{Project: "shop", Names: []string{left[0].Short()}, Confirm: func([]string) error { return no }}
	if _, err := d.Prune(t.Context(), named); !errors.Is(err, no) {
		t.Fatalf("a prune that was declined gave %v", err)
	}
	named.Confirm = func([]string) error { return nil }
	must.Get(d.Prune(t.Context(), named))
	wantPoints(t, d, "shop", 4)
	restic(t, address, "check", "--read-data")
}

func TestADamagedPointInTheVaultHoldsNoOtherBack(t *testing.T) {
	t.Parallel()
	d, v := cheap(t, t.TempDir()), newVault(t, "shop", "one")
	v.take(1, 3)
	before := must.Get(filepath.Glob(v.dir + "/data/*/*"))
	v.take(3, 5)
	for _, pack := range must.Get(filepath.Glob(v.dir + "/data/*/*")) {
		if data := must.Get(os.ReadFile(pack)); len(data) > fileSize && !strings.Contains(strings.Join(before, " "), pack) {
			data[100] ^= 1
			must.Do(os.WriteFile(pack, data, 0o600))
		}
	}
	if sent, err := v.push(d); !errors.Is(err, repo.ErrDamaged) || len(sent.Copied) != 1 {
		t.Fatalf("the push did %+v, and gave %v", sent, err)
	}
	wantPoints(t, d, "shop", 1)
	wantSound(t, d)
}

func TestAnUnreadableSnapshotIsNotPassedOver(t *testing.T) {
	folder := t.TempDir()
	v, d := newVault(t, "shop", "one"), cheap(t, folder)
	v.take(1, 2)
	newest := v.take(2, 3)
	sent := must.Get(v.push(d)).Copied
	must.Do(os.Truncate(filepath.Join(folder, "snapshots", sent[1].ID), 40))
	fresh := newVault(t, "shop", "two")
	if got, err := fresh.pull(d); !errors.As(err, new(fault.Refusals)) {
		t.Fatalf("the pull gave %+v, %v", got, err)
	}
	fresh.wantFiles(must.Get(fresh.pull(d, sent[0].Short())).Held[0], 1, 2)

	must.Do(os.Truncate(filepath.Join(v.dir, "snapshots", newest.ID.String()), 40))
	if got, err := v.push(d); !errors.Is(err, repo.ErrDamaged) || len(got.Held) != 1 {
		t.Fatalf("the push gave %+v, %v", got, err)
	}

	choice := must.Get(d.Choose(t.Context(), "shop", []string{sent[0].ID}, false))
	must.Get(d.Prune(t.Context(), Retention{Project: "shop", Names: []string{sent[0].ID, sent[1].ID}, Confirm: func([]string) error { return nil }}))
	if got, err := d.Pull(t.Context(), choice, newVault(t, "shop", "three").Repo); err == nil {
		t.Fatalf("the pull of a pruned point gave %+v", got)
	}
}

func TestAPullNamesTheLastPointWithABulkVolume(t *testing.T) {
	history := point.Catalog{Points: []point.Point{
		{ID: "old", Filled: []string{"db", "media"}}, {ID: "bulk", Filled: []string{"db", "media", "queue"}}, {ID: "new", Filled: []string{"db"}, Empty: []string{"queue"}},
	}}
	if got := fuller(history, history.Points[2]); len(got) != 1 || got[0].ID != "bulk" {
		t.Fatalf("got %+v", got)
	}
}

func TestAPushOutlivesAPruneOfTheVault(t *testing.T) {
	t.Parallel()
	d, v := cheap(t, t.TempDir()), newVault(t, "shop", "one")
	first := v.take(0, 20)
	v.take(15, 21)
	reader := must.Get(repo.Open(t.Context(), must.Get(must.Get(Parse(v.dir)).backend(t.Context())), vaultPassword, repo.Options{}))
	must.Get(reader.BlobSize(t.Context(), format.Hash(content(1)))) // its index is about to be out of date
	must.Do(v.Forget(t.Context(), first.ID))
	must.Get(v.Prune(t.Context(), repo.PruneOptions{Thorough: true}))
	must.Get(d.Push(t.Context(), reader, v.origin, nil))
	wantPoints(t, d, "shop", 1)
	wantSound(t, d)
}

func TestNoRepositoryIsMadeAmongOtherFiles(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	must.Do(os.Mkdir(dir+"/tmp", 0o700))
	must.Do(os.WriteFile(dir+"/tmp/mine", nil, 0o600))
	if _, err := newVault(t, "shop", "one").push(open(t.Context(), t, dir)); !errors.Is(err, fault.ErrInput) || len(must.Get(os.ReadDir(dir))) != 1 {
		t.Fatalf("the push gave %v", err)
	}
}

func TestAnInterruptedMakingIsFinished(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	cheap(t, dir)
	must.Do(os.Remove(dir + "/config"))
	for _, file := range must.Get(filepath.Glob(dir + "/keys/*")) {
		if _, err := format.OpenKeyFile(must.Get(os.ReadFile(file)), password); err != nil {
			must.Do(os.Remove(file))
		}
	}
	v := newVault(t, "shop", "one")
	v.take(0, 1)
	must.Get(v.push(open(t.Context(), t, dir)))
	restic(t, dir, "check")
}

func TestALongHistorySharesItsPacks(t *testing.T) {
	t.Parallel()
	const points = 20
	dir := t.TempDir()
	v, d := newVault(t, "shop", "one"), cheap(t, dir)
	for n := range points {
		v.take(n, n+2)
	}
	if sent := must.Get(v.push(d)); len(sent.Copied) != points {
		t.Fatalf("the push did %+v", sent)
	}
	if packs, indexes := must.Get(filepath.Glob(dir+"/data/*/*")), must.Get(filepath.Glob(dir+"/index/*")); len(packs) > 4 || len(indexes) > 2 {
		t.Errorf("%d packs and %d index files", len(packs), len(indexes))
	}
	wantSound(t, d)
	other := newVault(t, "shop", "two")
	for n, p := range must.Get(d.Pull(t.Context(), must.Get(d.Choose(t.Context(), "shop", nil, true)), other.Repo)).Copied {
		other.wantFiles(p, n, n+2)
	}
}
