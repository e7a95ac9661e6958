package schedule

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// The fields that cron and systemd get name the time asked for, and every so many minutes from it.
func FuzzTimes(f *testing.F) {
	f.Add(int64(15*time.Minute), "03:30")
	f.Add(int64(6*time.Hour), "23:59")
	f.Fuzz(func(t *testing.T, every int64, at string) {
		times, err := ParseTimes(time.Duration(every), at)
		if err != nil {
			return
		}
		has := func(field string, n int) bool {
			return field == "*" || slices.Contains(strings.Split(field, ","), strconv.Itoa(n))
		}
		hours, minutes := times.fields()
		for m := range minutesInDay {
			due := time.Duration(m-times.At)*time.Minute%time.Duration(every) == 0
			if due != (has(hours, m/60) && has(minutes, m%60)) {
				t.Fatalf("%v is written as hours %s and minutes %s, which is wrong for minute %d", times, hours, minutes, m)
			}
		}
	})
}
