package host

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/wire"
)

// Access is what a worker may do to a source.
type Access int

// The levels of access. Each includes those before it.
const (
	Read Access = iota + 1
	Write
	// Make is Write, and creates a bind's folder if it is missing.
	Make
)

// Need is what a worker must have mounted.
type Need struct {
	Vault Access
	// Gate is the project whose guard volume is wanted, with the vault's access.
	Gate    string
	Sources map[plan.Source]Access
}

// Sources returns the same access to several sources.
func Sources(access Access, sources ...plan.Source) map[plan.Source]Access {
	all := map[plan.Source]Access{}
	for _, source := range sources {
		all[source] = access
	}
	return all
}

// Worker is a running agent.
type Worker struct {
	*wire.Client
	pipe *engine.Pipe
	has  Need
	// roots and devices are as in agent.Greeting.
	roots, devices map[string]string
	// Failed holds the sources that were needed and could not be mounted.
	Failed map[plan.Source]facts.Survey
	// Pinned keeps it from being dismissed before the command ends.
	Pinned bool
}

// Container is the id of the worker's container.
func (w *Worker) Container() string { return w.pipe.Container }

// Has reports whether the worker has a source mounted.
func (w *Worker) Has(source plan.Source) bool { return w.has.Sources[source] != 0 }

// seesInPlace reports whether a volume's mount is the engine's own folder for it.
func (w *Worker) seesInPlace(source plan.Source) bool {
	return strings.HasSuffix(w.roots[agent.Path(source)], "/"+source.Name+"/_data")
}

// seesOwnDisk reports whether a bind's path in its file system lacks the start
// of its path on the host, as it does below a mount point.
func (w *Worker) seesOwnDisk(source plan.Source) bool {
	root := w.roots[agent.Path(source)]
	return source.Kind == plan.KindBind && root != "" && root != source.Name && (root == "/" || strings.HasSuffix(source.Name, root))
}

// Alive reports whether the agent has not been seen to end.
func (w *Worker) Alive() bool {
	select {
	case <-w.Lost():
		return false
	default:
		return true
	}
}

func (w *Worker) meets(need Need) bool {
	for source, access := range need.Sources {
		if w.has.Sources[source] < min(access, Write) {
			return false
		}
	}
	return w.Alive() && w.has.Vault >= need.Vault && (need.Gate == "" || need.Gate == w.has.Gate)
}

// Worker returns a worker that meets the need, starting one if none does. A
// source that cannot be mounted is in its Failed.
func (h *Host) Worker(ctx context.Context, need Need) (*Worker, error) {
	if w := h.running(need); w != nil {
		return w, nil
	}
	return h.Start(ctx, need)
}

// Require is Worker, for work that cannot do without any of its sources.
func (h *Host) Require(ctx context.Context, need Need) (*Worker, error) {
	w, err := h.Worker(ctx, need)
	for source := range need.Sources {
		if err == nil && !w.Has(source) {
			err = fmt.Errorf("%s is %s %s", source, w.Failed[source].Presence, w.Failed[source].Problem)
		}
	}
	return w, err
}

func (h *Host) running(need Need) *Worker {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, w := range slices.Backward(h.workers) {
		if w.meets(need) {
			return w
		}
	}
	return nil
}

// Start starts a new worker, whose mounts are therefore fresh.
func (h *Host) Start(ctx context.Context, need Need) (*Worker, error) {
	need.Sources = maps.Clone(need.Sources)
	failed := map[plan.Source]facts.Survey{}
	for probed := false; ; {
		w, err := h.run(ctx, need)
		var missing *engine.MissingError
		switch {
		case err == nil:
			w.Failed = failed
			return w, nil
		case errors.As(err, &missing) && need.Sources[missing.Source] != 0:
			failed[missing.Source] = facts.Survey{Presence: facts.Absent}
			delete(need.Sources, missing.Source)
		case missing != nil:
			return nil, err // the vault or the gate, so no source is to blame
		case probed || len(need.Sources) == 0 || engine.Disconnected(err) || ctx.Err() != nil:
			return nil, err
		default:
			// The engine does not say which mount failed in a form to rely on.
			if err := h.probe(ctx, need.Sources, failed); err != nil {
				return nil, err
			}
			probed = true
		}
	}
}

// probe tries each source alone, and moves those that do not mount to failed.
func (h *Host) probe(ctx context.Context, sources map[plan.Source]Access, failed map[plan.Source]facts.Survey) error {
	try := func(need Need) error {
		w, err := h.run(ctx, need)
		if err != nil {
			return err
		}
		return h.Dismiss(func(other *Worker) bool { return other == w })
	}
	if err := try(Need{}); err != nil {
		return err // no source is to blame
	}
	for source, access := range sources {
		var missing *engine.MissingError
		if err := try(Need{Sources: Sources(access, source)}); engine.Disconnected(err) {
			return err
		} else if err != nil && !errors.As(err, &missing) {
			// A mount error quotes the options, which can hold a password.
			problem, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "Error response from daemon: "), ", data: ")
			if i := strings.LastIndex(err.Error(), ": "); !strings.HasSuffix(problem, err.Error()[i+1:]) {
				problem += err.Error()[i:]
			}
			failed[source] = facts.Survey{Presence: facts.Unreachable, Problem: problem}
			delete(sources, source)
		}
	}
	return nil
}

