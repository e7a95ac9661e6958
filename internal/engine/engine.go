// Package engine is Holdfast's one door to the Docker and Compose SDKs.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/cli/cli/command"
	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/flags"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"
	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"

	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
)

// Reporter receives what the SDKs have to say.
type Reporter interface {
	// Event is a change of state, such as "Container shop-db-1" being "Started".
	Event(subject, text string)
	Warn(text string)
	// Output takes a build's log.
	Output() io.Writer
}

// Engine is a Docker engine, as DOCKER_HOST or the current context names it.
type Engine struct {
	cli    *command.DockerCli
	report Reporter
	// address is empty for the default one, and does not count under a context.
	address string
	// raw checks no fence. It is for looking, and for Holdfast's own helpers.
	raw   client.APIClient
	api   *fenced
	pools *pools
	// view is set by Through.
	view func([]facts.Container) []facts.Container
}

// Open reads the client's configuration. It does not connect. host is an address
// or the name of a context, or empty for the engine that the environment names.
func Open(report Reporter, host string) (*Engine, error) {
	options := flags.NewClientOptions()
	set := pflag.NewFlagSet("docker", pflag.ContinueOnError)
	options.InstallFlags(set) // the only way to the defaults from DOCKER_TLS_VERIFY and its kin
	options.SetDefaultOptions(set)
	address := os.Getenv(client.EnvOverrideHost)
	if strings.Contains(host, "://") {
		options.Hosts, address = []string{host}, host
	} else {
		options.Context = host
	}
	cli, err := command.NewDockerCli(command.WithCombinedStreams(report.Output()))
	if err != nil {
		return nil, err
	}
	raw, err := command.NewAPIClientFromFlags(options, config.LoadDefaultConfigFile(io.Discard))
	if err != nil {
		return nil, fault.Inputf("choose a Docker engine: %w", err)
	}
	if err := cli.Initialize(options, command.WithAPIClient(raw)); err != nil {
		return nil, err
	}
	routeWarnings(report)
	e := &Engine{address: address, cli: cli, report: report, raw: raw, api: &fenced{APIClient: raw}, pools: &pools{}}
	if strings.HasPrefix(e.Endpoint(), "ssh://") {
		err = e.relink(paced(raw.Dialer()))
	}
	return e, err
}

// Address is the engine's address, or the name of its context.
func (e *Engine) Address() string {
	if name := e.cli.CurrentContext(); name != command.DefaultContextName {
		return "context " + name
	}
	return cmp.Or(e.address, client.DefaultDockerHost)
}

// Fence makes every later call that changes the app's containers, networks
// or volumes ask check first. Docker itself knows no fence.
func (e *Engine) Fence(check func(context.Context) error) { e.api.check = check }

// Close releases the connections.
func (e *Engine) Close() error { return e.raw.Close() }

// Info is who an engine is.
type Info struct {
	ID string
	// Name is the name of its host.
	Name     string
	DataRoot string
	// Arch is in Go's spelling.
	Arch string
	// Node is its id in a swarm, or "".
	Node    string
	Manager bool
	Now     time.Time
}

// Info asks the engine who it is.
func (e *Engine) Info(ctx context.Context) (Info, error) {
	const patience = 30 * time.Second
	asking, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	reply, err := e.pools.info.share(asking, func() (client.SystemInfoResult, error) { return e.raw.Info(asking, client.InfoOptions{}) })
	if err != nil {
		return Info{}, fmt.Errorf("cannot reach the Docker engine at %s: %w", e.Address(), err)
	}
	if reply.Info.OSType != "linux" {
		return Info{}, fault.Inputf("the engine runs %s containers; Holdfast needs Linux ones", reply.Info.OSType)
	}
	if reply.Info.InitBinary == "" && e.isPodman(asking) { // Docker names one, and is spared the question
		return Info{}, fault.As(errors.ErrUnsupported, fault.Inputf("the engine at %s is Podman, which creates missing storage where Docker reports it, so Holdfast could not protect data there; point DOCKER_HOST at a Docker engine", e.Address()))
	}
	info := Info{ID: reply.Info.ID, Name: reply.Info.Name, DataRoot: reply.Info.DockerRootDir, Arch: reply.Info.Architecture}
	info.Node, info.Manager = reply.Info.Swarm.NodeID, reply.Info.Swarm.ControlAvailable
	if arch, differs := map[string]string{"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm"}[info.Arch]; differs {
		info.Arch = arch
	}
	info.Now, err = time.Parse(time.RFC3339Nano, reply.Info.SystemTime)
	return info, err
}

func (e *Engine) isPodman(ctx context.Context) bool {
	reply, err := e.raw.ServerVersion(ctx, client.ServerVersionOptions{})
	return err == nil && slices.ContainsFunc(reply.Components, func(c system.ComponentVersion) bool { return c.Name == "Podman Engine" })
}

// Disconnected reports whether err leaves it open what the engine did.
func Disconnected(err error) bool {
	var socket *net.OpError
	return client.IsErrConnectionFailed(err) || errors.As(err, &socket) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET)
}

// gone makes the absence of a thing no error.
func gone(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

// warnings passes on what the SDKs log, each line once.
type warnings struct {
	report Reporter
	seen   sync.Map
}

func routeWarnings(report Reporter) {
	logrus.SetOutput(io.Discard)
	logrus.StandardLogger().ReplaceHooks(logrus.LevelHooks{})
	logrus.AddHook(&warnings{report: report})
}

func (w *warnings) Levels() []logrus.Level {
	return []logrus.Level{logrus.ErrorLevel, logrus.WarnLevel}
}

func (w *warnings) Fire(entry *logrus.Entry) error {
	// A stack's file may need its version.
	if _, repeated := w.seen.LoadOrStore(entry.Message, true); !repeated && !strings.Contains(entry.Message, "the attribute `version` is obsolete") {
		w.report.Warn(entry.Message)
	}
	return nil
}
