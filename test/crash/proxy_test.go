package crash

import (
	"bytes"
	"cmp"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// proxy stands between one client and the test's engine. It notes the calls
// that change anything, can keep back the reply to one, and can hang up.
type proxy struct {
	engine string
	// subject names the container that a call is about.
	subject func(idOrName string) string

	mu    sync.Mutex
	conns []net.Conn
	cut   bool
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

func (x *proxy) serve(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go x.relay(client.(*net.UnixConn))
	}
}

func (x *proxy) relay(client *net.UnixConn) {
	defer client.Close()
	engine, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: x.engine})
	if err != nil {
		return
	}
	defer engine.Close()
	x.mu.Lock()
	cut := x.cut
	x.conns = append(x.conns, client, engine)
	x.mu.Unlock()
	if cut {
		return
	}
	var armed atomic.Pointer[trap]
	go func() {
		_, _ = io.Copy(tap{engine, func(request []byte) {
			if t := x.note(request); t != nil {
				armed.Store(t)
			}
		}}, client)
		_ = engine.CloseWrite()
	}()
	_, _ = io.Copy(tap{client, func([]byte) {
		if t := armed.Swap(nil); t != nil {
			t.sprung.Store(true)
			<-t.released
		}
	}}, engine)
}

// tap shows each write to a function first.
type tap struct {
	to  io.Writer
	see func([]byte)
}

func (t tap) Write(b []byte) (int, error) {
	t.see(b)
	return t.to.Write(b)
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
	x.cut, x.calls, x.trap = false, nil, t
}

// seen returns the calls since the last reset, but for those on short-lived helpers.
func (x *proxy) seen() []string {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(x.calls), func(call string) bool { return strings.HasSuffix(call, " "+helper) })
}

// hangUp drops every connection, and takes no new one until the next reset.
func (x *proxy) hangUp() {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, conn := range x.conns {
		_ = conn.Close()
	}
	x.cut, x.conns = true, nil
}
