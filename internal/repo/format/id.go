// Package format encodes and decodes the pieces of restic's repository format, version 2.
// It does no I/O, and its decoders accept any input without panicking.
package format

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
)

// ID is the SHA-256 of a file's stored bytes, or of a blob's plain bytes.
type ID [sha256.Size]byte

// Hash returns the ID of data.
func Hash(data []byte) ID { return sha256.Sum256(data) }

// ParseID reads the 64 hex digits of an ID.
func ParseID(s string) (id ID, err error) {
	err = id.UnmarshalText([]byte(s))
	return id, err
}

func (id ID) String() string { return hex.EncodeToString(id[:]) }

// Short returns the first 8 hex digits, as restic shows them.
func (id ID) Short() string { return hex.EncodeToString(id[:4]) }

// IsZero reports whether the ID is unset.
func (id ID) IsZero() bool { return id == ID{} }

// MarshalText implements encoding.TextMarshaler.
func (id ID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *ID) UnmarshalText(text []byte) error {
	if len(text) != 2*len(id) {
		return errors.New("an ID has 64 hex digits")
	}
	_, err := hex.Decode(id[:], text)
	return err
}

func appendID(b []byte, id *ID) []byte {
	return append(hex.AppendEncode(append(b, '"'), id[:]), '"')
}
