package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/session"
)

// errCalledOff ends a part's work because something else has failed.
var errCalledOff = errors.New("another part of the stack has failed")

type action func(context.Context) error

// job is one of package deploy's commands, for several parts at once.
type job struct {
	spots []*spot
	do    func(ctx context.Context, o session.Options, s *spot) (*receipt.Receipt, error)
	// actions run once each, when all parts have reached the phase or ended well.
	actions map[session.Phase]action
	// from is the first phase at which parts wait for each other.
	from session.Phase
	// silent keeps the parts' receipts out of the command's.
	silent bool
}

// alone is a job's from, if its parts need not wait for each other.
const alone = session.Started + 1

// crew is a job at work. It is a barrier that a member passes once all others are at least as far.
type crew struct {
	*command
	job
	members []*member

	// turn guards the rest, and the members.
	turn    sync.Mutex
	changed *sync.Cond
	// failed is set once a member or an action has failed. failure is the action's error.
	failed  bool
	failure error
	// done is the last phase whose action has run, and acting is set while one does.
	done   session.Phase
	acting bool
	set    point.Set
	// holders has the member that freezes each container, and answers those to questions without items.
	holders map[string]*member
	answers map[string]answer
	asking  bool
}

type member struct {
	*crew
	spot  *spot
	phase session.Phase
	// waiting is set at a barrier or a question, and ended once its command has returned.
	waiting, ended, capturing bool
	question                  *question
	meters                    map[string]meter
	out                       *receipt.Receipt
	err                       error
	// calledOff is set if it failed only because something else had.
	calledOff bool
}

// together runs a job, and folds the parts' receipts and errors into the command's.
func (c *command) together(ctx context.Context, j job) error {
	w := &crew{command: c, job: j, set: point.Set{ID: enroll.NewNonce()}, holders: map[string]*member{}, answers: map[string]answer{}}
	w.changed = sync.NewCond(&w.turn)
	for _, s := range j.spots {
		w.members = append(w.members, &member{crew: w, spot: s, meters: map[string]meter{}})
	}
	var group sync.WaitGroup
	for _, m := range w.members {
		o := c.optionsFor(m.spot, m)
		o.Report = reporter{c.Report, m}
		group.Go(func() { m.work(ctx, o) })
	}
	group.Wait()
	w.turn.Lock()
	w.act(ctx, session.Started)
	w.turn.Unlock()
	return w.gather()
}

func (m *member) work(ctx context.Context, o session.Options) {
	watched, stop := m.watch(ctx)
	out, err := m.do(watched, o, m.spot)
	if lost := context.Cause(watched); err != nil && !uncertain(err) && lost != nil && ctx.Err() == nil {
		err = errors.New(lost.Error()) // a ping that failed leaves nothing uncertain
	}
	stop()
	m.turn.Lock()
	defer m.turn.Unlock()
	m.out, m.err, m.ended = out, err, true
	m.failed = m.failed || err != nil && m.from != alone
	m.changed.Broadcast()
}

// watch calls the job off when a node stops answering. The other parts may be frozen or stopped,
// and a link that has gone silent would keep them so for as long as TCP waits.
func (m *member) watch(ctx context.Context) (watched context.Context, stop func()) {
	return m.spot.engine.Watch(ctx, func() {
		m.turn.Lock()
		defer m.turn.Unlock()
		m.failed = m.failed || m.from != alone
		m.changed.Broadcast()
	})
}

// Meet is the barrier.
func (m *member) Meet(ctx context.Context, phase session.Phase, s session.Standing) error {
	m.Leave(s)
	if phase < m.from {
		return nil
	}
	m.turn.Lock()
	defer m.turn.Unlock()
	m.phase, m.capturing, m.waiting = max(m.phase, phase), m.capturing || s.Capturing, true
	m.changed.Broadcast()
	for !m.failed && slices.ContainsFunc(m.members, func(other *member) bool { return !other.ended && other.phase < phase }) {
		m.changed.Wait()
	}
	m.act(ctx, phase)
	switch m.waiting = false; {
	case m.done >= phase:
		return nil
	case errors.Is(m.failure, context.Canceled):
		m.calledOff = true
		return context.Canceled
	}
	m.calledOff = true
	return errCalledOff
}

