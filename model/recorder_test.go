package model

import (
	"errors"
	"iter"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/model/sim"
	"github.com/holdfast/holdfast/store"
)

// world is the actor of an event that is no client's.
const world = 2

// fate is what becomes of a client's next call.
type fate int

const (
	lands fate = iota
	fails
	losesReply
	missesSync
)

var errBroken = errors.New("the connection broke")

// recorder runs two clients on one host, a call at a time, and notes each event
// with the state that it left. It knows nothing of which orders are allowed.
type recorder struct {
	t    *testing.T
	host *sim.Host
	// wrap, if set, stands between the machine and its transport.
	wrap    func(enroll.Transport) enroll.Transport
	clients [2]*running
	fate    fate
	// The model has small numbers for nonces and sites.
	nonces map[string]int
	sites  map[enroll.Site]int
	trace  trace
}

// running is a command, suspended before its next call.
type running struct {
	number int
	resume func() (struct{}, bool)
	kill   func()
}

func newRecorder(t *testing.T) *recorder {
	host := sim.NewHost()
	return &recorder{t: t, host: host, nonces: map[string]int{"": 0}, sites: map[enroll.Site]int{{}: 0, host.Site: 1}}
}

func (r *recorder) note(actor int, event, detail string) {
	// A nonce is numbered as the command that first shows it.
	nonce := func(text string) int {
		if _, known := r.nonces[text]; !known {
			r.nonces[text] = r.clients[actor].number
		}
		return r.nonces[text]
	}
	record := r.host.Records[data.Source]
	l := line{Actor: actor, Event: "E_" + strings.ToUpper(event), Detail: detail, State: state{
		Fence: int(r.host.Fence), Site: r.sites[r.host.Site],
		Record: record.State, Nonce: nonce(record.Nonce), Label: nonce(record.Label),
		Root: record.Identity.Inode, RecordSite: r.sites[record.Site], Disk: r.host.Disk[data.Source].State,
	}}
	if v := r.host.Volumes[data.Source]; v != nil {
		l.State.VolumeRoot, l.State.VolumeLabel, l.State.Unreachable = v.Root, nonce(v.Label), v.Unreachable
	}
	r.trace = append(r.trace, l)
}

func (r *recorder) begin(actor int, c command) {
	client := r.host.Begin()
	machine := client.Machine()
	if r.wrap != nil {
		machine.Transport = r.wrap(client)
	}
	run := &running{number: int(r.host.Fence)}
	run.resume, run.kill = iter.Pull(func(yield func(struct{}) bool) {
		alive := true
		client.Around = func(call sim.Call, do func() error) error {
			if alive = alive && yield(struct{}{}); !alive {
				return errBroken
			}
			return r.call(actor, call, do)
		}
		if err := c.run(r.t.Context(), r.host, client, machine); alive {
			r.end(actor, c, err)
		}
	})
	r.clients[actor] = run
	r.note(actor, "begin", string(c))
	run.resume()
}

func (r *recorder) call(actor int, call sim.Call, do func() error) error {
	if r.fate != fails {
		r.host.SyncFails = r.fate == missesSync
		err := do()
		if errors.Is(err, store.ErrConflict) {
			r.t.Errorf("a client with the current fence lost track of its record:\n%s", r.trace)
		}
		detail := "0"
		if call == sim.Mark && err == nil {
			detail = "1"
		} else if call == sim.MarkNothing {
			call = sim.Mark
		}
		if r.note(actor, string(call), detail); err != nil || r.fate != losesReply {
			return err
		}
	}
	r.note(actor, "fail", "0")
	return errBroken
}

func (r *recorder) end(actor int, c command, err error) {
	if err != nil {
		r.note(actor, "give_up", "0")
	} else if r.note(actor, "succeed", "0"); c == up {
		r.note(actor, "crash", "0") // the rest of an up is not the machine's
	}
}

func (r *recorder) step(actor int, f fate) {
	r.fate = f
	if _, more := r.clients[actor].resume(); !more {
		r.clients[actor] = nil
	}
}

func (r *recorder) crash(actor int) {
	if run := r.clients[actor]; run != nil {
		run.kill()
		r.note(actor, "crash", "0")
		r.clients[actor] = nil
	}
}

func (r *recorder) interfere(dice *rand.Rand) {
	h, event := r.host, "outside"
	v := h.Volumes[data.Source]
	switch act := dice.IntN(10); {
	case act == 0:
		h.Site.Engine += "+"
	case act == 1:
		h.Site.Vault += "+"
	case act == 2:
		h.Sync()
		event = "power"
	case act < 5 || v == nil:
		h.Put(data.Source, "")
	case act == 5:
		h.Put(data.Source, v.Label)
	case act < 8:
		v.Unreachable = !v.Unreachable
	default:
		delete(h.Volumes, data.Source)
	}
	if _, known := r.sites[h.Site]; !known {
		r.sites[h.Site] = len(r.sites)
	}
	r.note(world, event, "0")
}

// wander records a random run. A client mostly keeps its turn, so that commands
// get far, except where a mishap matters most.
func (r *recorder) wander(seed uint64) trace {
	dice := rand.New(rand.NewPCG(seed, 0))
	r.host.Unmarkable = seed%4 == 0
	actor := 0
	for range 100 {
		unsynced := r.host.Records[data.Source].State != r.host.Disk[data.Source].State
		checked := len(r.trace) > 0 && r.trace[len(r.trace)-1].Event == "E_CHECK"
		switch roll := dice.IntN(100); {
		case roll < 6 || checked && roll > 75:
			actor = 1 - actor
		case unsynced && roll > 60:
			r.host.LosePower()
			r.note(world, "power", "0")
		case roll < 12:
			r.interfere(dice)
		case r.clients[actor] == nil:
			r.begin(actor, []command{up, up, down, down, adopt}[dice.IntN(5)])
		case roll < 15:
			r.crash(actor)
		case roll < 26:
			r.step(actor, []fate{fails, losesReply, missesSync, missesSync}[dice.IntN(4)])
		default:
			r.step(actor, lands)
		}
	}
	r.crash(0)
	r.crash(1)
	return r.trace
}

// calmly records commands that run one after another, with no mishap.
func (r *recorder) calmly(commands ...command) trace {
	for _, c := range commands {
		for r.begin(0, c); r.clients[0] != nil; {
			r.step(0, lands)
		}
	}
	return r.trace
}
