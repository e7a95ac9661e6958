package ui

import (
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/fault"
)

// Docker is the flags that stood between `docker` and `holdfast`. Each printed
// command repeats them, or it would act on another engine. Nil changes nothing.
type Docker struct {
	// Config chooses the client's configuration, and Engine an engine.
	Config, Engine []string
}

func (d *Docker) program(engine []string) string {
	return fault.Shell(slices.Concat([]string{"docker"}, d.Config, engine)...)
}

// shellWord matches a word as fault.Shell writes it, so that quoted text is never taken for a command.
var shellWord = regexp.MustCompile(`(?:'[^']*'|"[^"]*"|[^ '"])+`)

// command respells each docker and holdfast command of a line that joins them with &&.
func (d *Docker) command(line string) string {
	if d == nil {
		return line
	}
	first, engine := true, d.Engine
	return shellWord.ReplaceAllStringFunc(line, func(word string) string {
		switch {
		case word == "&&":
			first, engine = true, d.Engine
		case !first:
		case strings.HasPrefix(word, "DOCKER_"): // it is meant for the engine that this names
			engine = nil
		default:
			if first = false; word == "docker" {
				return d.program(engine)
			} else if word == "holdfast" {
				return d.program(engine) + " holdfast"
			}
		}
		return word
	})
}

// prose respells the commands that a sentence suggests.
func (d *Docker) prose(text string) string {
	docker := "`" + d.program(d.Engine)
	return strings.NewReplacer("`holdfast ", docker+" holdfast ", "`docker compose -p ", docker+" compose -p ").Replace(text)
}

// viaDocker is a stream on which prose is respelt.
type viaDocker struct {
	io.Writer
	docker *Docker
}

func (d *Docker) stream(w io.Writer) io.Writer {
	if d == nil {
		return w
	}
	return viaDocker{w, d}
}
