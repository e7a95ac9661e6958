package store_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/holdfast/holdfast/store"
)

type Tier string

func (t Tier) Validate() error { return store.OneOf(t, "free", "paid") }

type Account struct {
	Tier    Tier
	Balance int64
}

var accounts = store.NewCodec[Account]("example.account", 1)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// scratch returns an empty store and the function that removes it.
func scratch() (*store.Dir, func()) {
	path, err := os.MkdirTemp("", "store-example")
	check(err)
	dir, err := store.Create(path)
	check(err)
	return dir, func() { check(errors.Join(dir.Close(), os.RemoveAll(path))) }
}

func Example() {
	ctx := context.Background()
	dir, remove := scratch()
	defer remove()

	account := store.NewRecord(dir, "account-1", accounts)
	opened := Account{Tier: "free"}
	check(account.Create(ctx, opened))
	check(account.Swap(ctx, opened, Account{Tier: "paid", Balance: 10}))

	err := account.Swap(ctx, opened, Account{Tier: "free", Balance: 99})
	fmt.Println("outdated swap conflicts:", errors.Is(err, store.ErrConflict))

	now, err := account.Load()
	check(err)
	err = account.Swap(ctx, now, Account{Tier: "gold"})
	fmt.Println("unknown tier is invalid:", errors.Is(err, store.ErrInvalid))
	fmt.Printf("%+v\n", now)
	// Output:
	// outdated swap conflicts: true
	// unknown tier is invalid: true
	// {Tier:paid Balance:10}
}

// A read, a change and a swap, repeated until no other writer comes between.
func ExampleRecord_Swap() {
	ctx := context.Background()
	dir, remove := scratch()
	defer remove()
	account := store.NewRecord(dir, "account-1", accounts)
	check(account.Create(ctx, Account{Tier: "paid"}))

	for {
		old, err := account.Load()
		check(err)
		next := old // a value with slices or maps needs a deep copy here
		next.Balance += 5
		if err := account.Swap(ctx, old, next); !errors.Is(err, store.ErrConflict) {
			check(err)
			break
		}
	}
	fmt.Println(account.Settle(ctx))
	// Output: {paid 5} <nil>
}

func ExampleUpgrade() {
	ctx := context.Background()
	dir, remove := scratch()
	defer remove()
	check(store.NewRecord(dir, "account-1", accounts).Create(ctx, Account{Tier: "paid", Balance: 3}))

	type AccountV2 struct {
		Tier  Tier
		Cents int64
	}
	accountsV2 := store.Upgrade(accounts, 2, func(old Account) (AccountV2, error) {
		return AccountV2{Tier: old.Tier, Cents: 100 * old.Balance}, nil
	})
	account := store.NewRecord(dir, "account-1", accountsV2)
	migrated, err := account.Load()
	check(err)
	fmt.Printf("%+v\n", migrated)

	check(account.Swap(ctx, migrated, migrated)) // now the file is version 2
	_, err = store.NewRecord(dir, "account-1", accounts).Load()
	fmt.Println("too new for the old program:", errors.Is(err, store.ErrNewerFormat))
	// Output:
	// {Tier:paid Cents:300}
	// too new for the old program: true
}

func ExamplePublication() {
	ctx := context.Background()
	dir, remove := scratch()
	defer remove()

	statement := store.NewPublication(dir, "statement-0001", accounts)
	check(statement.Publish(ctx, Account{Tier: "paid", Balance: 7}))
	check(statement.Publish(ctx, Account{Tier: "paid", Balance: 7}))
	err := statement.Publish(ctx, Account{Tier: "paid", Balance: 8})
	fmt.Println("another value conflicts:", errors.Is(err, store.ErrConflict))
	fmt.Println(dir.List("statement-"))
	// Output:
	// another value conflicts: true
	// [statement-0001] <nil>
}

// A worker takes over a job. The one before it can then change nothing.
func ExampleFences() {
	ctx := context.Background()
	dir, remove := scratch()
	defer remove()
	checkpoint := store.NewCheckpoint(dir, "job")

	first, err := dir.Fences().Next(ctx)
	check(err)
	check(checkpoint.Save(ctx, first, store.Progress{Step: 1, Handles: []store.Handle{"4f2a"}}))

	lock, err := dir.Lock(ctx, "job")
	check(err)
	second, err := dir.Fences().Next(ctx)
	check(err)
	check(dir.Settle(ctx))
	progress, savedBy, err := checkpoint.Load()
	check(err)
	fmt.Printf("fence %d resumes step %d of fence %d\n", second, progress.Step, savedBy)

	err = checkpoint.Save(ctx, first, store.Progress{Step: 2})
	fmt.Println("the first is stale:", errors.Is(err, store.ErrStaleFence))
	check(lock.Unlock())
	// Output:
	// fence 2 resumes step 1 of fence 1
	// the first is stale: true
}

func ExampleJournal() {
	ctx := context.Background()
	dir, remove := scratch()
	defer remove()
	fence, err := dir.Fences().Next(ctx)
	check(err)

	journal := store.NewJournal(dir, "settings")
	_, err = journal.Write(ctx, fence, 0, []byte("PASSWORD=example"))
	check(err)
	entry, err := journal.Load()
	check(err)
	fmt.Printf("%+v\n%s\n", entry, entry.Payload.Reveal())
	// Output:
	// {Revision:1 Fence:1 Payload:[redacted]}
	// PASSWORD=example
}
