// Package ui is the only package that prints.
//
// The result goes to standard output: text, or with --json one document and
// nothing else. Progress, questions, refusals and errors go to standard error.
// A refusal says what is wrong, what was expected and found, and then each way
// out, with its command on a line of its own. All text that came from users,
// files or containers passes through clean.
package ui

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/holdfast/holdfast/internal/receipt"
)

// Console is a command's streams.
type Console struct {
	In       io.Reader
	Out, Err io.Writer
	JSON     bool
	Verbose  bool
	// Invocation is the program and the flags that chose the project; Line is the whole command line.
	Invocation, Line []string
	// Docker is set if the command came through `docker holdfast`.
	Docker *Docker
	// Interrupted ends the wait for an answer.
	Interrupted <-chan struct{}

	mu sync.Mutex
	// meter is the long work that is being shown.
	meter struct {
		what         string
		began, shown time.Time
		done         int64
		onLine       bool
	}
}

func terminal[T any](stream T) (width int, ok bool) {
	if d, wrapped := any(stream).(viaDocker); wrapped {
		return terminal(d.Writer)
	}
	file, isFile := any(stream).(*os.File)
	if !isFile || !term.IsTerminal(int(file.Fd())) {
		return 0, false
	}
	width, _, _ = term.GetSize(int(file.Fd()))
	return width, true
}

// clean keeps text from acting on a terminal.
func clean(text string) string {
	harmless := func(r rune) bool { return unicode.IsGraphic(r) && r != utf8.RuneError }
	if !strings.ContainsFunc(text, func(r rune) bool { return !harmless(r) }) {
		return text
	}
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if piece := text[:size]; harmless(r) {
			b.WriteString(piece)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteToASCII(piece), `"`))
		}
		text = text[size:]
	}
	return b.String()
}

// page is a stream on which prose is wrapped, whether it is a terminal or not.
type page struct {
	io.Writer
	width int
}

// widthOf is 0 where lines may be of any length.
func widthOf(w io.Writer) int {
	if p, ok := w.(page); ok {
		return p.width
	}
	width, _ := terminal(w)
	return width
}

// paragraph writes prose after a prefix, wrapped if w is a terminal or a page.
func paragraph(w io.Writer, prefix, text string) {
	width := widthOf(w)
	if d, ok := w.(viaDocker); ok {
		text = d.docker.prose(text)
	}
	for _, line := range wrap(prefix, strings.Split(abridge(clean(text), width), " "), width) {
		fmt.Fprintln(w, line)
	}
}

func (c *Console) say(prefix, text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clearMeter()
	paragraph(c.Docker.stream(c.Err), prefix, text)
}

func (c *Console) clearMeter() {
	if c.meter.onLine {
		fmt.Fprint(c.Err, "\r\x1b[K")
		c.meter.onLine = false
	}
}

// Event reports a change on the engine.
func (c *Console) Event(subject, text string) { c.say(" ", subject+" "+text) }

// Say reports what is being done.
func (c *Console) Say(text string) { c.say(" ", text) }

// Warn reports something that went wrong and stops nothing.
func (c *Console) Warn(text string) { c.say("warning: ", text) }

// Step names a step, with --verbose.
func (c *Console) Step(name string) {
	if c.Verbose {
		c.say(" ", time.Now().Format("15:04:05.000")+" step "+name)
	}
}

// Output takes a build's log.
func (c *Console) Output() io.Writer { return c.Err }

// Progress shows long work with its rate and the time left: on one line of a
// terminal, and now and then in a log.
func (c *Console) Progress(what string, done, total int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	m, now := &c.meter, time.Now()
	if m.what != what || done < m.done {
		m.what, m.began, m.shown = what, now, now
	}
	m.done = done
	width, live := terminal(c.Err)
	every := 5 * time.Second
	if live {
		every = 200 * time.Millisecond
	}
	if now.Sub(m.shown) < every || done == 0 {
		return
	}
	m.shown = now
	rate := float64(done) / now.Sub(m.began).Seconds()
	text := fmt.Sprintf("%s, %s/s", receipt.Size(done), receipt.Size(int64(rate)))
	if total > done {
		left := time.Duration(float64(total-done) / rate * float64(time.Second))
		text = fmt.Sprintf("%s of %s, %s/s, %s left", receipt.Size(done), receipt.Size(total), receipt.Size(int64(rate)), left.Round(time.Second))
	}
	label := []rune(clean(what))
	if !live {
		fmt.Fprintf(c.Err, " %s: %s\n", string(label), text)
		return
	}
	label = label[:min(len(label), max(0, width-len(text)-5))]
	fmt.Fprintf(c.Err, "\r\x1b[K %s: %s", string(label), text)
	m.onLine = true
}

// Confirm shows the items and asks. Without a terminal it only shows them.
func (c *Console) Confirm(question string, items []string) (yes, asked bool) {
	for _, item := range items {
		text := strings.TrimLeft(item, " ")
		c.say("  "+item[:len(item)-len(text)], text)
	}
	if !c.CanAsk() {
		return false, false
	}
	// The last word leaves room for the answer.
	lines := wrap("", append(strings.Split(clean(question), " "), "[y/N] yes"), widthOf(c.Err))
	fmt.Fprint(c.Err, strings.TrimSuffix(strings.Join(lines, "\n"), "yes"))
	answered := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(c.In).ReadString('\n')
		answered <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answered:
		return answer == "y" || answer == "yes", true
	case <-c.Interrupted:
		fmt.Fprintln(c.Err)
		return false, true
	}
}