// act runs the actions up to a phase that have not run yet. The crew is locked.
func (w *crew) act(ctx context.Context, phase session.Phase) {
	for w.done < phase {
		if w.acting {
			w.changed.Wait()
			continue
		} else if w.failed {
			return
		}
		var err error
		if do := w.actions[w.done+1]; do != nil {
			w.acting = true
			w.turn.Unlock()
			err = do(ctx)
			w.turn.Lock()
			w.acting = false
		}
		if w.failure, w.failed = err, w.failed || err != nil; err == nil {
			w.done++
		}
		w.changed.Broadcast()
	}
}

// Fence checks the stack's lease, if the command has taken one.
func (m *member) Fence(ctx context.Context) error {
	if m.lease == nil {
		return nil
	}
	return m.lease.Check(ctx)
}

// Leave notes how the part stands.
func (m *member) Leave(s session.Standing) { m.stands(m.spot, s) }

func (c *command) stands(s *spot, standing session.Standing) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if standing != (session.Standing{}) {
		c.standings[s.place()] = standing
	}
}

func (c *command) standing(s *spot) session.Standing {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.standings[s.place()]
}

// Set counts the parts that are taking a restore point. A guest's holds no data.
func (m *member) Set() point.Set {
	if m.from > session.Copied {
		return point.Set{}
	}
	m.turn.Lock()
	defer m.turn.Unlock()
	set := m.set
	for _, other := range m.members {
		if other.capturing && !other.spot.guest() {
			set.Parts++
		}
	}
	return set
}

// Freezes gives each container to the first part that asks, since a process can have only one tracer.
func (m *member) Freezes(container string) bool {
	m.turn.Lock()
	defer m.turn.Unlock()
	m.holders[container] = cmp.Or(m.holders[container], m)
	return m.holders[container] == m
}

// Home returns the records of the node that looks after the part's storage.
func (m *member) Home() []enroll.Record {
	return m.standing(m.spotAt(m.spot.part, m.spot.part.Homes[0])).Book.Live()
}

// bystander is a member's other side in a move. It waits for nobody.
type bystander struct {
	*member
	at *spot
}

func (b bystander) Meet(context.Context, session.Phase, session.Standing) error { return nil }
func (b bystander) Leave(s session.Standing)                                    { b.stands(b.at, s) }

// optionsFor aims a command at a spot. The swarm remembers each part's vault, so the client need not.
func (c *command) optionsFor(s *spot, crew session.Crew) session.Options {
	o := c.Options
	o.Address, o.StateDir, o.Files = "", "", engine.Files{}
	node := s.engine.Through(c.viewOf(s))
	o.Part = &session.Part{Name: s.part.Name, Engine: node, Image: c.agentOn(s.engine), Runtime: tasks{c, s, node}, Crew: crew, Vault: s.Vault, Guest: s.guest()}
	return o
}

// gather returns the job's error, and notes in the record what the parts have left.
func (w *crew) gather() error {
	var failures []error
	for _, m := range w.members {
		standing := w.standing(m.spot)
		if h := m.spot.home(); h != nil && w.lease != nil {
			if h.Name = m.spot.Name; standing.Book != nil && h.Vault == "" {
				h.Vault = standing.Vault
			}
			h.Unsettled = uncertain(m.err) || standing.Book.Unsettled() && m.err != nil
		}
		if m.out != nil && !w.silent {
			w.absorb(m.spot, m.out)
		}
		if m.err != nil && (!m.calledOff || uncertain(m.err)) {
			failures = append(failures, w.onNode(m.spot, m.err))
		}
	}
	if w.failure != nil {
		failures = append([]error{w.failure}, failures...)
	} else if w.failed && len(failures) == 0 {
		return fmt.Errorf("a node stopped answering: %w", errCalledOff)
	}
	return combine(failures)
}
