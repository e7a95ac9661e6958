package store

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"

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

// draft is a file on its way to the disk.
type draft struct {
	header header
	buf    *canon.Buffer
	body   []byte // the encoded value, within buf
	sum    Digest
	hashed sync.WaitGroup
}

// hashAsideBytes is the size from which a second core repays its waking.
const hashAsideBytes = 128 << 10

// newDraft takes a function that appends the value's encoding. A large file is
// hashed in the background while the caller checks the value and the old file.
func newDraft(h header, appendBody func(*bytes.Buffer) error) (*draft, error) {
	d := &draft{header: h, buf: canon.NewBuffer()}
	d.buf.WriteString(magic)
	d.buf.WriteByte(formatVersion)
	if err := headerCodec.encode(&d.buf.Buffer, &h); err != nil {
		return nil, err
	}
	start := d.buf.Len()
	if err := appendBody(&d.buf.Buffer); err != nil {
		return nil, err
	}
	if d.buf.Len()+trailerBytes > MaxRecordBytes {
		return nil, fmt.Errorf("%w: more than %d bytes", ErrTooLarge, MaxRecordBytes)
	}
	content := d.buf.Bytes()
	d.body = content[start:]
	if hash := func() { d.sum = sha256.Sum256(content) }; len(content) < hashAsideBytes {
		hash()
	} else {
		d.hashed.Go(hash)
	}
	return d, nil
}

// seal returns the whole file. It may be called once.
func (d *draft) seal() []byte {
	d.hashed.Wait()
	d.buf.WriteString(digestHead)
	d.buf.Write(d.sum[:])
	return d.buf.Bytes()
}

func (d *draft) free() {
	d.hashed.Wait()
	d.buf.Free()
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
