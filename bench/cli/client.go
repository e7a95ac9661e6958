package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/testbed"
)

const (
	// pace is the client's rest between requests, and so the error of a wait.
	pace = 5 * time.Millisecond
	// warmUp is the load that an app gets before anything is done to it, in requests.
	warmUp = 100
)

// longestWait returns the longest time between two of an app's answers while act
// runs. Each request writes: through the SQL if there is any, else through HTTP.
// The client tries the engines of the other rigs too, for an app that moves there.
func (r *rig) longestWait(port int, sql string, act func(), others ...*rig) time.Duration {
	var answers, longest, last atomic.Int64
	var stop atomic.Bool
	defer stop.Store(true)
	began, entered := time.Now(), make(chan error)
	for _, side := range append(others, r) {
		go func() {
			entered <- side.enterNetwork()
			c := client{address: fmt.Sprint("127.0.0.1:", port), sql: sql}
			defer c.hangUp()
			for ; !stop.Load(); time.Sleep(pace) {
				if c.request() != nil {
					c.hangUp()
					continue
				}
				now := int64(time.Since(began))
				longest.Store(max(longest.Load(), now-last.Swap(now)))
				answers.Add(1)
			}
		}()
		r.check(<-entered)
	}
	await := func(n int64) {
		n += answers.Load()
		testbed.Eventually(r.t, "the app to answer", func() bool { return answers.Load() >= n })
	}
	await(warmUp)
	longest.Store(0)
	act()
	await(2)
	return time.Duration(longest.Load())
}

// enterNetwork moves this goroutine, for good, to where the engine publishes ports.
func (r *rig) enterNetwork() error {
	runtime.LockOSThread()
	text, err := os.ReadFile(filepath.Join(r.engine.Dir, "dockerd.pid"))
	if err != nil {
		return err
	}
	pid, _, _ := strings.Cut(string(text), " ")
	network, err := os.Open("/proc/" + pid + "/ns/net")
	if err != nil {
		return err
	}
	defer network.Close()
	return unix.Setns(int(network.Fd()), unix.CLONE_NEWNET)
}

type client struct {
	address, sql string
	conn         net.Conn
	replies      *bufio.Reader
}

func (c *client) hangUp() {
	if c.conn != nil {
		_ = c.conn.Close()
		c.conn = nil
	}
}

var errRefused = errors.New("the app did not carry out the request")

func (c *client) request() (err error) {
	fresh := c.conn == nil
	if fresh {
		if c.conn, err = net.Dial("tcp", c.address); err != nil {
			return err
		}
		c.replies = bufio.NewReader(c.conn)
	}
	if c.sql == "" {
		return c.put()
	}
	if fresh {
		const version3 = "\x00\x03\x00\x00"
		if err := c.exchange("", version3+"user\x00postgres\x00\x00"); err != nil {
			return err
		}
	}
	return c.exchange("Q", c.sql+"\x00")
}

func (c *client) put() error {
	defer c.hangUp()
	if _, err := io.WriteString(c.conn, "GET /cgi-bin/put HTTP/1.0\r\n\r\n"); err != nil {
		return err
	}
	if reply, _ := io.ReadAll(c.replies); !bytes.Contains(reply, []byte("stored")) {
		return errRefused
	}
	return nil
}

// exchange sends one message of Postgres's protocol, and reads until the server is ready for another.
func (c *client) exchange(kind, body string) error {
	const lengthSize = 4
	if _, err := c.conn.Write(append(binary.BigEndian.AppendUint32([]byte(kind), uint32(lengthSize+len(body))), body...)); err != nil {
		return err
	}
	for {
		var head struct {
			Kind   byte
			Length uint32
		}
		if err := binary.Read(c.replies, binary.BigEndian, &head); err != nil {
			return err
		} else if head.Kind == 'E' {
			return errRefused
		}
		if _, err := c.replies.Discard(int(head.Length) - lengthSize); err != nil || head.Kind == 'Z' {
			return err
		}
	}
}
