package testbed

import (
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/receipt"
)

// Project is a user at a shell: a folder, a home, and an environment that points at one engine.
type Project struct {
	Engine *Engine
	// Dir is where commands run. Its base name is Compose's default project name.
	Dir string
	// Home is the private HOME, which holds XDG_STATE_HOME and DOCKER_CONFIG.
	Home string
	// Timeout is how long a command may take.
	Timeout time.Duration

	t     T
	env   map[string]string
	stdin string
	// network is the engine in whose network namespace commands run, or nil.
	network *Engine
	// seen holds the base images already loaded for this project. They are not
	// loaded twice, so that one which the test removes stays removed.
	seen map[string]bool
}

// Project makes an empty folder of that name, and a new home. Of this process's
// environment, commands inherit PATH alone.
func (e *Engine) Project(name string) *Project {
	e.t.Helper()
	parent := e.space.nextFolder("project")
	home := filepath.Join(parent, ".home")
	p := &Project{
		Engine: e, Dir: filepath.Join(parent, name), Home: home, Timeout: commandTimeout,
		t: e.t, seen: map[string]bool{},
		env: map[string]string{
			"PATH":            os.Getenv("PATH"),
			"HOME":            home,
			"XDG_STATE_HOME":  filepath.Join(home, ".local/state"),
			"DOCKER_CONFIG":   filepath.Join(home, ".docker"),
			"DOCKER_HOST":     e.Host(),
			"HOLDFAST_SETTLE": "200ms",
		},
	}
	plugins := filepath.Join(home, ".docker/cli-plugins")
	must(e.t, os.MkdirAll(p.Dir, 0o755))
	must(e.t, os.MkdirAll(plugins, 0o755))
	must(e.t, os.Symlink(e.space.path(composePlugin), filepath.Join(plugins, "docker-compose")))
	return p
}

// ParallelProject makes the test a parallel one, and gives it a project with that Compose file on a borrowed engine.
func ParallelProject(t ParallelT, name, compose string) *Project {
	t.Helper()
	t.Parallel()
	p := Borrow(t).Project(name)
	p.Write("compose.yaml", compose)
	return p
}

// Setenv sets a variable for the project's later commands.
func (p *Project) Setenv(name, value string) { p.env[name] = value }

// Unsetenv removes a variable, such as HOLDFAST_SETTLE to get the product's default.
func (p *Project) Unsetenv(name string) { delete(p.env, name) }

func (p *Project) clone() *Project {
	other := *p
	other.env = maps.Clone(p.env)
	return &other
}

// WithEnv returns the same project with one more variable set.
func (p *Project) WithEnv(name, value string) *Project {
	other := p.clone()
	other.Setenv(name, value)
	return other
}

// WithStdin returns the same project, with text as each command's standard input.
func (p *Project) WithStdin(text string) *Project {
	other := p.clone()
	other.stdin = text
	return other
}

// In returns the same user in another folder, which it makes if need be.
func (p *Project) In(dir string) *Project {
	p.t.Helper()
	other := p.clone()
	other.Dir = p.Path(dir)
	must(p.t, os.MkdirAll(other.Dir, 0o755))
	return other
}

// On returns the same user and folder, pointed at another engine, with the base images used so far.
func (p *Project) On(e *Engine) *Project {
	p.t.Helper()
	other := p.WithEnv("DOCKER_HOST", e.Host())
	other.Engine, other.seen = e, maps.Clone(p.seen)
	e.Load(slices.Collect(maps.Keys(p.seen))...)
	return other
}

// Path resolves a name against the project's folder.
func (p *Project) Path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(p.Dir, name)
}

