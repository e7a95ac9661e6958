package measure

import (
	"slices"
	"testing"
)

func TestARatioComparesEachRoundWithItself(t *testing.T) {
	// The medians are 4 and 3, and no round has that ratio.
	if got := (Series{2, 4, 90}).Over(Series{1, 3, 45}); got != 2 {
		t.Errorf("got %v, want 2", got)
	}
}

func TestTheMedianOfTwoFavoursNeither(t *testing.T) {
	if got := (Series{3, 1}).Median(); got != 2 {
		t.Errorf("got %v, want 2", got)
	}
}

func TestEachRoundBeginsWithAnotherContender(t *testing.T) {
	if got := slices.Collect(Turns(4, 3)); !slices.Equal(got, []int{1, 2, 0}) {
		t.Errorf("got %v, want 1 2 0", got)
	}
}

func TestAPeerThatCannotCompeteIsNotTheFastest(t *testing.T) {
	if got := Least(Series{5}, nil, Series{4}); !slices.Equal(got, Series{4}) {
		t.Errorf("got %v, want 4", got)
	}
}

func TestAMissIsNotRoundedAway(t *testing.T) {
	for got, want := range map[string]string{
		AtLeast(1.999, 2): "2.00 (≥ 2) MISSED", AtLeast(2, 2): "2.00 (≥ 2)",
		AtMost(1.101, 1.1): "1.10 (≤ 1.1) MISSED", AtMost(1, 1.1): "1.00 (≤ 1.1)",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
