package schedule

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/fault"
)

const minutesInDay = 24 * 60

// Times are the same times of each day, which both systemd and cron can say.
type Times struct {
	// Every is the minutes between runs, and At the minute of the day of one of them.
	Every, At int
}

// ParseTimes reads the values of --every and --at.
func ParseTimes(every time.Duration, at string) (Times, error) {
	clock, err := time.Parse("15:04", at)
	if err != nil {
		return Times{}, fault.Inputf("--at is %q, and must be a time such as 03:30", at)
	}
	t := Times{Every: int(every / time.Minute), At: 60*clock.Hour() + clock.Minute()}
	if every%time.Minute != 0 {
		t.Every = 0
	}
	return t, t.Validate()
}

// Validate rejects times that would differ from hour to hour, or from day to day.
func (t Times) Validate() error {
	if t.Every < 1 || t.At < 0 || 60%t.Every != 0 && (t.Every%60 != 0 || minutesInDay%t.Every != 0) {
		return fault.Inputf("--every must be minutes that divide an hour or hours that divide a day, such as 15m, 6h or 24h")
	}
	return nil
}

// fields returns the hours and the minutes, each as a list or as "*".
func (t Times) fields() (hours, minutes string) {
	list := func(first, step, end int) string {
		if step == 1 {
			return "*"
		}
		var values []string
		for n := first % step; n < end; n += step {
			values = append(values, strconv.Itoa(n))
		}
		return strings.Join(values, ",")
	}
	return list(t.At/60, max(1, t.Every/60), 24), list(t.At%60, min(t.Every, 60), 60)
}

func (t Times) calendar() string {
	hours, minutes := t.fields()
	return fmt.Sprintf("*-*-* %s:%s:00", hours, minutes)
}

func (t Times) String() string {
	at := fmt.Sprintf("%02d:%02d", t.At/60, t.At%60)
	switch {
	case t.Every == minutesInDay:
		return "every day at " + at
	case t.Every%60 == 0:
		return fmt.Sprintf("every %d h, counted from %s", t.Every/60, at)
	}
	return fmt.Sprintf("every %d min, counted from %s", t.Every, at)
}
