package ui

import "strings"

// Table returns a table as a terminal of that width gets it, or for 0 a pipe.
func Table(width int, rows [][]string) string {
	var text strings.Builder
	table(page{&text, width}, rows)
	return text.String()
}
