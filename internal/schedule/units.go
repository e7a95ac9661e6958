package schedule

import (
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/internal/fault"
)

// serviceUnit goes through sh, since systemd takes no program whose path has a quote or a backslash.
func serviceUnit(j Job, command []string) string {
	words := []string{"/bin/sh", "-c", unitWord(`exec "$0" "$@"`)}
	for _, word := range command {
		words = append(words, unitWord(word))
	}
	after := ""
	if j.Runner == SystemTimer { // a user's manager knows neither unit
		after = "Wants=network-online.target\nAfter=network-online.target docker.service\n"
	}
	return fmt.Sprintf(`[Unit]
Description=Holdfast restore points of %s
%s
[Service]
Type=oneshot
SyslogIdentifier=holdfast
KillMode=mixed
ExecStart=%s
`, j.Project, after, strings.Join(words, " "))
}

func timerUnit(j Job) string {
	return fmt.Sprintf(`[Unit]
Description=Holdfast restore points of %s, %s

[Timer]
OnCalendar=%s
Persistent=true

[Install]
WantedBy=timers.target
`, j.Project, j.Times, j.Times.calendar())
}

// unitWord keeps a word of ExecStart from being split, or read as a specifier, a variable or an escape.
func unitWord(word string) string {
	var b strings.Builder
	for _, c := range []byte(word) {
		switch {
		case c == '%' || c == '$':
			b.Write([]byte{c, c})
		case c == '"' || c == '\\':
			b.Write([]byte{'\\', c})
		case c < ' ' || c == 0x7f:
			fmt.Fprintf(&b, `\x%02x`, c)
		default:
			b.WriteByte(c)
		}
	}
	return `"` + b.String() + `"`
}

// cronLine puts each % outside the quotes, where it is right whether or not cron
// takes the backslash away, and lets no backslash stand before another or before a %.
func cronLine(t Times, command []string) (string, error) {
	var words []string
	for _, word := range command {
		if strings.ContainsAny(word, "\n\r") {
			return "", fault.Inputf("cron cannot run %q, which has a line break", word)
		}
		words = append(words, "'"+strings.NewReplacer("'", `'"'"'`, "%", `'\%'`, `\`, `\''`).Replace(word)+"'")
	}
	hours, minutes := t.fields()
	return fmt.Sprintf("%s %s * * * %s >/dev/null", minutes, hours, strings.Join(words, " ")), nil
}
