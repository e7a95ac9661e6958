// Package testbed runs Holdfast, Compose and Docker through their real command
// lines, on private engines, for end-to-end tests and benchmarks. It needs root.
//
//	t.Parallel()
//	p := testbed.Borrow(t).Project("shop")
//	p.Write("compose.yaml", `
//		services:
//		  app: {image: localhost/busybox, volumes: [data:/data]}
//		volumes: {data: {}}`)
//	p.Holdfast("up").OK()
//	token := p.PutToken("app", "/data")
//	p.Compose("down", "-v").OK()
//	p.Holdfast("up").OK()
//	p.WantToken("app", "/data", token)
//
// Whatever goes wrong ends the test through [T.Fatalf], so call these methods
// from the test's own goroutine; [Project.Start] runs commands side by side.
// Engines and folders are removed even if the process is killed.
package testbed

import (
	"errors"
	"fmt"
	"runtime"
	"time"
)

// T is the part of *testing.T that the test bed uses. [Run] supplies one to programs.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// ParallelT is a T that can run beside others.
type ParallelT interface {
	T
	Parallel()
}

// Run calls body outside a test, then its clean-ups. It returns what was passed to Fatalf.
func Run(body func(T)) error {
	var p program
	p.call(func() { body(&p) })
	for len(p.cleanups) > 0 {
		last := p.cleanups[len(p.cleanups)-1]
		p.cleanups = p.cleanups[:len(p.cleanups)-1]
		p.call(last)
	}
	return p.err
}

type program struct {
	cleanups []func()
	err      error
}

func (p *program) Helper()             {}
func (p *program) Logf(string, ...any) {}
func (p *program) Cleanup(f func())    { p.cleanups = append(p.cleanups, f) }

func (p *program) Fatalf(format string, args ...any) {
	p.err = errors.Join(p.err, fmt.Errorf(format, args...))
	runtime.Goexit()
}

// call gives f a goroutine for Fatalf to end.
func (p *program) call(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}

// patience is generous because it only ever runs out in a test that is failing.
const patience = time.Minute

// Eventually waits until done returns true, and fails if that takes a minute.
func Eventually(t T, what string, done func() bool) {
	t.Helper()
	if !poll(done) {
		t.Fatalf("waited %v for %s", patience, what)
	}
}

func poll(done func() bool) bool {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// Must ends the test if err is not nil.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// must is for the test bed's own errors. By their prefix, test/mutate tells them from a caught mutation.
func must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("test bed: %v", err)
	}
}
