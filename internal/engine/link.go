package engine

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/moby/moby/client"
)

type dialer func(context.Context) (net.Conn, error)

func (d dialer) context(ctx context.Context, _, _ string) (net.Conn, error) { return d(ctx) }

// relink makes all later connections with dial. It must come before the engine is shared.
func (e *Engine) relink(dial dialer) error {
	const idleConnections = 256 // over SSH each new one is a login
	transport := &http.Transport{MaxIdleConns: idleConnections, MaxIdleConnsPerHost: idleConnections, DialContext: dial.context}
	// The address is only for errors. Its scheme keeps a proxy out of the way, and dial has seen to TLS.
	_, address, _ := strings.Cut(e.Endpoint(), "://")
	raw, err := client.New(
		client.WithHTTPClient(&http.Client{Transport: transport, CheckRedirect: client.CheckRedirect}),
		client.WithHost("unix://"+address[strings.LastIndex(address, "@")+1:]),
		client.WithDialContext(dial.context), // which WithHost has replaced
		client.WithAPIVersionFromEnv(), client.WithHTTPHeaders(e.cli.ConfigFile().HTTPHeaders),
	)
	if err == nil {
		_ = e.raw.Close() // only idle connections are left
		e.raw, e.api = raw, &fenced{APIClient: raw}
	}
	return err
}

// loginsAtOnce is half of those at which sshd, by default, begins to drop them.
const loginsAtOnce = 5

// paced has SSH connections take turns at logging in.
func paced(dial dialer) dialer {
	turns := make(chan struct{}, loginsAtOnce)
	return func(ctx context.Context) (net.Conn, error) {
		select {
		case turns <- struct{}{}:
			defer func() { <-turns }()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		conn, err := dial(ctx)
		if err != nil {
			return nil, err
		}
		interrupt := context.AfterFunc(ctx, func() { _ = conn.Close() })
		if err := awaitLogin(conn); !interrupt() || err != nil {
			_ = conn.Close()
			return nil, cmp.Or(ctx.Err(), err)
		}
		return conn, nil
	}
}

// awaitLogin pings the engine, since ssh gives no other sign of being through.
func awaitLogin(conn net.Conn) error {
	// If ssh has ended, the read says why.
	_, _ = io.WriteString(conn, "GET /_ping HTTP/1.1\r\nHost: "+client.DummyHost+"\r\n\r\n")
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	_, err = io.Copy(io.Discard, reply.Body)
	return err
}

// Tether breaks the engine's connections for good once it stops answering, or on release. That ends even the calls
// that no context can, such as those of an undo. It must come before the engine is shared.
func (e *Engine) Tether(ctx context.Context) (release func(), err error) {
	dial := e.raw.Dialer()
	link, sever := context.WithCancel(context.WithoutCancel(ctx))
	err = e.relink(func(ctx context.Context) (net.Conn, error) {
		ctx, giveUp := context.WithCancel(ctx)
		defer giveUp()
		defer context.AfterFunc(link, giveUp)()
		if link.Err() != nil {
			return nil, &net.OpError{Op: "dial", Net: e.Address(), Err: errors.New("it has stopped answering")}
		}
		conn, err := dial(ctx)
		if err == nil {
			context.AfterFunc(link, func() { _ = conn.Close() }) // it may be closed already
		}
		return conn, err
	})
	if err == nil {
		e.Watch(link, func() { time.AfterFunc(5*time.Second, sever) }) // other watchers end their work in good order first
	}
	return sever, err
}

// Watch ends a context, and calls lost, when the engine stops answering. Calls over a link that has
// gone silent would otherwise keep an app stopped for as long as TCP waits.
func (e *Engine) Watch(ctx context.Context, lost func()) (watched context.Context, stop func()) {
	const every, patience = 2 * time.Second, 15 * time.Second // by then its workers have given up too
	watched, cancel := context.WithCancelCause(ctx)
	go func() {
		for time.Sleep(every); watched.Err() == nil; time.Sleep(every) {
			asking, done := context.WithTimeout(watched, patience)
			_, err := e.pools.ping.share(asking, func() (client.PingResult, error) { return e.raw.Ping(asking, client.PingOptions{}) })
			if done(); err != nil && watched.Err() == nil {
				cancel(fmt.Errorf("cannot reach the Docker engine at %s: %w", e.Address(), err))
				lost()
			}
		}
	}()
	return watched, func() { cancel(nil) }
}
