package engine

import (
	"encoding/json"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/seal"
)

// The files of a rendered project go into each restore point, which takes no path with "..".
func FuzzFilesOf(f *testing.F) {
	f.Add("/srv/shop", "/srv/shop/compose.yaml")
	f.Add("/srv/shop", "../.env")
	f.Add("/srv/shop", "/srv/shop/../../etc/passwd")
	f.Fuzz(func(t *testing.T, folder, file string) {
		rendered, _ := json.Marshal(rendering{Version: renderingVersion, Folder: folder, Files: map[string][]byte{file: nil}})
		files, _ := FilesOf(rendered)
		for name := range files {
			if !filepath.IsLocal(name) || name != path.Clean(name) {
				t.Fatalf("%q in %q is to be stored as %q", file, folder, name)
			}
		}
	})
}

// The --volume of `run` gives one mount at a clean path, of a volume that the project has under a valid name.
func FuzzMountFlag(f *testing.F) {
	for _, spec := range []string{"other:/data", "shop_db:/x/:ro", "./files:/files", "/cache", "db:/more"} {
		f.Add(spec)
	}
	report := seal.Report{Mounts: []seal.Mount{{ID: "db", Path: "/data", Class: plan.Data}}}
	f.Fuzz(func(t *testing.T, spec string) {
		p := SealedProject("shop", "shop:1", report)
		service := p.model.Services[seal.Service]
		if p.mount(&service, spec) != nil {
			return
		}
		taken := map[string]bool{}
		for _, m := range service.Volumes {
			named := m.Type == types.VolumeTypeVolume && m.Source != ""
			if taken[m.Target] || m.Target != path.Join("/", m.Target) || named && plan.CheckVolumeName(p.model.Volumes[m.Source].Name) != nil {
				t.Fatalf("got the mounts %+v of %+v", service.Volumes, p.model.Volumes)
			}
			taken[m.Target] = true
		}
	})
}

// A secret is taken out of a log, whatever is around it.
func FuzzRedact(f *testing.F) {
	f.Add("postgres://app:", "hunter2", "@db/shop password='x y z w'")
	f.Fuzz(func(t *testing.T, before, secret, after string) {
		if secret = strings.TrimSpace(secret); len(secret) < 4 || strings.ContainsAny(secret, "[]") || strings.Contains("secret", secret) { //nolint:gocritic // it asks whether the secret is a part of its stand-in
			return // too short to be taken out, or part of what is put in its place
		}
		service := types.ServiceConfig{}
		service.Environment = types.MappingWithEquals{"PASSWORD": &secret}
		p := &Project{model: &types.Project{Services: types.Services{"app": service}}}
		if log := p.Redact(before + secret + after); strings.Contains(log, secret) {
			t.Fatalf("%q is still in %q", secret, log)
		}
	})
}
