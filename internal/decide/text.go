package decide

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/internal/fault"
)

// yamlText writes text so that YAML and Compose's interpolation leave it as it is.
func yamlText(text string) string { return strconv.Quote(strings.ReplaceAll(text, "$", "$$")) }

func serviceEdit(service string, lines ...string) string {
	return fmt.Sprintf("services:\n  %s:\n    %s", service, strings.Join(lines, "\n    "))
}

// markEphemeral is the way out for data that the user can do without.
func markEphemeral(service, path string) fault.WayOut {
	return fault.WayOut{When: "If it may be lost", Edit: serviceEdit(service, "x-holdfast:", "  ephemeral: ["+yamlText(path)+"]"), Again: []string{}}
}

// mountVolume is the way out that gives a folder a volume of its own.
func mountVolume(when, service, dir string, command ...string) fault.WayOut {
	key := service + "-data"
	return fault.WayOut{When: when, Edit: serviceEdit(service, "volumes: ["+yamlText(key+":"+dir)+"]") + "\nvolumes:\n  " + key + ":", Args: command}
}