func (h *Host) run(ctx context.Context, need Need) (*Worker, error) {
	helper := engine.Helper{Command: []string{agent.Program, "serve"}, Capabilities: []string{"DAC_OVERRIDE", "FOWNER"}}
	if need.Vault != 0 {
		helper.Mounts = append(helper.Mounts, engine.HelperMount{Source: h.vault.source, Target: agent.VaultDir, Writable: need.Vault > Read, Create: need.Vault == Make})
	}
	if need.Gate != "" {
		helper.Mounts = append(helper.Mounts, engine.HelperMount{Source: plan.Named(engine.GuardVolume(need.Gate)), Target: agent.GateDir, Writable: need.Vault > Read})
	}
	for source, access := range need.Sources {
		helper.Mounts = append(helper.Mounts, engine.HelperMount{Source: source, Target: agent.Path(source), Writable: access > Read, Create: access == Make})
	}
	if need.Vault > Read {
		helper.Capabilities = append(helper.Capabilities, "CHOWN", "FSETID", "MKNOD", "SETFCAP")
	}
	return h.launch(ctx, helper, need)
}

// Freezer starts a worker that can hold other containers' processes still. It
// gives up on a silent client quickly, which thaws them.
func (h *Host) Freezer(ctx context.Context) (*Worker, error) {
	return h.launch(ctx, engine.Helper{
		Command: []string{agent.Program, "serve", "--patience", "3s"}, Tracer: true, Capabilities: []string{"DAC_OVERRIDE", "SYS_PTRACE"},
		Mounts: []engine.HelperMount{{Source: plan.Bound("/sys/fs/cgroup"), Target: "/cgroup"}},
	}, Need{Vault: -1})
}

func (h *Host) launch(ctx context.Context, helper engine.Helper, has Need) (w *Worker, err error) {
	if helper.Image, err = h.agentImage(ctx); err != nil {
		return nil, fmt.Errorf("import the agent's image: %w", err)
	}
	helper.Labels = map[string]string{facts.LabelRole: RoleWorker}
	pipe, err := h.Engine.Run(ctx, helper)
	if err != nil {
		return nil, err
	}
	return h.greet(ctx, pipe, has)
}

func (h *Host) greet(ctx context.Context, pipe *engine.Pipe, has Need) (*Worker, error) {
	w := &Worker{Client: wire.Dial(pipe, pipe), pipe: pipe, has: has}
	greeting, err := agent.Hello.On(ctx, w.Client, agent.None{})
	if err != nil {
		err = fmt.Errorf("start the agent: %w %s", err, pipe.Stderr())
	} else if greeting.Protocol != agent.Protocol {
		err = h.program.unfit("is of another version than this holdfast")
	}
	if err != nil {
		_ = pipe.Close()
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	w.roots, w.devices, h.workers = greeting.Roots, greeting.Devices, append(h.workers, w)
	return w, nil
}

// Dismiss ends the workers that match, and waits until they are gone.
func (h *Host) Dismiss(match func(*Worker) bool) error { return h.dismiss(match).Wait() }

// DismissAll ends every worker. The channel says when they are gone.
func (h *Host) DismissAll() <-chan error {
	group, done := h.dismiss(func(*Worker) bool { return true }), make(chan error, 1)
	go func() { done <- group.Wait() }()
	return done
}

func (h *Host) dismiss(match func(*Worker) bool) *errgroup.Group {
	h.mu.Lock()
	defer h.mu.Unlock()
	var group errgroup.Group
	h.workers = slices.DeleteFunc(h.workers, func(w *Worker) bool {
		if !match(w) {
			return false
		}
		group.Go(w.pipe.Close)
		return true
	})
	return &group
}

// Survey answers questions about places, with the workers that there are and
// one more for the rest.
func (h *Host) Survey(ctx context.Context, questions []facts.Question) (map[plan.Place]facts.Survey, error) {
	batches := map[*Worker][]facts.Question{}
	rest := Need{Sources: map[plan.Source]Access{}}
	for _, q := range questions {
		w := h.running(Need{Sources: Sources(Read, q.Place.Source)})
		batches[w] = append(batches[w], q)
		if w == nil {
			rest.Sources[q.Place.Source] = Read
		}
	}
	surveys := map[plan.Place]facts.Survey{}
	for w, batch := range batches {
		var err error
		if w == nil {
			if w, err = h.Start(ctx, rest); err != nil {
				return nil, err
			}
		}
		answers, err := agent.Survey.On(ctx, w.Client, batch)
		if err != nil {
			return nil, err
		}
		for i, q := range batch {
			if !w.Has(q.Place.Source) {
				answers[i] = w.Failed[q.Place.Source]
				answers[i].Sought = q.Name
			}
			answers[i].Apart = q.Place.Source.Kind == plan.KindVolume && !w.seesInPlace(q.Place.Source)
			answers[i].OwnDisk = w.seesOwnDisk(q.Place.Source)
			if at := agent.Path(q.Place.Source); w.roots[at] != "" {
				answers[i].Site = path.Join(w.devices[at], w.roots[at], q.Place.Path)
			}
			surveys[q.Place] = answers[i]
		}
	}
	return surveys, nil
}
