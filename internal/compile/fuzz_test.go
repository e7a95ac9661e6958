package compile

import (
	"encoding/json"
	"path"
	"regexp"
	"testing"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/plan"
)

// Whatever x-holdfast says, a mount is left without storage only if it says "ephemeral".
func FuzzChoices(f *testing.F) {
	f.Add(`{"bulk":["/declared"],"ephemeral":["/cache/"]}`, `{"class":"source"}`, `{"shared":true}`, "/data")
	f.Add(`{"data":["/data"]}`, `null`, `{"class":"ephemeral"}`, "/data/../x")
	f.Fuzz(func(t *testing.T, onService, onMount, onVolume, target string) {
		ephemeral := false
		choices := func(text string) types.Extensions {
			var value any
			_ = json.Unmarshal([]byte(text), &value) // what is not JSON stands for no choice
			spelt, _ := json.Marshal(value)
			ephemeral = ephemeral || saysEphemeral.Match(spelt)
			return types.Extensions{extension: value}
		}
		service := types.ServiceConfig{Name: "app", Extensions: choices(onService)}
		service.Volumes = []types.ServiceVolumeConfig{{Type: types.VolumeTypeVolume, Source: "data", Target: target, Extensions: choices(onMount)}}
		project := &types.Project{
			Name: "shop", Services: types.Services{"app": service},
			Volumes: types.Volumes{"data": {Name: "shop_data", Extensions: choices(onVolume)}},
		}
		image := &facts.Image{ID: "sha256:1", Volumes: []string{"/declared"}}
		p, err := Compile(Input{Project: project, Root: root, Services: map[string]Service{"app": {ImageName: "app", Image: image}}})
		if err != nil || ephemeral {
			return
		}
		classes := map[string]plan.Class{}
		for _, m := range p.Service("app").Mounts {
			classes[m.Target] = p.Volume(m.Source).Class
		}
		if !classes[path.Clean(target)].Durable() || !classes["/declared"].Durable() {
			t.Fatalf("the classes are %v", classes)
		}
	})
}

var saysEphemeral = regexp.MustCompile("(?i)ephemeral")
