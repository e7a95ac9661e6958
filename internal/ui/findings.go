package ui

import (
	"io"

	"github.com/holdfast/holdfast/internal/receipt"
)

func findings(w io.Writer, r *receipt.Receipt) {
	for _, f := range r.Findings {
		paragraph(w, "", f.Data)
		waysOut(w, f.Fix)
	}
}
