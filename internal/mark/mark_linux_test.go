package mark

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func look(t *testing.T, path string, before ...error) Root {
	t.Helper()
	root, err := Look(path)
	if err := errors.Join(append(before, err)...); err != nil {
		t.Fatal(err)
	}
	return root
}

func TestMarksComeAndGoUnseen(t *testing.T) {
	dir := t.TempDir()
	id := look(t, dir, Set(dir, "ours"), Set(dir, "ours"), Set(dir, "theirs")).Identity("ours")
	if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 || id.Mark != "ours" {
		t.Fatalf("the folder is %+v, and holds %v (%v)", id, entries, err)
	}
	root := look(t, dir, Remove(dir, "ours"), Remove(dir, "ours"))
	if id.Matches(root) || !id.SameInode(root) || !slices.Equal(root.Marks, []string{"theirs"}) {
		t.Errorf("after its mark was removed, the folder is %+v", root)
	}
}

func TestOnlyFoldersAreMarked(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	if err := Set(file, "ours"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("marking nothing gives %v", err)
	}
	if root := look(t, file, os.WriteFile(file, nil, 0o644), Set(file, "ours")); root.Type != File || root.Marks != nil {
		t.Errorf("the file is %+v", root)
	}
	if root := look(t, os.DevNull); root.Type != Special {
		t.Errorf("the device is %+v", root)
	}
}
