package mark

import "testing"

func TestMatches(t *testing.T) {
	marked := Root{Type: Folder, Marks: []string{"theirs", "ours"}, FS: 1, Inode: 2, Birth: 3}
	bare := Root{Type: Folder, FS: 1, Inode: 2, Birth: 3}
	for name, c := range map[string]struct {
		was, now Root
		want     bool
	}{
		"a copy with its mark":       {marked, Root{Type: Folder, Marks: []string{"ours"}, FS: 7, Inode: 8, Birth: 9}, true},
		"a folder that lost it":      {marked, bare, false},
		"another owner's mark":       {marked, Root{Type: Folder, Marks: []string{"theirs"}}, false},
		"the same unmarked folder":   {bare, bare, true},
		"an inode used again":        {bare, Root{Type: Folder, FS: 1, Inode: 2, Birth: 4}, false},
		"another inode":              {bare, Root{Type: Folder, FS: 1, Inode: 5, Birth: 3}, false},
		"another file system":        {bare, Root{Type: Folder, FS: 7, Inode: 2, Birth: 3}, false},
		"a birth time not reported":  {bare, Root{Type: Folder, FS: 1, Inode: 2}, true},
		"a file that an editor made": {Root{Type: File, Inode: 1}, Root{Type: File, Inode: 2}, true},
		"a folder in a file's place": {Root{Type: File, FS: 1, Inode: 2, Birth: 3}, bare, false},
	} {
		if got := c.was.Identity("ours").Matches(c.now); got != c.want {
			t.Errorf("%s: Matches is %v", name, got)
		}
	}
}
