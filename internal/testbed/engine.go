package testbed

import (
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

const commandTimeout = 3 * time.Minute

// Engine is a private Docker engine, in the hands of one test.
type Engine struct {
	// Dir holds the socket, the log, the data root and Holdfast's vault.
	Dir string

	t     T
	space *workspace
}

// NewEngine starts an engine that is destroyed when the test ends. Use it for a
// test that stops the engine or tampers with its folder; otherwise see [Borrow].
func NewEngine(t T) *Engine {
	t.Helper()
	space := shared(t)
	e := &Engine{Dir: space.nextFolder("engine"), t: t, space: space}
	t.Cleanup(e.Destroy)
	e.Start()
	return e
}

// Host is the engine's address, as DOCKER_HOST takes it.
func (e *Engine) Host() string { return "unix://" + filepath.Join(e.Dir, "docker.sock") }

// DataRoot is where the engine keeps images, containers and volumes.
func (e *Engine) DataRoot() string { return filepath.Join(e.Dir, "data") }

// Vault is where Holdfast keeps its vault by default.
func (e *Engine) Vault() string {
	return filepath.Join(e.Dir, "holdfast-"+filepath.Base(e.DataRoot()))
}

// VolumeDir is the folder that holds a local volume's files.
func (e *Engine) VolumeDir(name string) string {
	return filepath.Join(e.DataRoot(), "volumes", name, "_data")
}

// Start starts a stopped engine, which applies restart policies as at boot.
func (e *Engine) Start() {
	e.t.Helper()
	e.script("engine", "start", e.Dir).OK()
}

// Stop shuts the engine down as a reboot would. Containers get two seconds to stop.
func (e *Engine) Stop() {
	e.t.Helper()
	e.script("engine", "stop", e.Dir).OK()
}

// Restart stops the engine, runs any actions while it is down, and starts it again.
func (e *Engine) Restart(whileDown ...func()) {
	e.t.Helper()
	e.Stop()
	for _, action := range whileDown {
		action()
	}
	e.Start()
}

// Destroy kills the engine and deletes Dir. Start then gives a blank engine at the same address.
func (e *Engine) Destroy() {
	e.t.Helper()
	e.script("engine", "destroy", e.Dir).OK()
}

// InNetwork runs a program of this machine where the engine's published ports can be reached.
func (e *Engine) InNetwork(command ...string) Result {
	e.t.Helper()
	return e.script("engine", append([]string{"exec", e.Dir}, command...)...)
}

func (e *Engine) script(name string, args ...string) Result {
	e.t.Helper()
	return e.quietly(exec.Command(e.space.path("scripts/"+name), args...))
}

// docker is for the test bed's own housekeeping, which stays out of the test's log.
func (e *Engine) docker(args ...string) Result {
	e.t.Helper()
	return e.quietly(exec.Command("docker", args...))
}

func (e *Engine) quietly(cmd *exec.Cmd) Result {
	e.t.Helper()
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "DOCKER_HOST=" + e.Host(),
		"DOCKER_CONFIG=" + filepath.Join(e.Dir, "client")}, cmd.Env...)
	return start(e.t, cmd, commandTimeout).wait()
}
