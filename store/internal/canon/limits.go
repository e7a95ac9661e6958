package canon

import (
	"errors"
	"fmt"
	"unicode/utf8"
)

// The limits of one value.
const (
	MaxBytes = 16 << 20
	MaxDepth = 64
	MaxNodes = 1_000_000
	MaxItems = 65_536
	MaxChars = 1_000_000
)

// LimitError says which limit a value is past.
type LimitError struct {
	Limit int
	Unit  string
}

func (e *LimitError) Error() string { return fmt.Sprintf("more than %d %s", e.Limit, e.Unit) }

var (
	errBytes = &LimitError{MaxBytes, "bytes"}
	errDepth = &LimitError{MaxDepth, "levels of nesting"}
	errNodes = &LimitError{MaxNodes, "nodes"}
	errItems = &LimitError{MaxItems, "items in a container"}
	errChars = &LimitError{MaxChars, "characters in a string"}

	errMalformed = errors.New("malformed CBOR")
)

// CBOR's major types that have content after their head.
const (
	majorBytes = 2
	majorText  = 3
	majorArray = 4
	majorMap   = 5
)

// checkLimits measures encoded data without allocating. The CBOR library
// counts neither nodes nor characters.
func checkLimits(data []byte) error {
	if len(data) > MaxBytes {
		return errBytes
	}
	var m meter
	_, err := m.skip(data, 0)
	return err
}

type meter struct{ nodes int }

// skip returns what follows the first item of data.
func (m *meter) skip(data []byte, depth int) ([]byte, error) {
	if m.nodes++; m.nodes > MaxNodes {
		return nil, errNodes
	}
	major, n, data, err := readHead(data)
	if err != nil {
		return nil, err
	}
	switch major {
	case majorBytes, majorText:
		if n > uint64(len(data)) {
			return nil, errMalformed
		}
		if major == majorText && n > MaxChars && utf8.RuneCount(data[:n]) > MaxChars {
			return nil, errChars
		}
		return data[n:], nil
	case majorArray, majorMap:
		if depth == MaxDepth {
			return nil, errDepth
		}
		if n > MaxItems {
			return nil, errItems
		}
		if major == majorMap {
			n *= 2
		}
		for ; n > 0 && err == nil; n-- {
			data, err = m.skip(data, depth+1)
		}
	}
	return data, err
}

func readHead(data []byte) (major byte, argument uint64, rest []byte, err error) {
	if len(data) == 0 {
		return 0, 0, nil, errMalformed
	}
	major, info, rest := data[0]>>5, data[0]&0x1f, data[1:]
	if info < 24 {
		return major, uint64(info), rest, nil
	}
	width := 1 << (info - 24)
	if width > 8 || width > len(rest) {
		return 0, 0, nil, errMalformed
	}
	for _, b := range rest[:width] {
		argument = argument<<8 | uint64(b)
	}
	return major, argument, rest[width:], nil
}

// Split cuts the first item off a sequence of items.
func Split(data []byte) (item, rest []byte, err error) {
	var m meter
	if rest, err = m.skip(data, 0); err != nil {
		return nil, nil, err
	}
	return data[:len(data)-len(rest)], rest, nil
}
