package compile

import (
	"strings"
	"testing"

	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/types"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/plan"
)

const root = "/srv/shop"

// compileText compiles a Compose file, indented with tabs. Each image is there,
// and declares /declared if its name is "declares"; but for the image "absent".
func compileText(t *testing.T, text string) (*plan.Plan, error) {
	t.Helper()
	file := types.ConfigFile{Filename: "compose.yaml", Content: []byte(strings.ReplaceAll(text, "\t", ""))}
	project, err := loader.LoadWithContext(t.Context(), types.ConfigDetails{WorkingDir: root, ConfigFiles: []types.ConfigFile{file}},
		func(o *loader.Options) { o.SetProjectName("shop", true) })
	if err != nil {
		t.Fatal(err)
	}
	services := map[string]Service{}
	for name, s := range project.Services {
		image := &facts.Image{ID: "sha256:" + s.Image}
		switch s.Image {
		case "declares":
			image.Volumes = []string{"/declared"}
		case "absent":
			image = nil
		}
		services[name] = Service{ImageName: s.Image, Image: image}
	}
	return Compile(Input{Project: project, Root: root, Services: services, Tracked: map[string]bool{root + "/tracked": true}})
}

func mustCompile(t *testing.T, text string) *plan.Plan {
	t.Helper()
	p, err := compileText(t, text)
	if err != nil {
		t.Fatal(err)
	}
	return p
}