// Write writes a file, and the folders above it. If text starts with a newline,
// that and each line's leading tabs are dropped, so that YAML can be indented
// with the Go around it. A file that starts with #! is made executable.
func (p *Project) Write(name, text string) {
	p.t.Helper()
	if body, indented := strings.CutPrefix(text, "\n"); indented {
		var b strings.Builder
		for line := range strings.Lines(body) {
			b.WriteString(strings.TrimLeft(line, "\t"))
		}
		text = b.String()
	}
	mode := fs.FileMode(0o644)
	if strings.HasPrefix(text, "#!") {
		mode = 0o755
	}
	must(p.t, os.MkdirAll(filepath.Dir(p.Path(name)), 0o755))
	must(p.t, os.WriteFile(p.Path(name), []byte(text), mode))
	p.loadImagesIn(text)
}

// Read returns a file's contents.
func (p *Project) Read(name string) string {
	p.t.Helper()
	text, err := os.ReadFile(p.Path(name))
	must(p.t, err)
	return string(text)
}

// Copy fills the project from a folder of the checkout, such as "examples/shop".
func (p *Project) Copy(folder string) {
	p.t.Helper()
	files := os.DirFS(Path(p.t, folder))
	must(p.t, os.CopyFS(p.Dir, files))
	must(p.t, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			p.loadImagesIn(p.Read(name))
		}
		return err
	}))
}

func (p *Project) loadImagesIn(text string) {
	p.t.Helper()
	for _, image := range baseImagesIn(text) {
		if !p.seen[image] {
			p.Engine.Load(image)
			p.seen[image] = true
		}
	}
}

// Holdfast runs bin/holdfast, as `make build` left it.
func (p *Project) Holdfast(args ...string) Result {
	p.t.Helper()
	return p.StartHoldfast(args...).Wait()
}

// HoldfastApart runs bin/holdfast where the engine's vault and data cannot be seen, as from another machine.
func (p *Project) HoldfastApart(args ...string) Result {
	p.t.Helper()
	const hide = `mount -t tmpfs none "$1"; mount -t tmpfs none "$2"; shift 2; exec "$@"`
	must(p.t, os.MkdirAll(p.Engine.Vault(), 0o700))
	return p.Run("unshare", append([]string{"--mount", "sh", "-ec", hide, "sh", p.Engine.Vault(), p.Engine.DataRoot(), Path(p.t, "bin/holdfast")}, args...)...)
}

// Report runs Holdfast with --json, asserts its exit status, and returns its receipt.
func (p *Project) Report(status int, args ...string) (r receipt.Receipt) {
	p.t.Helper()
	p.Holdfast(append(slices.Clone(args), "--json")...).Exits(status).JSON(&r)
	return r
}

// StartHoldfast runs bin/holdfast in the background.
func (p *Project) StartHoldfast(args ...string) *Process {
	p.t.Helper()
	// Looking at both also tells `go test` that its cached results depend on them.
	for _, program := range []string{"bin/holdfast", "bin/holdfast-agent"} {
		if _, err := os.Stat(Path(p.t, program)); err != nil {
			p.t.Fatalf("run `make build` first: %v", err)
		}
	}
	return p.Start(Path(p.t, "bin/holdfast"), args...)
}

// Compose runs plain `docker compose`.
func (p *Project) Compose(args ...string) Result {
	p.t.Helper()
	return p.Docker(append([]string{"compose"}, args...)...)
}

// Docker runs `docker`.
func (p *Project) Docker(args ...string) Result {
	p.t.Helper()
	return p.Run("docker", args...)
}

// Run runs any program in the project's folder and environment.
func (p *Project) Run(program string, args ...string) Result {
	p.t.Helper()
	return p.Start(program, args...).Wait()
}

// Start is Run in the background.
func (p *Project) Start(program string, args ...string) *Process {
	p.t.Helper()
	p.loadImagesIn(strings.Join(args, " "))
	cmd := exec.Command(program, args...)
	if p.network != nil {
		cmd = exec.Command(Path(p.t, "scripts/engine"), append([]string{"exec", p.network.Dir, program}, args...)...)
	}
	cmd.Dir = p.Dir
	for name, value := range p.env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if p.stdin != "" {
		cmd.Stdin = strings.NewReader(p.stdin)
	}
	return start(p.t, cmd, p.Timeout)
}
