package swarm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/layout"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/store"
)

// A stack's entry is kept in the labels of a Swarm config. Unlike its data they can be changed,
// and only by a call that names the version that it replaces.
const (
	labelEntry, labelDigest, labelFormat = "holdfast.record", "holdfast.digest", "holdfast.format"

	entryFormat = "1"
	// A holder writes at each beat, and loses the lock after that much silence.
	beat, patience = 4 * time.Second, 15 * time.Second
)

type entry struct {
	// Fence grows each time that the lock is taken. Nonce tells holders apart, should the entry be deleted and made anew.
	Fence uint64
	Nonce string
	// Holder is nil while the lock is free.
	Holder *ledger.Holder
	// Record is nil until a command has got past its refusals.
	Record *layout.Record
}

var entryCodec = store.NewCodec[entry]("holdfast.stack", 1)

// stored is an entry as it was read. id is empty if there is none.
type stored struct {
	entry
	id   string
	meta swarm.Meta
}

func configName(stack string) string {
	const longest = 64
	if name := "holdfast-stack-" + stack; len(name) <= longest && !strings.HasSuffix(name, "-") && !strings.HasSuffix(name, "_") {
		return name
	}
	return "holdfast-stack-" + plan.Digest(stack)[:32]
}

func decode(config swarm.Config) (stored, error) {
	s, labels := stored{id: config.ID, meta: config.Meta}, config.Spec.Labels
	if labels[labelFormat] != entryFormat && labels[labelFormat] != "" {
		return s, fmt.Errorf("config %s has format %s, and this Holdfast knows %s; use a newer one", config.Spec.Name, labels[labelFormat], entryFormat)
	}
	err := json.Unmarshal([]byte(labels[labelEntry]), &s.entry)
	digest, invalid := entryCodec.Digest(s.entry)
	if err = errors.Join(err, invalid); err == nil && digest.String() != labels[labelDigest] {
		err = errors.New("a record that does not match its digest")
	}
	if err != nil {
		return s, fault.Refuse(fault.Refusal{
			Code: fault.Damaged, Subject: config.Spec.Name, Cause: fmt.Sprintf("the swarm's record of stack %s is damaged", labels[engine.LabelStackRecord]),
			Expected: "a record that passes its checks", Found: err.Error(),
			WaysOut: []fault.WayOut{{When: "To have the next deploy find the data on the nodes again (none is touched)", Command: fault.Shell("docker", "config", "rm", config.Spec.Name)}},
		})
	}
	return s, nil
}

func (c *Cluster) read(ctx context.Context) (stored, error) {
	found, err := c.api.ConfigList(ctx, client.ConfigListOptions{Filters: client.Filters{}.Add("label", engine.LabelStackRecord+"="+c.stack)})
	if err != nil {
		return stored{}, fmt.Errorf("read the swarm's record of the stack: %w", err)
	} else if len(found.Items) == 0 {
		return stored{}, nil
	}
	return decode(found.Items[0])
}

// swap replaces an entry, if it is still at the version that was read. Otherwise its error is store.ErrConflict.
func (c *Cluster) swap(ctx context.Context, old stored, next entry) error {
	digest, err := entryCodec.Digest(next)
	if err != nil {
		return err
	}
	text, err := json.Marshal(next)
	if err != nil {
		return err
	}
	spec := swarm.ConfigSpec{Data: []byte("Holdfast keeps in this config's labels which node has each of the stack's volumes.\n")}
	spec.Name, spec.Labels = configName(c.stack), map[string]string{engine.LabelStackRecord: c.stack, labelFormat: entryFormat, labelEntry: string(text), labelDigest: digest.String()}
	if old.id == "" {
		_, err = c.api.ConfigCreate(ctx, client.ConfigCreateOptions{Spec: spec})
	} else {
		_, err = c.api.ConfigUpdate(ctx, old.id, client.ConfigUpdateOptions{Version: old.meta.Version, Spec: spec})
	}
	if outOfSequence(err) || errdefs.IsConflict(err) || errdefs.IsNotFound(err) {
		return fault.As(store.ErrConflict, err)
	}
	return err
}

// outOfSequence reports whether an update named a version that is no longer current. The engine gives that no status of its own.
func outOfSequence(err error) bool {
	return err != nil && strings.Contains(err.Error(), "update out of sequence")
}

// Record reads the stack's record without a lock. It is nil if the stack is not managed. busy is set if the lock is held, or its holder died.
func (c *Cluster) Record(ctx context.Context) (record *layout.Record, busy bool, err error) {
	s, err := c.read(ctx)
	return s.Record, s.Holder != nil, err
}

