package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/sniff"
)

// locate returns a place's path. It follows no link: one could lead out of the
// volume, into the vault.
func locate(place plan.Place) (string, error) {
	root := agent.Path(place.Source)
	if place.Path == "" {
		return root, nil
	} else if !fs.ValidPath(place.Path) {
		return "", fmt.Errorf("%s is not a path inside it", place)
	}
	full := filepath.Join(root, place.Path)
	for p := full; len(p) > len(root); p = filepath.Dir(p) {
		if info, err := os.Lstat(p); err == nil && info.Mode()&fs.ModeSymlink != 0 {
			return "", fmt.Errorf("%s lies behind a symbolic link", place)
		}
	}
	return full, nil
}

func survey(ctx context.Context, questions []facts.Question) ([]facts.Survey, error) {
	surveys := make([]facts.Survey, len(questions))
	var group errgroup.Group
	group.SetLimit(2 * runtime.NumCPU())
	for i, q := range questions {
		group.Go(func() error {
			s, err := look(ctx, q)
			switch s.Sought = q.Name; {
			case q.Place.Path != "" && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)):
				s.Presence = facts.Absent
			case err != nil:
				s.Presence, s.Problem = facts.Unreachable, err.Error()
			}
			surveys[i] = s
			return nil
		})
	}
	return surveys, group.Wait()
}

func look(ctx context.Context, q facts.Question) (facts.Survey, error) {
	s := facts.Survey{Presence: facts.Present}
	path, err := locate(q.Place)
	if err != nil {
		return s, err
	}
	if s.Root, err = mark.Look(path); err != nil || s.Root.Type == mark.Special {
		return s, err
	}
	if s.Content, err = content(path, q); err != nil {
		return s, err
	}
	if !s.Content.Files {
		s.Changed = lastChange(path)
	}
	if s.Named, err = sniff.Named(path, q.Name); err != nil && q.Name != "" && s.Root.Type == mark.Folder {
		return s, err
	}
	if q.Measure && s.Content.Files && s.Content.Database == "" {
		// A tree that cannot be measured is not known to be large, and is copied.
		_, s.Large, _ = sniff.Measure(ctx, path, sniff.Size{Bytes: agent.BulkBytes, Files: agent.BulkFiles})
	}
	if q.Weigh && s.Content.Files {
		s.Size = weigh(ctx, path)
	}
	return s, nil
}

// weigh gives up on a tree that is huge, slow or partly unreadable, and says so.
func weigh(ctx context.Context, path string) facts.Size {
	const maxFiles, patience = 100_000, 2 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	size, over, err := sniff.Measure(ctx, path, sniff.Size{Files: maxFiles})
	return facts.Size{Bytes: size.Bytes, AtLeast: over || err != nil}
}

func content(path string, q facts.Question) (facts.Content, error) {
	if q.Known.Database != "" {
		if info, err := os.Lstat(filepath.Join(path, q.Known.DatabasePath)); err == nil && info.Size() > 0 {
			return q.Known, nil
		}
	}
	found, err := sniff.Tree(path)
	// A record holds only text; a database at an odd name is searched for again.
	return facts.Content{Files: found.Files, Database: found.Database, DatabasePath: strings.ToValidUTF8(found.DatabasePath, "?")}, err
}

// lastChange returns the newest time of the folders in a tree that has no
// files. Such a tree is small, or it would not have been seen to have none.
func lastChange(root string) time.Time {
	var newest time.Time
	_ = filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			if info, err := entry.Info(); err == nil && info.ModTime().After(newest) {
				newest = info.ModTime().UTC()
			}
		}
		return nil
	})
	return newest
}
