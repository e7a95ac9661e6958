// Package measure takes figures side by side, and prints them beside their targets.
//
// Contenders take turns, so that each round sees the same disk and the same
// neighbours. A figure is the median over the rounds, and a ratio is the median
// of the rounds' own ratios.
package measure

import (
	"fmt"
	"iter"
	"slices"
	"strings"
)

// Turns yields each of n contenders once. Each round begins with another.
func Turns(round, n int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for turn := range n {
			if !yield((round + turn) % n) {
				return
			}
		}
	}
}

// Series holds one figure for each round.
type Series []float64

// Median returns the middle figure, or the mean of the middle two.
func (s Series) Median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func (s Series) with(other Series, combine func(a, b float64) float64) Series {
	out := make(Series, len(s))
	for i := range s {
		out[i] = combine(s[i], other[i])
	}
	return out
}

// Over returns the ratio of s to other.
func (s Series) Over(other Series) float64 {
	return s.with(other, func(a, b float64) float64 { return a / b }).Median()
}

// Minus subtracts round by round.
func (s Series) Minus(other Series) Series {
	return s.with(other, func(a, b float64) float64 { return a - b })
}

// Least returns the series with the lowest median, leaving out empty ones.
func Least(all ...Series) (least Series) {
	for _, s := range all {
		if len(s) > 0 && (least == nil || s.Median() < least.Median()) {
			least = s
		}
	}
	return least
}

// Format prints the median, or a dash if nothing was measured.
func (s Series) Format(verb string) string {
	if len(s) == 0 {
		return "-"
	}
	return fmt.Sprintf(verb, s.Median())
}

// AtLeast shows a figure beside the least that is wanted.
func AtLeast(got, target float64) string { return verdict(got, "≥", target, got >= target) }

// AtMost shows a figure beside the most that is wanted.
func AtMost(got, target float64) string { return verdict(got, "≤", target, got <= target) }

func verdict(got float64, sign string, target float64, met bool) string {
	text := fmt.Sprintf("%.2f (%s %.3g)", got, sign, target)
	if !met {
		text += " MISSED"
	}
	return text
}

// Header starts a Markdown table, whose first column holds names and the others figures.
func Header(titles ...string) {
	fmt.Println()
	Row(titles...)
	fmt.Println("|---|" + strings.Repeat("--:|", len(titles)-1))
}

// Row prints one line of a table.
func Row(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }
