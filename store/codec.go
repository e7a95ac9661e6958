package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/store/internal/canon"
)

// The limits of what can be stored. Input past one is refused before memory is
// allocated for it.
const (
	MaxRecordBytes  = canon.MaxBytes // a record's whole file
	MaxPayloadBytes = 2 << 20        // a journal's payload
	MaxDepth        = canon.MaxDepth // nested structs, slices and maps
	MaxNodes        = canon.MaxNodes // containers, keys and scalars in one value
	MaxItems        = canon.MaxItems // entries in one slice or map
	MaxStringChars  = canon.MaxChars // code points in one string
)

// Codec stores values of type T under a tag and a version.
//
// T may be made of structs, slices, arrays, maps with string keys, pointers,
// UTF-8 strings, bools, integers, finite floats and [time.Time]. A field is
// stored under the name in its cbor tag, else its json tag, else its own name.
// Empty slices and maps equal nil ones and load as nil; times load in UTC.
//
// Every part of a value that has a method Validate() error is validated, from
// the leaves up, on each write and each load. That is also how an enum type
// lists its values: see [OneOf].
type Codec[T any] struct {
	tag     string
	version uint32
	schema  canon.Schema[T]
	older   func(version uint32, body []byte) (T, error)
}

// NewCodec returns the codec for T. The tag follows the rules for record names,
// and versions start at 1. It is meant for a package variable, and panics if T
// has a part that would not come back as it was written, such as an interface
// or an unexported field that is not tagged `cbor:"-"`.
func NewCodec[T any](tag string, version uint32) *Codec[T] {
	schema, err := canon.NewSchema[T]()
	if version == 0 {
		err = errors.New("versions start at 1")
	}
	if err := errors.Join(err, checkName(tag)); err != nil {
		panic(fmt.Sprintf("store: codec %q: %v", tag, err))
	}
	return &Codec[T]{tag: tag, version: version, schema: schema}
}

// Upgrade returns the codec for a later version of old's tag. It writes only
// the new version. It loads all that old loads, by passing the value through
// migrate, which must be deterministic. Loading leaves the file as it is.
// Upgrade panics as [NewCodec] does, and if version is not above old's.
func Upgrade[Old, New any](old *Codec[Old], version uint32, migrate func(Old) (New, error)) *Codec[New] {
	if version <= old.version {
		panic(fmt.Sprintf("store: codec %q: version %d does not follow %d", old.tag, version, old.version))
	}
	c := NewCodec[New](old.tag, version)
	c.older = func(stored uint32, body []byte) (zero New, err error) {
		if stored > old.version {
			return zero, c.unknownVersion(stored)
		}
		before, err := old.decode(stored, body)
		if err != nil {
			return zero, err
		}
		after, err := migrate(before)
		if err != nil {
			return zero, fmt.Errorf("migrate to version %d: %w", version, err)
		}
		// The round trip validates and normalizes it like any loaded value.
		var encoded bytes.Buffer
		if err := c.schema.Append(&encoded, &after); err != nil {
			return zero, fmt.Errorf("migrate to version %d: %w", version, err)
		}
		return c.schema.Decode(encoded.Bytes())
	}
	return c
}

// Digest validates value and returns the SHA-256 of the codec's tag and version
// and the value's canonical form. Values that a swap holds equal have one digest.
func (c *Codec[T]) Digest(value T) (Digest, error) {
	buf := canon.NewBuffer()
	defer buf.Free()
	fmt.Fprintf(buf, "%s\x00%d\x00", c.tag, c.version)
	if err := c.encode(&buf.Buffer, &value); err != nil {
		return Digest{}, err
	}
	return sha256.Sum256(buf.Bytes()), nil
}

func (c *Codec[T]) encode(out *bytes.Buffer, value *T) error {
	if err := c.schema.Append(out, value); err != nil {
		return invalid(err)
	}
	return nil
}

func (c *Codec[T]) decode(version uint32, body []byte) (zero T, err error) {
	switch {
	case version == c.version:
		return c.schema.Decode(body)
	case c.older != nil:
		return c.older(version, body)
	}
	return zero, c.unknownVersion(version)
}

func (c *Codec[T]) unknownVersion(version uint32) error {
	return fmt.Errorf("no migration from version %d of %s", version, c.tag)
}

// OneOf is the body of an enum type's Validate method: it returns an error
// unless value is among allowed.
func OneOf[E comparable](value E, allowed ...E) error {
	if slices.Contains(allowed, value) {
		return nil
	}
	return fmt.Errorf("a %T must be one of %v", value, allowed)
}

// Digest is a SHA-256 sum. As text and in JSON it is 64 hexadecimal digits.
type Digest [sha256.Size]byte

// String returns the digest in hexadecimal.
func (d Digest) String() string { return hex.EncodeToString(d[:]) }

// MarshalText returns the digest in hexadecimal.
func (d Digest) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, d[:]), nil }

// UnmarshalText parses 64 hexadecimal digits.
func (d *Digest) UnmarshalText(text []byte) error {
	if len(text) == hex.EncodedLen(len(d)) {
		if sum, err := hex.AppendDecode(nil, text); err == nil {
			*d = Digest(sum)
			return nil
		}
	}
	return fmt.Errorf("%w: a digest is 64 hexadecimal digits", ErrInvalid)
}
