// Package store keeps small state exactly, in plain files, across crashes, power
// losses and concurrent processes. It runs on Linux and macOS, on a local file
// system.
//
// # Start
//
// Declare a [Codec] for each type, open a [Dir], and name a record in it:
//
//	var accounts = store.NewCodec[Account]("example.account", 1)
//
//	dir, err := store.Create(path)
//	account := store.NewRecord(dir, "account-1", accounts)
//	err = account.Create(ctx, Account{Tier: "free"})
//
// There are four kinds of record, each one file:
//
//   - [Record] changes by compare-and-swap.
//   - [Publication] is written once.
//   - [Checkpoint] holds a job's progress as digests and handles.
//   - [Journal] holds bytes that may be secret. It is not encrypted.
//
// A type's Validate method runs on every write and every load. To change a type,
// keep the old one and derive a new codec with [Upgrade].
//
// # Outcomes
//
// A write has three outcomes. With nil, it is durable and was read back. With
// [ErrUncertain], the record holds the old value or the new one, and what is
// visible may not be durable. With any other error, it changed nothing.
//
// Loading the new value does not settle an uncertain write, or that of a process
// that was killed: a power loss could still take it away. Call [Record.Settle]
// or [Dir.Settle] first.
//
// Nothing is repaired or guessed. A damaged record is [ErrCorrupt], never
// [ErrMissing] or an older value, and no write replaces it.
//
// # Concurrency
//
// The operations on one record are linearizable across goroutines and processes.
// There are no transactions over several records. Loads take no lock, create
// nothing and work on a read-only mount.
//
// For a job of many steps, take a [Lock] to keep others out, and then a [Fence]
// from [Fences.Next]. A worker that was thought dead and wakes later holds an
// older fence, and none of its fenced writes can land.
//
// # Files
//
// The folder must be the user's own, no symbolic link, and not writable by group
// or others. Its files must be regular, the user's, of mode 0600 and with one
// link. Anything else is [ErrUnsafePath]. Files of format 1 stay readable in
// every later release; docs/store.md in the repository specifies them.
package store
