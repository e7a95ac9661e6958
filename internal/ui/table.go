package ui

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"
)

// table prints rows in columns, unless there is only the heading. Through a pipe
// each row is one line. On a terminal, a cell that would push its row over the
// edge goes on in its own column of the next line, or as near to it as fits.
func table(w io.Writer, rows [][]string) {
	if len(rows) < 2 {
		return
	}
	const gap = 2
	width := widthOf(w)
	starts := make([]int, len(rows[0])+1)
	for column := range rows[0] {
		widest := 0
		for _, row := range rows {
			row[column] = abridge(clean(row[column]), width)
			if n := length(row[column]); width == 0 || n <= width/2 {
				widest = max(widest, n)
			}
		}
		starts[column+1] = starts[column] + widest + gap
	}
	for _, row := range rows {
		line := ""
		for column, cell := range row {
			if cell == "" {
				continue
			}
			start := starts[column]
			words := strings.Split(cell, " ")
			if width > 0 {
				for _, word := range words {
					start = max(0, min(start, width-length(word)))
				}
			}
			if line != "" && length(line)+gap > start {
				fmt.Fprintln(w, line)
				line = ""
			}
			lines := wrap(line+strings.Repeat(" ", start-length(line)), words, width)
			for _, full := range lines[:len(lines)-1] {
				fmt.Fprintln(w, full)
			}
			line = lines[len(lines)-1]
		}
		fmt.Fprintln(w, line)
	}
	fmt.Fprintln(w)
}

// wrap sets words after a prefix, in lines that hang below it. A width of 0 gives one line.
func wrap(prefix string, words []string, width int) (lines []string) {
	line := prefix
	for i, word := range words {
		if i > 0 && width > 0 && length(line)+1+length(word) > width {
			lines, line = append(lines, line), strings.Repeat(" ", length(prefix))
		} else if i > 0 {
			line += " "
		}
		line += word
	}
	return append(lines, line)
}

func length(text string) int { return utf8.RuneCountInString(text) }

var anonymousName = regexp.MustCompile(`(^| )([0-9a-f]{12})[0-9a-f]{52}($|[ .,:])`)

// abridge cuts the names that Docker makes up to twelve characters, where room is short.
func abridge(text string, width int) string {
	if width == 0 {
		return text
	}
	return anonymousName.ReplaceAllString(text, "$1$2$3")
}

// count writes a number of things.
func count(n int, thing string) string {
	if n != 1 {
		thing += "s"
	}
	return fmt.Sprint(n, " ", thing)
}
