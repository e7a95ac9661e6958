package server

import (
	"context"
	"errors"
	"io"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/archive"
	"github.com/holdfast/holdfast/internal/ledger"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/sniff"
	"github.com/holdfast/holdfast/internal/wire"
)

// smallInput is the most that is copied of a source that services only read.
var smallInput = sniff.Size{Bytes: 16 << 20, Files: 2000}

func (s *server) serveCaptures() {
	agent.Catalog.Handle(s.calls, catalog)
	leased(s, agent.OpenCapture, s.openCapture)
	capturing(s, agent.CaptureLive, func(ctx context.Context, _ agent.None) (agent.None, error) {
		_, err := s.capture.Live(ctx)
		return agent.None{}, err
	})
	capturing(s, agent.CaptureFiles, func(ctx context.Context, files []agent.File) (_ agent.None, err error) {
		for _, f := range files {
			err = errors.Join(err, s.capture.AddFile(ctx, f.Path, f.Data))
		}
		return agent.None{}, err
	})
	capturing(s, agent.CaptureFinal, func(ctx context.Context, _ agent.None) (agent.Pass, error) {
		pass, err := s.capture.Final(ctx)
		return agent.Pass{Bytes: pass.Bytes, Disturbed: pass.Disturbed}, err
	})
	capturing(s, agent.Commit, func(ctx context.Context, p point.Point) (agent.Committed, error) {
		snapshot, err := s.capture.Commit(ctx, p.Tags())
		p.ID, p.Time = snapshot.ID.String(), snapshot.Time
		return agent.Committed{Point: p, Added: s.capture.Added()}, err
	})
	capturing(s, agent.CloseCapture, s.closeCapture)
	leased(s, agent.OpenImage, s.openImage)
	wire.Act(s.calls, agent.Put, s.put)
	leased(s, agent.Clean, func(ctx context.Context, lease ledger.Lease, c agent.Cleanup) (agent.Space, error) {
		return clean(ctx, lease.Project, c)
	})
	leased(s, agent.Verify, func(ctx context.Context, lease ledger.Lease, readData bool) (agent.Verification, error) {
		return verify(ctx, lease.Project, readData)
	})
}

// capturing answers a call on the open capture, one at a time.
func capturing[A, R any](s *server, call wire.Call[A, R], fn func(context.Context, A) (R, error)) {
	call.Handle(s.calls, func(ctx context.Context, args A) (result R, err error) {
		s.pointsMu.Lock()
		defer s.pointsMu.Unlock()
		if s.capture == nil {
			return result, errors.New("no restore point is being taken")
		}
		s.progress = reporter(ctx)
		return fn(ctx, args)
	})
}

func source(t agent.Tree) archive.Source {
	return archive.Source{Name: t.Name, Path: agent.Path(t.Source), Exclude: t.Spare, CacheKey: t.Source.ID()}
}

func (s *server) openCapture(ctx context.Context, lease ledger.Lease, request agent.CaptureRequest) (prospect agent.Prospect, err error) {
	s.pointsMu.Lock()
	defer s.pointsMu.Unlock()
	var sources []archive.Source
	for _, t := range request.Trees {
		if t.Small {
			if _, over, err := sniff.Measure(ctx, agent.Path(t.Source), smallInput); over || err != nil {
				prospect.Skipped = append(prospect.Skipped, t.Source)
				continue
			}
		}
		sources = append(sources, source(t))
	}
	if s.writable, err = openRepository(ctx, lease.Project, true); err != nil {
		return prospect, err
	}
	s.progress = reporter(ctx)
	s.capture, err = archive.NewCapture(ctx, s.writable, sources, archive.CaptureOptions{
		WorkDir: workDir(lease.Project), NoReflink: request.Waiting, NoStash: request.Waiting && !request.Frozen, Hurry: request.Hurry,
		Progress: func(p repo.Progress) { s.progress(p) },
	})
	if err != nil {
		return prospect, errors.Join(err, s.writable.Close())
	}
	// Live fails cleanly at the reserve, before anything has stopped. An estimate
	// only spares a long wait for that, so it is not made while there is ample room.
	const ample = 2 * agent.BulkBytes
	if prospect.Room, err = s.writable.Room(ctx); err != nil || prospect.Room > ample {
		return prospect, err
	}
	estimate, err := s.capture.Estimate(ctx)
	prospect.Needs = estimate.LikelyBytes
	return prospect, err
}

func (s *server) closeCapture(ctx context.Context, _ agent.None) (freed int64, err error) {
	hurried := s.capture.Hurried()
	if err, s.capture = s.capture.Close(), nil; err == nil && hurried {
		if freed, err = s.writable.Tighten(ctx); errors.Is(err, repo.ErrLocked) {
			err = nil // restic is at work, so it is left for a prune
		}
	}
	return freed, errors.Join(err, s.writable.Close())
}

func (s *server) openImage(ctx context.Context, lease ledger.Lease, id string) (agent.None, error) {
	stream, w := io.Pipe()
	s.upload, s.uploaded = w, make(chan error, 1)
	go func() {
		_, err := with(ctx, lease.Project, true, func(r *repo.Repo) (repo.Snapshot, error) {
			// Data comes first: an image leaves half of the room to restore points.
			room, err := r.Room(ctx)
			if err != nil {
				return repo.Snapshot{}, err
			}
			return archive.SaveStream(ctx, r, point.ImageFile, &rationed{ctx, stream, r, room / 2}, point.ImageTags(id), nil)
		})
		_ = stream.CloseWithError(err)
		s.uploaded <- err
	}()
	return agent.None{}, nil
}

// rationed is a stream that fails once a repository has less room than it must leave.
type rationed struct {
	ctx    context.Context
	stream io.Reader
	into   *repo.Repo
	leave  int64
}

func (r *rationed) Read(p []byte) (int, error) {
	if room, err := r.into.Room(r.ctx); err != nil {
		return 0, err
	} else if room < r.leave {
		return 0, repo.ErrNoSpace
	}
	return r.stream.Read(p)
}

func (s *server) put(_ context.Context, chunk agent.Chunk) error {
	switch {
	case chunk.Abort:
		_ = s.upload.CloseWithError(io.ErrUnexpectedEOF)
	case len(chunk.Data) == 0:
		_ = s.upload.Close()
	default:
		_, err := s.upload.Write(chunk.Data)
		return err
	}
	return <-s.uploaded
}
