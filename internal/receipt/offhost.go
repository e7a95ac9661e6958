package receipt

import "time"

// Offhost is when the newest point at a destination was taken, as of the last push or pull.
type Offhost struct {
	Destination string    `json:"destination"`
	Taken       time.Time `json:"taken"`
	Seen        time.Time `json:"seen"`
}
