package engine

import (
	"testing"

	"github.com/docker/compose/v5/pkg/api"
	"github.com/moby/moby/api/types/container"

	"github.com/holdfast/holdfast/internal/facts"
)

func TestAnImagesLabelMakesNoServiceAHelper(t *testing.T) {
	for service, want := range map[string]string{"app": "", "holdfast-ports": "agent"} {
		labels := map[string]string{api.ConfigHashLabel: "1", api.ServiceLabel: service, facts.LabelRole: "agent"}
		if got := describeContainer(container.Summary{Labels: labels}).Role; got != want {
			t.Errorf("service %s has the role %q, want %q", service, got, want)
		}
	}
}
