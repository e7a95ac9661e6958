package ledger

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/holdfast/holdfast/internal/guard"
	"github.com/holdfast/holdfast/internal/mark"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
)

// stored returns the fixture of a JSON file, after writing it for -new-fixture.
func stored[T any](t *testing.T, name string, value T) []byte {
	if *newFixture != "" {
		text, err := json.MarshalIndent(value, "", "  ")
		ok(t, err)
		ok(t, os.WriteFile(filepath.Join(filepath.Dir(*newFixture), name), append(text, '\n'), 0o644))
	}
	text, err := os.ReadFile(filepath.Join(format1, name))
	ok(t, err)
	return text
}

// Containers outlive the Holdfast that made them, and so does the token in their entrypoint.
func TestFormat1GateStillAdmits(t *testing.T) {
	book := sample(t)
	token := book.Plan.Token(book.Plan.Service("db"), 1)
	want := guard.Gate{
		Agent:      "holdfast-agent:" + nonce,
		Containers: map[string][]guard.Mount{token: {{Target: "/data", Volume: "shop_data", Partial: true}}},
		Volumes: map[string]guard.Volume{
			"shop_data": {Identity: book.Records[0].Identity, Loose: true, Files: true, Database: "PostgreSQL", Closed: "it is being restored"},
		},
	}
	var gate guard.Gate
	ok(t, json.Unmarshal(stored(t, guard.GateFile, want), &gate))
	equal(t, gate, want)
}

func TestFormat1ManifestStillOpens(t *testing.T) {
	book := sample(t)
	want := point.Manifest{
		Version: 1, Plan: book.Plan, Services: []string{"web", "db"}, Running: []string{"db"},
		Volumes: []point.Volume{{Volume: data, Type: mark.Folder, Content: book.Records[0].Content}, {Volume: media, Type: mark.Folder, Broken: true}},
		Digests: map[string][]string{book.Plan.Services[0].ImageID: {"web@sha256:" + plan.Digest("pushed")}},
		Layers:  []point.Layer{{Service: "web", Replica: 1}},
		Partial: []point.Layer{{Service: "web", Replica: 2}},
	}
	var manifest point.Manifest
	ok(t, json.Unmarshal(stored(t, "manifest.json", want), &manifest))
	ok(t, manifest.Validate())
	equal(t, manifest, want)
	equal(t, []string{manifest.Volumes[0].Name(), manifest.Volumes[1].Name(), manifest.Layers[0].File()}, []string{"shop_data", "media+bae08d93", "layers/web-1.tar"})
}
