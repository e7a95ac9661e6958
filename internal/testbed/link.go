package testbed

import (
	"io"
	"net"
	"strings"
	"sync"
)

// Link is a way to an engine that can be watched and cut.
type Link struct {
	// Host is what DOCKER_HOST must be to use the link.
	Host string

	engine string
	watch  Watcher

	mu    sync.Mutex
	down  bool
	conns []net.Conn
}

// Watcher is called for each connection. The functions that it returns see each write of
// the client's and of the engine's, which is passed on when they return.
type Watcher func() (request, reply func([]byte))

// NewLink listens on a new socket until the test ends. watch may be nil.
func NewLink(t T, e *Engine, socket string, watch Watcher) *Link {
	t.Helper()
	listener, err := net.Listen("unix", socket)
	must(t, err)
	l := &Link{Host: "unix://" + socket, engine: strings.TrimPrefix(e.Host(), "unix://"), watch: watch}
	t.Cleanup(func() { _ = listener.Close(); l.Cut() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go l.relay(client)
		}
	}()
	return l
}

// Cut drops every connection, and takes no new one until Mend.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.conns {
		_ = conn.Close()
	}
	l.down, l.conns = true, nil
}

// Mend lets new connections through again.
func (l *Link) Mend() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = false
}

func (l *Link) relay(client net.Conn) {
	defer client.Close()
	engine, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: l.engine})
	if err != nil {
		return
	}
	defer engine.Close()
	l.mu.Lock()
	down := l.down
	l.conns = append(l.conns, client, engine)
	l.mu.Unlock()
	if down {
		return
	}
	var toEngine, toClient io.Writer = engine, client
	if l.watch != nil {
		request, reply := l.watch()
		toEngine, toClient = tap{engine, request}, tap{client, reply}
	}
	go func() {
		_, _ = io.Copy(toEngine, client)
		_ = engine.CloseWrite()
	}()
	_, _ = io.Copy(toClient, engine)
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
