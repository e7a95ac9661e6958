// Package server answers the calls of package agent, inside a container on the
// engine's host.
package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/archive"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/store"
)

const vault = ledger.Vault(agent.VaultDir)

type server struct {
	calls wire.Server

	mu    sync.Mutex
	locks []*store.Lock
	// joined is held from the first change to a volume until the agent ends.
	joined io.Closer
	// baselines has what each unused source was last restored to.
	baselines map[plan.Source]*archive.Baseline

	points
	freezer
}

// Serve answers calls until the input ends, or the client has been silent for
// the given time. All that the agent holds is freed when its process exits.
func Serve(in io.Reader, out io.Writer, patience time.Duration) error {
	s := &server{calls: wire.Server{}, baselines: map[plan.Source]*archive.Baseline{}}
	agent.Hello.Handle(s.calls, hello)
	s.serveLedger()
	s.serveVolumes()
	s.serveCaptures()
	s.serveRestores()
	s.serveFiles()
	s.serveFreezer()
	return s.calls.Serve(in, out, patience, classify)
}

func hello(context.Context, agent.None) (agent.Greeting, error) {
	mounts, err := mountinfo.GetMounts(nil)
	greeting := agent.Greeting{Protocol: agent.Protocol, Roots: map[string]string{}, Devices: map[string]string{}}
	for _, m := range mounts {
		greeting.Roots[m.Mountpoint], greeting.Devices[m.Mountpoint] = m.Root, fmt.Sprintf("%d:%d", m.Major, m.Minor)
	}
	return greeting, err
}

// classify gives errors the kinds that the client knows.
func classify(err error) error {
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT), errors.Is(err, repo.ErrNoSpace):
		return fault.As(wire.ErrNoSpace, err)
	case errors.Is(err, repo.ErrDamaged):
		return fault.As(store.ErrCorrupt, err)
	case errors.Is(err, repo.ErrNotFound):
		return fault.As(store.ErrMissing, err)
	}
	return err
}

// join admits work under a lease, if that is still the newest.
func (s *server) join(lease ledger.Lease) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.joined != nil {
		return vault.Check(lease)
	}
	s.joined, err = vault.Join(lease)
	return err
}

// leased answers a call that changes volumes or restore points.
func leased[A, R any](s *server, call wire.Call[agent.Leased[A], R], fn func(context.Context, ledger.Lease, A) (R, error)) {
	call.Handle(s.calls, func(ctx context.Context, args agent.Leased[A]) (result R, err error) {
		if err := s.join(args.Lease); err != nil {
			return result, err
		}
		return fn(ctx, args.Lease, args.Value)
	})
}

// change is leased for a call that has no result.
func change[A any](s *server, call wire.Call[agent.Leased[A], agent.None], fn func(context.Context, A) error) {
	leased(s, call, func(ctx context.Context, _ ledger.Lease, value A) (agent.None, error) {
		return agent.None{}, fn(ctx, value)
	})
}

func reporter(ctx context.Context) func(repo.Progress) {
	return func(p repo.Progress) { wire.Report(ctx, wire.Progress{Done: p.Bytes, Total: p.TotalBytes}) }
}
