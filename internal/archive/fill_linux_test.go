package archive

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testbed/must"
)

func TestRewindGoesByTheCacheOnlyAsFarAsItIsTrue(t *testing.T) {
	pages, stream := noise(1, 2<<20), noise(2, 3<<20+1)
	for name, afterwards := range map[string]func(db, dump string){
		"untouched": func(_, _ string) {},
		"written to": func(db, dump string) {
			patch(db, 1<<20, []byte("page"))
			patch(dump, 100, []byte("row"))
		},
		"put back by hand": func(db, dump string) {
			must.Do(os.WriteFile(db, pages, 0o644))
			must.Do(os.WriteFile(dump, stream, 0o644))
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBed(t)
			db, dump := b.write("db", pages), b.write("dump", stream)
			want, id := observe(b.src), b.snapshot()
			patch(db, 0, []byte("page"))
			b.write("dump", slices.Insert(slices.Clone(stream), 2<<20, []byte("a row more")...))
			time.Sleep(2 * settle)
			b.snapshot()
			afterwards(db, dump)
			changed := must.Get(b.rewind(id, RestoreOptions{Check: true})).Modified.Bytes
			wantState(t, want, b.src)
			if (changed == 0) != (name == "put back by hand") || name == "untouched" && changed > 128<<10+2<<20 {
				t.Errorf("%d bytes were written", changed)
			}
		})
	}
}
