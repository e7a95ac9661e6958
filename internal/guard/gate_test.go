package guard

import (
	"testing"

	"github.com/holdfast/holdfast/internal/mark"
)

func TestJudge(t *testing.T) {
	ours := mark.Root{Type: mark.Folder, Marks: []string{"id"}, Inode: 1}
	other, file := mark.Root{Type: mark.Folder, Inode: 2}, mark.Root{Type: mark.File}
	id := ours.Identity("id")
	for name, c := range map[string]struct {
		volume Volume
		found  mark.Root
		files  bool
		want   Verdict
	}{
		"as enrolled":              {Volume{Identity: id, Files: true, Database: "SQLite"}, ours, true, Intact},
		"an emptied inbox":         {Volume{Identity: id, Files: true}, ours, false, Intact},
		"an emptied database":      {Volume{Identity: id, Files: true, Database: "SQLite"}, ours, false, Emptied},
		"another folder":           {Volume{Identity: id}, other, true, Replaced},
		"an input made anew":       {Volume{Identity: id, Loose: true, Files: true}, other, true, Intact},
		"an input that has gone":   {Volume{Identity: id, Loose: true, Files: true}, other, false, Replaced},
		"an input that was empty":  {Volume{Identity: id, Loose: true}, other, false, Intact},
		"a folder for a lost file": {Volume{Identity: file.Identity(""), Loose: true}, other, true, Replaced},
	} {
		if got := c.volume.Judge(c.found, c.files); got != c.want {
			t.Errorf("%s: the verdict is %d, want %d", name, got, c.want)
		}
	}
}
