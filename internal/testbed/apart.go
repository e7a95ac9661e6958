package testbed

import "os"

// HoldfastApart runs bin/holdfast where the engine's vault and data cannot be seen, as from another machine.
func (p *Project) HoldfastApart(args ...string) Result {
	p.t.Helper()
	const hide = `mount -t tmpfs none "$1"; mount -t tmpfs none "$2"; shift 2; exec "$@"`
	must(p.t, os.MkdirAll(p.Engine.Vault(), 0o700))
	return p.Run("unshare", append([]string{"--mount", "sh", "-ec", hide, "sh", p.Engine.Vault(), p.Engine.DataRoot(), Path(p.t, "bin/holdfast")}, args...)...)
}
