// Package forward passes TCP connections and UDP datagrams on to fixed
// addresses. It is the way into a network that has no route out.
package forward

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	dialTimeout = 10 * time.Second
	// udpIdle is how long replies to a silent client are still passed back.
	udpIdle     = 90 * time.Second
	maxDatagram = 1 << 16
)

// Serve forwards until the context ends. A route is PROTOCOL=LISTEN=TARGET. A
// target's name is looked up for each client, since containers come and go.
func Serve(ctx context.Context, routes []string) error {
	group, running := errgroup.WithContext(ctx)
	for _, route := range routes {
		group.Go(func() error {
			switch fields := strings.Split(route, "="); {
			case len(fields) == 3 && fields[0] == "tcp":
				return serveTCP(running, fields[1], fields[2])
			case len(fields) == 3 && fields[0] == "udp":
				return serveUDP(running, fields[1], fields[2])
			}
			return fmt.Errorf("%q is not tcp=LISTEN=TARGET or udp=LISTEN=TARGET", route)
		})
	}
	<-running.Done()
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

func serveTCP(ctx context.Context, address, target string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		client, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer client.Close()
			server, err := net.DialTimeout("tcp", target, dialTimeout)
			if err != nil {
				return // the client sees what it would of a port that nobody listens on
			}
			defer server.Close()
			var both sync.WaitGroup
			both.Go(func() { pour(server, client) })
			pour(client, server)
			both.Wait()
		}()
	}
}

// pour copies one direction, and passes its end on while the other may go on.
func pour(to, from net.Conn) {
	_, _ = io.Copy(to, from)
	_ = to.(*net.TCPConn).CloseWrite()
}

func serveUDP(ctx context.Context, address, target string) error {
	listener, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	var servers sync.Map
	for datagram := make([]byte, maxDatagram); ; {
		n, client, err := listener.ReadFrom(datagram)
		if err != nil {
			return err
		}
		server, known := servers.Load(client.String())
		if !known {
			dialled, err := net.DialTimeout("udp", target, dialTimeout)
			if err != nil {
				continue
			}
			server = dialled
			servers.Store(client.String(), server)
			go func() {
				defer dialled.Close()
				defer servers.Delete(client.String())
				passBack(listener, client, dialled)
			}()
		}
		_ = server.(net.Conn).SetReadDeadline(time.Now().Add(udpIdle))
		_, _ = server.(net.Conn).Write(datagram[:n]) // a datagram may be lost
	}
}

func passBack(listener net.PacketConn, client net.Addr, server net.Conn) {
	for reply := make([]byte, maxDatagram); ; {
		n, err := server.Read(reply)
		if err != nil {
			return
		}
		_, _ = listener.WriteTo(reply[:n], client)
	}
}
