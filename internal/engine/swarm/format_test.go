package swarm

import (
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/moby/moby/api/types/swarm"

	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/layout"
	"github.com/holdfast/holdfast/internal/point"
	"github.com/holdfast/holdfast/store"

	"github.com/compose-spec/compose-go/v2/types"
)

func storedLabels(t testing.TB) (config swarm.Config) {
	t.Helper()
	text, err := os.ReadFile("testdata/format-1/labels.json")
	if err := errors.Join(err, json.Unmarshal(text, &config.Spec.Labels)); err != nil {
		t.Fatal(err)
	}
	return config
}

func TestARecordOfFormat1Opens(t *testing.T) {
	s, err := decode(storedLabels(t))
	if err != nil {
		t.Fatal(err)
	}
	db := s.Record.Part("shop.db.1")
	if db.Kind != layout.Pinned || db.Homes[0].Name != "node3" || db.Volumes[0].Name != "shop_rows" || s.Record.Old[0].Home.Name != "node2" || !s.Record.Old[0].Barred {
		t.Fatalf("got %+v", s.Record)
	}
}

func TestAnEditedRecordIsDamagedAndALaterOneIsNot(t *testing.T) {
	edited, later := storedLabels(t), storedLabels(t)
	edited.Spec.Labels[labelEntry] = strings.Replace(edited.Spec.Labels[labelEntry], "node3", "node1", 1)
	later.Spec.Labels[labelFormat] = "2"
	if _, err := decode(edited); !errors.As(err, new(fault.Refusals)) {
		t.Errorf("an edited record gave %v", err)
	}
	if _, err := decode(later); err == nil || errors.As(err, new(fault.Refusals)) {
		t.Errorf("a later record gave %v", err)
	}
}

func FuzzOnlyAnIntactRecordOpens(f *testing.F) {
	whole := storedLabels(f)
	want, _ := decode(whole)
	f.Add(whole.Spec.Labels[labelEntry])
	f.Fuzz(func(t *testing.T, text string) {
		config := storedLabels(t)
		config.Spec.Labels[labelEntry] = text
		if got, err := decode(config); err == nil && digestOf(got.Record.Parts) != digestOf(want.Record.Parts) {
			t.Fatalf("%q opened as %+v", text, got.Record)
		}
	})
}

// fixtureKey opens testdata/format-1/manifest.json, which is of a part that has service db and not web.
var fixtureKey = point.StackKey([]byte("this key protects nothing at all"))

func storedManifest(t *testing.T, edit func(*envelope)) *engine.Project {
	t.Helper()
	var e envelope
	text, err := os.ReadFile("testdata/format-1/manifest.json")
	if err := errors.Join(err, json.Unmarshal(text, &e)); err != nil {
		t.Fatal(err)
	}
	if edit != nil {
		edit(&e)
		text, _ = json.Marshal(e)
	}
	return engine.NewPart(&types.Project{}, nil, text, "")
}

func TestAManifestOfFormat1Opens(t *testing.T) {
	for _, keys := range [][]point.StackKey{{{1}, fixtureKey}, {{1}}} {
		m, err := ManifestOf(storedManifest(t, nil), keys)
		if err != nil {
			t.Fatal(err)
		}
		db := m.Service("db")
		spec := db.Spec.TaskTemplate.ContainerSpec
		if !db.Local() || len(db.Settings) != 64 || !slices.Equal(db.Command, []string{"idle"}) || spec.Mounts[0].Source != "shop_rows" || db.Mounts[0].Key != "rows" ||
			spec.Secrets[0].SecretName != "shop_key" || string(m.Secrets[0].Data) != "not a real one" {
			t.Fatalf("got %+v", m)
		}
		if whole := len(keys) == 2; m.Partial == whole || (m.Service("web") != nil) != whole || m.Networks["shop_default"].Attachable != whole {
			t.Fatalf("with %d keys, got %+v", len(keys), m)
		}
	}
}

func TestAnAlteredManifestIsCorrupt(t *testing.T) {
	altered := storedManifest(t, func(e *envelope) { e.Whole[len(e.Whole)/2] ^= 1 })
	if _, err := ManifestOf(altered, []point.StackKey{fixtureKey}); !errors.Is(err, store.ErrCorrupt) {
		t.Fatalf("got %v", err)
	}
}
