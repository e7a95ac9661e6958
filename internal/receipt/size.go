package receipt

import "github.com/docker/go-units"

// Size writes a number of bytes for a person.
func Size(bytes int64) string {
	return units.CustomSize("%.4g %s", float64(bytes), 1024, []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB"})
}