// Others returns the records of the swarm's other stacks, by name. One that cannot be read is left out.
func (c *Cluster) Others(ctx context.Context) (map[string]*layout.Record, error) {
	found, err := c.api.ConfigList(ctx, client.ConfigListOptions{Filters: client.Filters{}.Add("label", engine.LabelStackRecord)})
	records := map[string]*layout.Record{}
	for _, config := range found.Items {
		if s, unreadable := decode(config); unreadable == nil && s.Record != nil && config.Spec.Labels[engine.LabelStackRecord] != c.stack {
			records[config.Spec.Labels[engine.LabelStackRecord]] = s.Record
		}
	}
	return records, err
}

// Lease is the lock on a stack, with its fence. From Lock on, each change to a service checks it first.
type Lease struct {
	// Inherited is set if the last holder died.
	Inherited bool

	cluster *Cluster
	fence   uint64
	nonce   string
	// mu keeps this client's own writes from conflicting.
	mu   sync.Mutex
	stop context.CancelFunc
}

// Lock takes the stack's lock. If another client keeps it for longer than wait, the lease is nil and that client is returned.
func (c *Cluster) Lock(ctx context.Context, me ledger.Holder, wait time.Duration, waiting func(ledger.Holder)) (*Lease, ledger.Holder, error) {
	var seen swarm.Version
	var silence time.Time
	for deadline := time.Now().Add(wait); ; time.Sleep(200 * time.Millisecond) {
		s, err := c.read(ctx)
		if err != nil {
			return nil, me, err
		}
		if s.Holder != nil && s.meta.Version != seen {
			info, err := c.manager.Info(ctx)
			if err != nil {
				return nil, me, err
			}
			// A wrong clock can only make the wait longer, or cut a holder off, which the fence makes safe.
			if silence = time.Now().Add(-max(0, info.Now.Sub(s.meta.UpdatedAt))); seen == (swarm.Version{}) && time.Since(silence) < patience && wait > 0 {
				waiting(*s.Holder)
			}
			seen = s.meta.Version
		}
		if s.Holder != nil && time.Since(silence) < patience {
			if time.Now().After(deadline) {
				return nil, *s.Holder, nil
			}
			continue
		}
		l := &Lease{Inherited: s.Holder != nil, cluster: c, fence: s.Fence + 1, nonce: enroll.NewNonce()}
		me.Since = time.Now().UTC()
		if err := c.swap(ctx, s, entry{Fence: l.fence, Nonce: l.nonce, Holder: &me, Record: s.Record}); errors.Is(err, store.ErrConflict) {
			continue
		} else if err != nil {
			return nil, me, fmt.Errorf("lock the stack: %w", err)
		}
		c.lease = l
		l.keep(context.WithoutCancel(ctx))
		return l, me, nil
	}
}

func (l *Lease) keep(ctx context.Context) {
	ctx, l.stop = context.WithCancel(ctx)
	go func() {
		for time.Sleep(beat); ctx.Err() == nil; time.Sleep(beat) {
			_ = l.change(ctx, func(*entry) {}) // the next check says if the lock is lost
		}
	}()
}

// current reads the entry, and fails with store.ErrStaleFence if it is no longer this lease's.
func (l *Lease) current(ctx context.Context) (stored, error) {
	s, err := l.cluster.read(ctx)
	if err == nil && (s.Fence != l.fence || s.Nonce != l.nonce || s.Holder == nil) {
		err = fmt.Errorf("another client has taken over the stack: %w", store.ErrStaleFence)
	}
	return s, err
}

// Check fails unless the lease still holds.
func (l *Lease) Check(ctx context.Context) error {
	_, err := l.current(ctx)
	return err
}

func (l *Lease) change(ctx context.Context, edit func(*entry)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		s, err := l.current(ctx)
		if err != nil {
			return err
		}
		next := s.entry
		edit(&next)
		if err := l.cluster.swap(ctx, s, next); !errors.Is(err, store.ErrConflict) {
			return fault.As(store.ErrUncertain, err)
		}
	}
}

// Write replaces the record. Nil leaves the stack unmanaged.
func (l *Lease) Write(ctx context.Context, record *layout.Record) error {
	return l.change(ctx, func(e *entry) { e.Record = record })
}

// Release frees the lock. An entry with no record is deleted.
func (l *Lease) Release(ctx context.Context) error {
	l.stop()
	s, err := l.current(ctx)
	if err != nil {
		return err
	} else if s.Record != nil {
		return l.change(ctx, func(e *entry) { e.Holder = nil })
	}
	_, err = l.cluster.api.ConfigRemove(ctx, s.id, client.ConfigRemoveOptions{})
	return err
}

// Abandon stops the beat and keeps the lock, so that the next client knows to settle what this one left.
func (l *Lease) Abandon() { l.stop() }
