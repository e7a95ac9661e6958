package format

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
)

const maxNesting = 64

// scanner reads JSON without reflection. Trees and indexes are read at every operation, and
// encoding/json would take several times as long as everything else in a small one.
// After the first error every method returns a zero value.
type scanner struct {
	data []byte
	pos  int
	err  error
}

func (s *scanner) fail(want string) {
	if s.err == nil {
		s.err = fmt.Errorf("expected %s at byte %d", want, s.pos)
	}
	s.pos = len(s.data)
}

// peek returns the next byte that is not white space, or 0.
func (s *scanner) peek() byte {
	for ; s.pos < len(s.data); s.pos++ {
		if c := s.data[s.pos]; c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

func (s *scanner) take(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.pos++
	return true
}

func (s *scanner) expect(c byte) {
	if !s.take(c) {
		s.fail(string(rune(c)))
	}
}

func (s *scanner) word(w string) bool {
	if s.peek() != w[0] || !bytes.HasPrefix(s.data[s.pos:], []byte(w)) {
		return false
	}
	s.pos += len(w)
	return true
}

func (s *scanner) sequence(open, end byte, item func()) {
	if s.word("null") {
		return
	}
	if s.expect(open); s.take(end) {
		return
	}
	for more := true; more && s.err == nil; more = s.take(',') {
		item()
	}
	s.expect(end)
}

// array calls item, which must consume one value, for each element.
func (s *scanner) array(item func()) { s.sequence('[', ']', item) }

// object calls field, which must consume one value, for each key.
func (s *scanner) object(field func(key []byte)) {
	s.sequence('{', '}', func() {
		key := s.text()
		s.expect(':')
		field(key)
	})
}

// text returns a string's content, which may alias the input.
func (s *scanner) text() []byte {
	s.expect('"')
	rest := s.data[s.pos:]
	if end := bytes.IndexByte(rest, '"'); end >= 0 && bytes.IndexByte(rest[:end], '\\') < 0 {
		s.pos += end + 1
		return rest[:end]
	}
	for i := 0; i < len(rest); i++ {
		if rest[i] == '\\' {
			i++
		} else if rest[i] == '"' {
			var out string
			if json.Unmarshal(s.data[s.pos-1:s.pos+i+1], &out) != nil {
				break
			}
			s.pos += i + 1
			return []byte(out)
		}
	}
	s.fail("a string")
	return nil
}

func (s *scanner) uint64() (n uint64) {
	s.peek()
	start := s.pos
	for ; s.pos < len(s.data) && s.data[s.pos]-'0' <= 9; s.pos++ {
		digit := uint64(s.data[s.pos] - '0')
		if n > (math.MaxUint64-digit)/10 {
			s.fail("a 64-bit number")
			return 0
		}
		n = n*10 + digit
	}
	if s.pos == start {
		s.fail("a number")
	}
	return n
}

func (s *scanner) uint32() uint32 {
	n := s.uint64()
	if n > math.MaxUint32 {
		s.fail("a 32-bit number")
	}
	return uint32(n)
}

func (s *scanner) id() (id ID) {
	if id.UnmarshalText(s.text()) != nil {
		s.fail("an ID")
	}
	return id
}

// skip consumes one value of any type.
func (s *scanner) skip(depth int) {
	switch c := s.peek(); {
	case depth > maxNesting:
		s.fail("less nesting")
	case c == '"':
		s.text()
	case c == '{':
		s.object(func([]byte) { s.skip(depth + 1) })
	case c == '[':
		s.array(func() { s.skip(depth + 1) })
	case c == '-' || c-'0' <= 9:
		s.pos = len(s.data) - len(bytes.TrimLeft(s.data[s.pos:], "0123456789+-.eE"))
	case !s.word("null") && !s.word("true") && !s.word("false"):
		s.fail("a value")
	}
}

// list reads a whole document that is an object with an array under key, which may be null.
func (s *scanner) list(key string, item func()) error {
	found := false
	s.object(func(k []byte) {
		if string(k) != key {
			s.skip(0)
			return
		}
		found = true
		s.array(item)
	})
	if s.peek(); s.pos < len(s.data) || !found {
		s.fail("one object with " + key)
	}
	return s.err
}
