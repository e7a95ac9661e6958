package forward

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/testbed/must"
)

// serve forwards to a target from a port that was free a moment ago, and returns a client.
func serve(t *testing.T, protocol, target string) net.Conn {
	free := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	address := free.Addr().String()
	_ = free.Close()
	go func() { _ = Serve(t.Context(), []string{protocol + "=" + address + "=" + target}) }()
	for {
		if client, err := net.Dial(protocol, address); err == nil {
			t.Cleanup(func() { _ = client.Close() })
			return client
		}
		time.Sleep(time.Millisecond)
	}
}

func TestAReplyFollowsTheEndOfTheRequest(t *testing.T) {
	server := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer server.Close()
	go func() {
		conn := must.Get(server.Accept())
		defer conn.Close()
		must.Get(conn.Write(append(must.Get(io.ReadAll(conn)), " back"...)))
	}()
	client := serve(t, "tcp", server.Addr().String())
	must.Get(client.Write([]byte("there and")))
	if err := client.(*net.TCPConn).CloseWrite(); err != nil {
		t.Fatal(err)
	}
	if got := string(must.Get(io.ReadAll(client))); got != "there and back" {
		t.Fatalf("got %q", got)
	}
}

func TestADatagramIsAnswered(t *testing.T) {
	server := must.Get(net.ListenPacket("udp", "127.0.0.1:0"))
	defer server.Close()
	go func() {
		for request := make([]byte, 64); ; {
			n, from, err := server.ReadFrom(request)
			if err != nil {
				return
			}
			_, _ = server.WriteTo(append(request[:n:n], " back"...), from)
		}
	}()
	client, reply := serve(t, "udp", server.LocalAddr().String()), make([]byte, 64)
	for range 100 { // the first may come before the listener
		_, _ = client.Write([]byte("there and"))
		_ = client.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
		if n, err := client.Read(reply); err == nil && string(reply[:n]) == "there and back" {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
	t.Fatalf("the last reply was %q", reply)
}

func TestABadRouteIsAnError(t *testing.T) {
	if err := Serve(t.Context(), []string{"sctp=:1=db:1"}); err == nil {
		t.Fatal("it was accepted")
	}
}
