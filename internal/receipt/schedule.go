package receipt

import "time"

// Schedule is a project's scheduled run.
type Schedule struct {
	// Name is that of its units.
	Name string `json:"name"`
	// Runner is "system timer", "user timer" or "cron".
	Runner string `json:"runner"`
	Times  string `json:"times"`
	// Command runs it once, and CronLine is the line to add to a crontab.
	Command  string `json:"command"`
	CronLine string `json:"cron_line,omitempty"`
	Push     string `json:"push,omitempty"`
	// OnSuccess and OnFailure are only the hosts of the URLs.
	OnSuccess string `json:"on_success,omitempty"`
	OnFailure string `json:"on_failure,omitempty"`
	// Next is as systemd prints it. Failed lists the commands that failed in the last run.
	Next    string    `json:"next,omitempty"`
	LastRun time.Time `json:"last_run,omitzero"`
	Failed  []string  `json:"failed,omitempty"`
}
