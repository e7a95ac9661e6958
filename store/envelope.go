package store

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/store/internal/canon"
)

// A record's file is a CBOR sequence: magic, format, header, value, digest.
// The magic, the place of the format number and the digest hold for every
// format to come, which is what tells a newer file from a damaged one.
const (
	magic         = "\x6eholdfast-store" // a text string of 14 bytes
	formatVersion = 1
	digestHead    = "\x58\x20" // a byte string of 32 bytes
	trailerBytes  = len(digestHead) + sha256.Size

	maxPreambleBytes = 512 // magic, format and the longest header
)

// kind keeps one sort of record from being read or replaced as another.
type kind string

const (
	kindRecord      kind = "record"
	kindPublication kind = "publication"
	kindCheckpoint  kind = "checkpoint"
	kindJournal     kind = "journal"
	kindFence       kind = "fence"
)

type header struct {
	Kind    kind   `cbor:"kind"`
	Tag     string `cbor:"tag"`
	Version uint32 `cbor:"version"`
	Fence   Fence  `cbor:"fence"` // the newest that wrote this record, or 0
}

var headerCodec = NewCodec[header]("store.header", formatVersion)

// envelope is a file whose digest has been verified.
type envelope struct {
	header
	body []byte // the encoded value
	file []byte
}

// seal replaces out's contents with the file for body.
func seal(out *bytes.Buffer, h header, body []byte) error {
	out.Reset()
	out.Grow(maxPreambleBytes + len(body) + trailerBytes)
	out.WriteString(magic)
	out.WriteByte(formatVersion)
	if err := headerCodec.encode(out, &h); err != nil {
		return err
	}
	if out.Len()+len(body)+trailerBytes > MaxRecordBytes {
		return fmt.Errorf("%w: more than %d bytes", ErrTooLarge, MaxRecordBytes)
	}
	out.Write(body)
	sum := sha256.Sum256(out.Bytes())
	out.WriteString(digestHead)
	out.Write(sum[:])
	return nil
}

func unseal(file []byte) (envelope, error) {
	if len(file) < trailerBytes {
		return envelope{}, corrupt(errors.New("the file is too short"))
	}
	content, trailer := file[:len(file)-trailerBytes], file[len(file)-trailerBytes:]
	sum := sha256.Sum256(content)
	if stored, ok := bytes.CutPrefix(trailer, []byte(digestHead)); !ok || !bytes.Equal(stored, sum[:]) {
		return envelope{}, corrupt(errors.New("the digest does not match"))
	}
	e, err := parseEnvelope(content)
	e.file = file
	return e, err
}

// parseEnvelope needs only the first maxPreambleBytes to find the header.
func parseEnvelope(content []byte) (envelope, error) {
	rest, ok := bytes.CutPrefix(content, []byte(magic))
	const lastUnsignedHead = 0x1b
	switch {
	case !ok || len(rest) == 0 || rest[0] == 0 || rest[0] > lastUnsignedHead:
		return envelope{}, corrupt(errors.New("not a record"))
	case rest[0] > formatVersion:
		return envelope{}, fmt.Errorf("%w: the file's format is later than %d", ErrNewerFormat, formatVersion)
	}
	item, body, err := canon.Split(rest[1:])
	if err != nil {
		return envelope{}, corrupt(step("header", err))
	}
	h, err := headerCodec.schema.Decode(item)
	if err != nil {
		return envelope{}, corrupt(step("header", err))
	}
	return envelope{header: h, body: body}, nil
}
