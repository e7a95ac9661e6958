package archive

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testbed/must"
)

func TestBaselineSparesReadingWhatIsUntouched(t *testing.T) {
	b := newBed(t)
	db := b.write("dir/db", noise(1, 4<<20))
	b.write("dir/same", noise(2, 1000))
	b.write("shrinks", noise(3, 1<<20))
	b.write("tampered", noise(4, 1000))
	first := b.snapshot()
	copied := Source{Name: "v", Path: b.extract(first)}
	base := &Baseline{Snapshot: first, At: time.Now()}
	time.Sleep(settle)

	patch(db, 2<<20, []byte("page"))
	patch(db, 4<<20, noise(5, 300<<10))
	must.Do(errors.Join(os.Truncate(b.src+"/shrinks", 200<<10), os.Chmod(b.src+"/dir/same", 0o600)))
	patch(copied.Path+"/tampered", 0, []byte("other"))
	want, second := observe(b.src), b.snapshot()
	must.Get(Restore(ctx, b.repo, second, copied, RestoreOptions{Base: base}))
	wantState(t, want, copied.Path)

	// A baseline that claims too much shows which files are taken on trust.
	patch(copied.Path+"/dir/db", 0, []byte("unseen"))
	if c := must.Get(Restore(ctx, b.repo, second, copied, RestoreOptions{Base: &Baseline{Snapshot: second, At: time.Now()}})); summary(c) != "" {
		t.Errorf("files were read, and so found to differ: %s", summary(c))
	}
}
