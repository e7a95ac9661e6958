package enroll_test

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/enroll"
	"github.com/holdfast/holdfast/store"
)

func TestSparedPathsComeBackFromARecord(t *testing.T) {
	dir, err := store.Create(t.TempDir() + "/records")
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	for _, n := range []int{0, 1022, 1023, 70_000} {
		paths := []string{"z", "caf\xe9"}
		for i := range n {
			paths = append(paths, fmt.Sprintf("src/%d/file-%d.go", i/100, i))
		}
		record := store.NewRecord(dir, fmt.Sprint("work", n), store.NewCodec[enroll.Work]("work", 1))
		if err := record.Create(t.Context(), enroll.Work{Kind: enroll.Restoring, Spare: enroll.Quote(paths)}); err != nil {
			t.Fatal(err)
		}
		if work, err := record.Load(); err != nil || !slices.Equal(enroll.Unquote(work.Spare), paths) {
			t.Errorf("%d paths did not come back: %v", len(paths), err)
		}
	}
}

func TestABundleThatIsCutShortSparesNoFewerPaths(t *testing.T) {
	bundle := enroll.Quote(slices.Repeat([]string{"a"}, 2000))[0]
	if got := enroll.Unquote([]string{bundle[:len(bundle)-4]}); !slices.Equal(got, []string{""}) {
		t.Errorf("want the empty path, which a restore refuses; got %d paths", len(got))
	}
}

func TestTooManyPathsDoNotFit(t *testing.T) {
	paths := make([]string, 2000)
	for i := range paths {
		noise := make([]byte, 3000)
		_, _ = rand.Read(noise)
		paths[i] = strings.ReplaceAll(string(noise), "\x00", "x")
	}
	if !enroll.Fits(paths[:1500]) || enroll.Fits(paths) {
		t.Error("the limit is not between 4.5 and 6 MB of paths that do not compress")
	}
}
