package ui

import (
	"cmp"
	"io"

	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/seal"
)

func sealed(w io.Writer, s *receipt.Sealed) {
	if s == nil {
		return
	}
	rows := [][]string{{"MOUNT", "PATH", "CLASS", "VOLUME"}}
	for _, m := range s.Report.Mounts {
		rows = append(rows, []string{m.ID, m.Path, string(m.Class), cmp.Or(m.DeclaredName, "named where it runs")})
	}
	table(w, rows)
	if len(s.Report.Mounts) == 0 {
		paragraph(w, "", "The service has no mount that holds data, so the guard has nothing to check.")
	}
	paragraph(w, "", "Sealed "+s.Image+"; `holdfast run "+s.Image+"` deploys it.")
}

// whereabouts says where a project is deployed from.
func whereabouts(root string) string {
	if seal.IsRoot(root) {
		return "from a sealed image"
	}
	return "in " + root
}
