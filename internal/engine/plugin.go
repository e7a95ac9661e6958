package engine

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/docker/cli/cli-plugins/metadata"
	"github.com/docker/cli/cli-plugins/socket"
	"github.com/docker/cli/cli/command"
	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/flags"
	"github.com/moby/moby/client"
	"github.com/spf13/pflag"

	"github.com/holdfast/holdfast/internal/fault"
)

// PluginQuery is the command by which Docker asks a plugin for its PluginMetadata.
const PluginQuery = metadata.MetadataSubcommandName

// PluginMetadata is what a Docker CLI plugin says of itself.
type PluginMetadata = metadata.Metadata

// DockerLine is a command line of `docker`, which a plugin gets whole.
type DockerLine struct {
	// Args is what follows Docker's own flags.
	Args []string

	set     *pflag.FlagSet
	options *flags.ClientOptions
}

// ParseDockerLine reads Docker's own flags. It fails if the line starts with any other.
func ParseDockerLine(args []string) (DockerLine, error) {
	l := DockerLine{set: pflag.NewFlagSet("docker", pflag.ContinueOnError), options: flags.NewClientOptions()}
	l.options.InstallFlags(l.set)
	help := l.set.BoolP("help", "h", false, "")
	l.set.SetInterspersed(false)
	l.set.SetOutput(io.Discard)
	err := l.set.Parse(args)
	if l.Args = l.set.Args(); *help {
		l.Args = append([]string{"help"}, l.Args...)
	}
	return l, err
}

// Adopt turns the flags into this process's environment, so that a rehearsal's
// check, a schedule and every other child reach the same engine. It returns the
// flags that chose the configuration and the engine. cancel is called when
// `docker` is told to stop, or ends.
func (l DockerLine) Adopt(cancel func()) (configFlags, engineFlags []string, err error) {
	l.set.Visit(func(f *pflag.Flag) {
		if strings.HasPrefix(f.Name, "tls") { // no variable says what these do
			err = fault.Inputf("docker's --%s does not reach Holdfast; put the certificates in a context, or set DOCKER_TLS_VERIFY and DOCKER_CERT_PATH", f.Name)
		}
	})
	name, hosts := l.options.Context, l.options.Hosts
	if err != nil {
		return nil, nil, err
	} else if name != "" && len(hosts) > 0 {
		return nil, nil, fault.Inputf("docker takes --context or --host, and not both")
	}
	if l.set.Changed("config") && l.options.ConfigDir != "" {
		dir, err := filepath.Abs(l.options.ConfigDir)
		if err := errors.Join(err, os.Setenv(config.EnvOverrideConfigDir, dir)); err != nil {
			return nil, nil, err
		}
		config.SetDir(dir)
		configFlags = []string{"--config", dir}
	}
	if len(hosts) > 0 {
		engineFlags, name = []string{"-H", hosts[0]}, command.DefaultContextName
		err = os.Setenv(client.EnvOverrideHost, hosts[0])
	} else if name != "" {
		engineFlags = []string{"--context", name}
	}
	if name != "" {
		err = errors.Join(err, os.Setenv(command.EnvOverrideContext, name))
	}
	if name != "" && name != command.DefaultContextName { // the variable would win over the context
		err = errors.Join(err, os.Unsetenv(client.EnvOverrideHost))
	}
	socket.ConnectAndWait(cancel)
	return configFlags, engineFlags, errors.Join(err, os.Unsetenv(socket.EnvKey), os.Unsetenv(metadata.ReexecEnvvar))
}
