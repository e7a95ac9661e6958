package archive

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/internal/archive/fsys"
	"github.com/holdfast/holdfast/internal/repo"
	"github.com/holdfast/holdfast/internal/repo/format"
)

// baseline is one directory of a Baseline. The zero one knows of no file.
type baseline struct {
	nodes []format.Node
	at    time.Time
}

// openBaseline returns the directory above a source. One that cannot be read only costs a look at the files.
func openBaseline(ctx context.Context, r *repo.Repo, b *Baseline, name string) baseline {
	if b == nil {
		return baseline{}
	}
	root, err := lookup(ctx, r, b.Snapshot, VolumesDir+"/"+name)
	if err != nil {
		return baseline{}
	}
	return baseline{[]format.Node{*root}, b.At}
}

// enter returns the baseline of a wanted directory, whose entries are nodes.
func (b baseline) enter(ctx context.Context, r *repo.Repo, dir *format.Node, nodes []format.Node) baseline {
	switch was := format.Find(b.nodes, dir.Name); {
	case was == nil || was.Type != format.Dir:
		nodes = nil
	case was.Subtree != dir.Subtree:
		nodes, _ = r.LoadTree(ctx, was.Subtree) // as in openBaseline
	}
	return baseline{nodes, b.at}
}

// file returns what the file that st describes holds, or nil if it has been touched since.
func (b baseline) file(name string, st *fsys.Stat) *format.Node {
	was := format.Find(b.nodes, name)
	if was == nil || st == nil || was.Type != format.File || was.Size != st.Size || time.Unix(st.Ctim.Unix()).After(b.at) {
		return nil
	}
	return was
}

// blobsAt maps the offset of each blob of a file to its id. It returns nil if they are not known.
func blobsAt(ctx context.Context, r *repo.Repo, file *format.Node) map[int64]format.ID {
	if file == nil {
		return nil
	}
	blobs, offset := make(map[int64]format.ID, len(file.Content)), int64(0)
	for _, id := range file.Content {
		length, err := r.BlobSize(ctx, id)
		if err != nil {
			return nil
		}
		blobs[offset], offset = id, offset+int64(length)
	}
	return blobs
}
