package ledger

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/store"
)

var damages = map[string]func(path string, text []byte) error{
	"torn":    func(path string, text []byte) error { return os.WriteFile(path, text[:len(text)/2], 0o600) },
	"emptied": func(path string, _ []byte) error { return os.Truncate(path, 0) },
	"flipped": func(path string, text []byte) error { text[len(text)/2] ^= 1; return os.WriteFile(path, text, 0o600) },
	"exposed": func(path string, _ []byte) error { return os.Chmod(path, 0o666) },
	"lost":    func(path string, _ []byte) error { return os.Remove(path) },
}

// wantDamage asserts that the book is refused, and that a new one can take its place.
func wantDamage(t *testing.T, v Vault) {
	t.Helper()
	book := read(t, v)
	if book == nil || book.Damage == "" {
		t.Fatalf("the damage went unseen: %+v", book)
	}
	equal(t, *book, Book{Project: "shop", Damage: book.Damage})
	before := recordsIn(t, v.ledger("shop"))
	ok(t, v.SetAside("shop"))
	aside, _ := filepath.Glob(v.path("aside", "shop-*"))
	equal(t, recordsIn(t, aside[0]), before)
	_, err := v.Begin(t.Context(), "shop")
	ok(t, err)
}

func TestDamageToAnyFileIsNamed(t *testing.T) {
	for name, text := range recordsIn(t, storedVault(t).ledger("shop")) {
		for how, damage := range damages {
			// The witness is read only if the allocator is gone. An absent checkpoint is a
			// state like any other, and a volume with no enrollment is refused by the deploy.
			if name == "@fenced.rec" || how == "lost" && (name == "checkpoint.rec" || strings.HasPrefix(name, recordPrefix)) {
				continue
			}
			t.Run(name+" "+how, func(t *testing.T) {
				v := storedVault(t)
				ok(t, damage(filepath.Join(v.ledger("shop"), name), []byte(text)))
				wantDamage(t, v)
			})
		}
	}
}

func TestDamagedBookDoesNotHideAnother(t *testing.T) {
	v := storedVault(t)
	place(t, v.ledger("blog"), map[string]string{"owner.rec": "garbage"})
	view, err := v.Read("shop")
	ok(t, err)
	if equal(t, *view.Book("shop"), sample(t)); view.Book("blog").Damage == "" {
		t.Fatal("the damage went unseen")
	}
}

func TestPlanThatBreaksTheCompilersRulesDoesNotLoad(t *testing.T) {
	// This is encoded as a plan is, and has none of its rules.
	type unchecked plan.Plan
	for want, change := range map[string]func(*plan.Plan){
		"empty or repeated":            func(p *plan.Plan) { p.Services[0].Name = "db" },
		"two mounts":                   func(p *plan.Plan) { p.Services[0].Mounts[2].Target = "/media" },
		"a scale of":                   func(p *plan.Plan) { p.Services[0].Scale = plan.MaxContainers + 1 },
		"not in the plan":              func(p *plan.Plan) { p.Services[0].DependsOn[0].Service = "queue" },
		"no health check":              func(p *plan.Plan) { p.Services[1].Unchecked, p.Services[1].Idle = true, false },
		"not among the plan's volumes": func(p *plan.Plan) { p.Volumes = p.Volumes[1:] },
		"cannot have the origin":       func(p *plan.Plan) { p.Volumes[1].Origin = plan.Anonymous },
	} {
		t.Run(want, func(t *testing.T) {
			v, broken := storedVault(t), shop("1")
			change(&broken)
			ok(t, os.Remove(filepath.Join(v.ledger("shop"), "plan-1.rec")))
			ok(t, within(store.Open, v.ledger("shop"), func(dir *store.Dir) error {
				return store.NewPublication(dir, "plan-1", store.NewCodec[unchecked]("holdfast.plan", 1)).Publish(t.Context(), unchecked(broken))
			}))
			if damage := read(t, v).Damage; !strings.Contains(damage, want) {
				t.Fatalf("got the damage %q", damage)
			}
			if _, err := v.Publish(t.Context(), Lease{"shop", 2}, broken, nil); err == nil {
				t.Fatal("it was published")
			}
		})
	}
}

func TestLaterFormatIsNotDamage(t *testing.T) {
	v := storedVault(t)
	ok(t, os.Remove(filepath.Join(v.ledger("shop"), "owner.rec")))
	ok(t, within(store.Open, v.ledger("shop"), func(dir *store.Dir) error {
		return store.NewRecord(dir, ownerName, store.NewCodec[Owner]("holdfast.owner", 2)).Create(t.Context(), sample(t).Owner)
	}))
	if _, err := v.Read("shop"); !errors.Is(err, store.ErrNewerFormat) {
		t.Fatalf("got %v", err)
	}
}

func TestOldLeaseChangesNothing(t *testing.T) {
	v, ctx, book := Vault(t.TempDir()), t.Context(), sample(t)
	old := writeSample(t, v)
	_, err := v.Begin(ctx, "shop")
	ok(t, err)
	before := recordsIn(t, string(v))
	_, publishing := v.Publish(ctx, old, shop("3"), nil)
	_, joining := v.Join(old)
	for name, err := range map[string]error{
		"Check": v.Check(old), "Join": joining, "Publish": publishing, "Rename": v.Rename(old, "store"),
		"SwapOwner":      v.SwapOwner(ctx, old, &book.Owner, nil),
		"SwapRecord":     v.SwapRecord(ctx, old, &book.Records[0], nil),
		"SaveCheckpoint": v.SaveCheckpoint(ctx, old, &Checkpoint{Step: Preparing}),
		"clearing it":    v.SaveCheckpoint(ctx, old, nil),
	} {
		if !errors.Is(err, store.ErrStaleFence) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	equal(t, recordsIn(t, string(v)), before)
}

func TestPublishKeepsThreeGenerations(t *testing.T) {
	v, ctx, owner := Vault(t.TempDir()), t.Context(), sample(t).Owner
	lease := writeSample(t, v)
	ok(t, v.SaveCheckpoint(ctx, lease, nil))
	for range 3 {
		next := owner
		var err error
		next.Generation, err = v.Publish(ctx, lease, shop("3"), []byte("rendered"))
		ok(t, errors.Join(err, v.SwapOwner(ctx, lease, &owner, &next)))
		owner = next
	}
	equal(t, read(t, v).Plan, new(shop("3")))
	for generation, kept := range []bool{false, false, true, true, true} {
		_, err := v.Rendered("shop", uint64(generation))
		equal(t, err == nil, kept)
	}
	// The next deploy could not clear it away.
	ok(t, os.Truncate(filepath.Join(v.ledger("shop"), "journal-2.rec"), 9))
	wantDamage(t, v)
}

func TestLockNamesItsHolderAndWaitsForABoundedTime(t *testing.T) {
	v, ctx, second := storedVault(t), t.Context(), Holder{Command: "down"}
	lock, _, err := v.Lock(ctx, "shop", holder, 0)
	ok(t, err)
	none, named, err := v.Lock(ctx, "shop", second, 20*time.Millisecond)
	ok(t, err)
	equal(t, none, nil)
	equal(t, named, holder)
	ok(t, lock.Unlock())
	lock, named, err = v.Lock(ctx, "shop", second, time.Minute)
	ok(t, err)
	equal(t, named, second)
	ok(t, lock.Unlock())
}
