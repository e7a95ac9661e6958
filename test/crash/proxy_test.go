package crash

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/testbed"
)

// proxy stands between one client and the test's engine. It notes the calls
// that change anything, and can keep back the reply to one.
type proxy struct {
	*testbed.Link
	// subject names the container that a call is about.
	subject func(idOrName string) string

	mu    sync.Mutex
	calls []string
	trap  *trap
}

// helper is the subject of calls on the containers that a client runs its agents in.
const helper = "helper"

// trap keeps back one reply.
type trap struct {
	moment
	sprung   atomic.Bool
	released chan struct{}
}

// A client writes a request's first line at the start of a write, and never before the last reply.
var changing = regexp.MustCompile(`^(POST|PUT|DELETE) /v[0-9.]+/(container|volume|network)s/([^/? ]+)/?([a-z]*)(?:\S*[?&]name=([^& ]+))?`)

// watch follows one connection.
func (x *proxy) watch() (request, reply func([]byte)) {
	var armed atomic.Pointer[trap]
	request = func(text []byte) {
		if t := x.note(text); t != nil {
			armed.Store(t)
		}
	}
	reply = func([]byte) {
		if t := armed.Swap(nil); t != nil {
			t.sprung.Store(true)
			<-t.released
		}
	}
	return request, reply
}

// note records a request that changes something, and returns the trap if it is set for this one.
func (x *proxy) note(request []byte) *trap {
	line, _, _ := bytes.Cut(request, []byte("\r\n"))
	m := changing.FindStringSubmatch(string(line))
	if m == nil || m[4] == "exec" {
		return nil
	}
	verb, subject := cmp.Or(m[4], strings.ToLower(m[1])), m[3]
	if subject == "create" {
		verb, subject = "create", m[5]
	}
	if m[2] != "container" {
		subject = m[2]
	} else {
		subject = x.subject(subject)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.calls = append(x.calls, verb+" "+subject)
	if x.trap != nil && x.trap.moment == last(x.calls, true) {
		return x.trap
	}
	return nil
}

// reset reconnects, forgets the calls so far, and sets a trap, which may be nil.
func (x *proxy) reset(t *trap) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.calls, x.trap = nil, t
	x.Mend()
}

// seen returns the calls since the last reset, but for those on short-lived helpers.
func (x *proxy) seen() []string {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(x.calls), func(call string) bool { return strings.HasSuffix(call, " "+helper) })
}
