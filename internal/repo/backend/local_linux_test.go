package backend

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"testing"
)

func TestPacksOfEverySizeComeBack(t *testing.T) {
	ctx, be := t.Context(), NewLocal(t.TempDir()+"/not/yet")
	defer be.Close()
	data := make([]byte, 5<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	// Direct writes depend on the alignment of both ends.
	for _, want := range [][]byte{data, data[:len(data)-1], data[1:], data[:9]} {
		got := make([]byte, len(want))
		if err := errors.Join(be.Save(ctx, Pack, "abcd", want), be.ReadAt(ctx, "abcd", got, 0)); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("%d bytes: %v", len(want), err)
		}
		if err := be.ReadAt(ctx, "abcd", got, 1); !errors.Is(err, io.EOF) {
			t.Errorf("past the end: %v", err)
		}
		if err := be.Remove(ctx, Pack, "abcd", "absent"); err != nil {
			t.Fatal(err)
		}
		if err := be.ReadAt(ctx, "abcd", got, 0); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("after its removal: %v", err)
		}
	}
}

func TestSweepRemovesOnlyUnfinishedFiles(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	be := NewLocal(dir)
	if err := errors.Join(be.Save(ctx, Index, "a", nil), os.WriteFile(dir+"/tmp/half", nil, 0o600), be.Sweep(ctx)); err != nil {
		t.Fatal(err)
	}
	left, _ := os.ReadDir(dir + "/tmp")
	if files, err := be.List(ctx, Index); err != nil || len(files) != 1 || len(left) != 0 {
		t.Errorf("%v, %v; left %v", files, err, left)
	}
}
