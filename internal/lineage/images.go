package lineage

import (
	"github.com/compose-spec/compose-go/v2/types"
)

// separateImages keeps a lineage's builds from moving the tags that main runs.
func (b *brancher) separateImages() {
	renamed := map[string]string{}
	b.each(func(s *types.ServiceConfig) {
		policy, _, _ := s.GetPullPolicy()
		pulled := s.Image != "" && (b.NoBuild || policy == types.PullPolicyAlways || policy == types.PullPolicyRefresh)
		if image, given := b.Images[s.Name]; given {
			s.Image, s.Build, s.PullPolicy = image, nil, types.PullPolicyNever
		} else if s.Build != nil && !pulled {
			renamed[s.Image], renamed[b.Input.Project.Name+"-"+s.Name] = b.Name+"-"+s.Name, b.Name+"-"+s.Name
			s.Image, s.Build.Tags = "", nil // Compose then names it after the project, and never pulls it
		}
	})
	b.each(func(s *types.ServiceConfig) {
		if built := renamed[s.Image]; built != "" && s.Image != "" {
			s.Image, s.PullPolicy = built, types.PullPolicyNever
		}
	})
}
