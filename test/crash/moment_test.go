package crash

import (
	"fmt"
	"regexp"
	"slices"
	"syscall"

	"github.com/holdfast/holdfast/internal/testbed"
)

// moment is the nth time that a command names a step, or that the engine has
// done a call whose reply the command has yet to see.
type moment struct {
	name string
	nth  int
	call bool
}

func step(name string) moment { return moment{name: name, nth: 1} }
func call(name string) moment { return moment{name: name, nth: 1, call: true} }

func (m moment) String() string {
	kind := "step"
	if m.call {
		kind = "call"
	}
	return fmt.Sprintf("%s %q #%d", kind, m.name, m.nth)
}

// last is the moment of the last of the names.
func last(names []string, call bool) moment {
	m := moment{name: names[len(names)-1], call: call}
	for _, name := range names {
		if name == m.name {
			m.nth++
		}
	}
	return m
}

func momentsOf(names []string, call bool) []moment {
	var moments []moment
	for i := range names {
		moments = append(moments, last(names[:i+1], call))
	}
	return moments
}

// survey runs a command undisturbed, and returns its steps and its calls.
func (a *app) survey(args ...string) (steps, calls []moment) {
	a.t.Helper()
	a.proxy.reset(nil)
	var names []string
	for _, match := range stepLine.FindAllStringSubmatch(a.Holdfast(append(args, "--verbose")...).OK().Stderr, -1) {
		names = append(names, match[1])
	}
	if !slices.Contains(names, "done") || len(a.proxy.seen()) == 0 {
		a.t.Fatalf("%v went through the steps %v and the calls %v", args, names, a.proxy.seen())
	}
	return momentsOf(names, false), momentsOf(a.proxy.seen(), true)
}

// held is a command that waits at a moment. Its agents still hear from it.
type held struct {
	*testbed.Process
	letGo func()
}

// hold starts a command, and returns once it has come to the moment.
func (a *app) hold(at moment, args ...string) held {
	a.t.Helper()
	if !at.call {
		a.proxy.reset(nil)
		command := a.HoldNth(at.name, at.nth, args...)
		return held{command, func() { command.Signal(syscall.SIGUSR1) }}
	}
	a.t.Logf("======== %v at %v", args, at)
	t := &trap{moment: at, released: make(chan struct{})}
	a.proxy.reset(t)
	command := a.StartHoldfast(append(slices.Clone(args), "--verbose")...)
	testbed.Eventually(a.t, at.String(), func() bool { return t.sprung.Load() || !command.Running() })
	if !t.sprung.Load() {
		a.t.Fatalf("never came to %v, only to %q:\n%v", at, a.proxy.seen(), command.Wait())
	}
	return held{command, func() { close(t.released) }}
}

// resume lets the command go on to its end.
func (h held) resume() testbed.Result {
	h.letGo()
	return h.Wait()
}

func (h held) kill() {
	h.Signal(syscall.SIGKILL)
	h.Wait().Exits(128 + int(syscall.SIGKILL))
	h.letGo()
}

// chosen returns the moments that -moments selects.
func chosen(all []moment) []moment {
	wanted := regexp.MustCompile(*only)
	return slices.DeleteFunc(all, func(m moment) bool { return !wanted.MatchString(m.name) })
}

// some returns all the moments with -thorough, and otherwise the few.
func some(all []moment, few ...moment) []moment {
	if *thorough {
		return all
	}
	return few
}

// inTurn returns the choice for the ith moment, or with -thorough all of them.
func inTurn(i int, choices ...string) []string {
	if *thorough {
		return choices
	}
	return choices[i%len(choices):][:1]
}

// spaced returns all the moments with -thorough or -moments, and otherwise every sixth.
func spaced(all []moment) (few []moment) {
	if *thorough || *only != "" {
		return all
	}
	for group := range slices.Chunk(all, 6) {
		few = append(few, group[len(group)-1])
	}
	return few
}
