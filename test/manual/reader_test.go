package manual

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/testbed"
)

// reader is a user who follows a page in one shell, and answers yes to each question.
type reader struct {
	*testbed.Project
	t *testing.T
	// standIns are pairs: what the page says for a host or a path, and what is typed in its place.
	standIns []string
}

func (r *reader) standIn(printed, typed string) { r.standIns = append(r.standIns, printed, typed) }

// foreign matches what would reach beyond the test's own engines, servers and folders.
var foreign = regexp.MustCompile(`\bexample\.com|ssh://|/root/|/mnt/|\bsudo\b`)

func (r *reader) run(c command) {
	typed := strings.NewReplacer(r.standIns...).Replace(c.text)
	if name := foreign.FindString(strings.NewReplacer(blanked(r.standIns)...).Replace(c.text)); name != "" {
		r.t.Fatalf("%s: %s needs a stand-in", c.text, name)
	}
	status, output := r.inTerminal(typed)
	for i := 0; i < len(r.standIns); i += 2 {
		output = strings.ReplaceAll(output, r.standIns[i+1], r.standIns[i])
	}
	r.t.Logf("$ %s\n%s", c.text, output)
	if status != c.status() {
		r.t.Fatalf("%s: exit status %d, want %d", c.text, status, c.status())
	}
	rest := general(output)
	for _, line := range c.shown {
		var found bool
		if _, rest, found = strings.Cut(rest, strings.TrimSuffix(general(line), " ")); !found {
			r.t.Fatalf("%s: the page shows this line, and the output does not have it there:\n%s", c.text, line)
		}
	}
}

func blanked(pairs []string) (blanks []string) {
	for i := 0; i < len(pairs); i += 2 {
		blanks = append(blanks, pairs[i], "")
	}
	return blanks
}

var varying = regexp.MustCompile(`\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|\b[0-9a-f]{6,}\b|[\d.]+ (B|[KMG]iB)\b|\b[\d.]+m?s\b|(less than a|about a|\d+) (second|minute)s? ago|\d+ to (bring|rewrite|remove)`)

// general takes out of text what differs from run to run, and where its lines break.
func general(text string) string {
	return varying.ReplaceAllString(" "+strings.Join(strings.Fields(text), " ")+" ", "*")
}

// erased matches colours, and a progress line that a later one has taken the place of.
var erased = regexp.MustCompile(`.*\r\x1b\[K|\x1b\[[\d;]*m`)

// inTerminal runs a line with the folder and the variables that the last one left.
func (r *reader) inTerminal(line string) (status int, output string) {
	keyboard, device := openTerminal(r.t)
	defer keyboard.Close()
	printed := make(chan string)
	go func() {
		var text []byte
		for chunk := make([]byte, 4096); ; {
			n, err := keyboard.Read(chunk)
			if text = append(text, chunk[:n]...); err != nil { // nobody has the terminal open any more
				printed <- erased.ReplaceAllString(strings.ReplaceAll(string(text), "\r\n", "\n"), "")
				return
			} else if strings.HasSuffix(string(text), "[y/N] ") {
				fmt.Fprintln(keyboard, "y")
			}
		}
	}()
	const shell = `exec <>"$1" >&0 2>&0; [ ! -f "$2" ] || . "$2"; set -o pipefail
		eval "$3"; status=$?; { export -p; printf 'cd %q\n' "$PWD"; } >"$2"; exit $status`
	result := r.Run("bash", "-c", shell, "bash", device.Name(), filepath.Join(r.Home, "shell"), line)
	testbed.Must(r.t, device.Close())
	return result.Exit, <-printed
}

func openTerminal(t *testing.T) (keyboard, device *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	testbed.Must(t, err)
	fd := int(keyboard.Fd())
	testbed.Must(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	testbed.Must(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 80}))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	testbed.Must(t, err)
	device, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	testbed.Must(t, err)
	return keyboard, device
}
