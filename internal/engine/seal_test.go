package engine

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// The engine of the other tests never needs this path; the containerd store does.
func TestASavedImageIsExtended(t *testing.T) {
	var saved, sealed bytes.Buffer
	w := tar.NewWriter(&saved)
	err := errors.Join(
		addFile(w, "blobs/sha256/aa", 0o644, []byte("base")), addFile(w, "index.json", 0o644, nil), addFile(w, "oci-layout", 0o644, nil),
		addFile(w, manifestFile, 0o644, []byte(`[{"Config":"old","Layers":["blobs/sha256/aa"]}]`)), w.Close(),
		sealedArchive{tag: "shop:1", config: []byte("config"), layer: []byte("guard")}.extend(tar.NewWriter(&sealed), tar.NewReader(&saved), 1),
	)
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]string{}
	r := tar.NewReader(&sealed)
	for header, err := r.Next(); err == nil; header, err = r.Next() {
		text, _ := io.ReadAll(r)
		got[header.Name] = string(text)
	}
	want := map[string]string{
		"blobs/sha256/aa": "base", "sealed.tar": "guard", "sealed.json": "config",
		manifestFile: `[{"Config":"sealed.json","RepoTags":["shop:1"],"Layers":["blobs/sha256/aa","sealed.tar"]}]`,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
