package format

import (
	"encoding/binary"
	"errors"
	"math"
	"strconv"
)

// BlobType tells file content from directory listings. The same ID may exist as both.
type BlobType uint8

// The blob types, numbered as in a pack header.
const (
	DataBlob BlobType = iota
	TreeBlob
)

func (t BlobType) String() string {
	if t == TreeBlob {
		return "tree"
	}
	return "data"
}

const (
	// MaxHeader is the largest sealed pack header.
	MaxHeader = 16 << 20
	// TrailerSize is the size of the header's length, which ends a pack.
	TrailerSize = 4

	compressedBit = 2
	plainEntry    = 1 + 4 + len(ID{})
)

// Blob is one blob's place in a pack.
type Blob struct {
	ID           ID
	Offset       uint32
	Length       uint32 // sealed
	Uncompressed uint32 // 0 if the blob is not compressed
	Type         BlobType
}

// Size returns the blob's plain length.
func (b *Blob) Size() int {
	if b.Uncompressed != 0 {
		return int(b.Uncompressed)
	}
	return int(b.Length) - Overhead
}

// Footprint returns the bytes that the blob and its header entry take in a pack.
func (b *Blob) Footprint() int64 {
	if b.Uncompressed != 0 {
		return int64(b.Length) + int64(plainEntry) + 4
	}
	return int64(b.Length) + int64(plainEntry)
}

func (b *Blob) plausible() bool {
	return b.Length >= Overhead && b.Length <= MaxBlob+MaxBlob/16 && b.Uncompressed <= MaxBlob
}

// Pack lists the blobs of a pack file.
type Pack struct {
	ID    ID
	Blobs []Blob
}

// Size returns the length of the pack's file.
func (p *Pack) Size() int64 {
	size := int64(Overhead + TrailerSize)
	for i := range p.Blobs {
		size += p.Blobs[i].Footprint()
	}
	return size
}

// AppendHeader completes a pack whose sealed blobs are in pack.
func (k *Key) AppendHeader(pack []byte, blobs []Blob) []byte {
	header := make([]byte, 0, len(blobs)*(plainEntry+4))
	for _, b := range blobs {
		if b.Uncompressed == 0 {
			header = binary.LittleEndian.AppendUint32(append(header, byte(b.Type)), b.Length)
		} else {
			header = binary.LittleEndian.AppendUint32(append(header, byte(b.Type)|compressedBit), b.Length)
			header = binary.LittleEndian.AppendUint32(header, b.Uncompressed)
		}
		header = append(header, b.ID[:]...)
	}
	return binary.LittleEndian.AppendUint32(k.Seal(pack, header), uint32(len(header)+Overhead))
}

// DecodeHeader reads a pack's decrypted header.
func DecodeHeader(header []byte) ([]Blob, error) {
	var blobs []Blob
	for offset := int64(0); len(header) > 0; {
		size := plainEntry
		if header[0]&compressedBit != 0 {
			size += 4
		}
		if header[0] > 3 || len(header) < size {
			return nil, errors.New("malformed pack header")
		}
		b := Blob{Type: BlobType(header[0] & 1), Offset: uint32(offset), ID: ID(header[size-len(ID{}) : size])}
		b.Length = binary.LittleEndian.Uint32(header[1:])
		if size > plainEntry {
			b.Uncompressed = binary.LittleEndian.Uint32(header[5:])
		}
		if offset += int64(b.Length); offset > math.MaxUint32 || !b.plausible() {
			return nil, errors.New("impossible length in pack header")
		}
		blobs, header = append(blobs, b), header[size:]
	}
	return blobs, nil
}

// EncodeIndex returns the JSON of an index file.
func EncodeIndex(packs []Pack) []byte {
	count := 0
	for _, p := range packs {
		count += len(p.Blobs) + 1
	}
	out := append(make([]byte, 0, 160*count), `{"packs":[`...)
	for i := range packs {
		out = appendID(append(comma(out, i), `{"id":`...), &packs[i].ID)
		out = append(out, `,"blobs":[`...)
		for j := range packs[i].Blobs {
			b := &packs[i].Blobs[j]
			out = appendID(append(comma(out, j), `{"id":`...), &b.ID)
			out = append(append(out, `,"type":"`...), b.Type.String()...)
			out = appendNumber(out, `","offset":`, uint64(b.Offset))
			out = appendNumber(out, `,"length":`, uint64(b.Length))
			out = append(appendNonZero(out, `,"uncompressed_length":`, uint64(b.Uncompressed)), '}')
		}
		out = append(out, "]}"...)
	}
	return append(out, "]}\n"...)
}

// DecodeIndex reads the JSON of an index file.
func DecodeIndex(data []byte) ([]Pack, error) {
	var packs []Pack
	s := &scanner{data: data}
	err := s.list("packs", func() {
		var p Pack
		s.object(func(key []byte) {
			switch string(key) {
			case "id":
				p.ID = s.id()
			case "blobs":
				s.array(func() { p.Blobs = append(p.Blobs, s.blob()) })
			default:
				s.skip(0)
			}
		})
		packs = append(packs, p)
	})
	return packs, err
}

func (s *scanner) blob() (b Blob) {
	s.object(func(key []byte) {
		switch string(key) {
		case "id":
			b.ID = s.id()
		case "type":
			if t := s.text(); string(t) == "tree" {
				b.Type = TreeBlob
			} else if string(t) != "data" {
				s.fail("a blob type")
			}
		case "offset":
			b.Offset = s.uint32()
		case "length":
			b.Length = s.uint32()
		case "uncompressed_length":
			b.Uncompressed = s.uint32()
		default:
			s.skip(0)
		}
	})
	if !b.plausible() {
		s.fail("a possible blob length")
	}
	return b
}

func comma(b []byte, i int) []byte {
	if i > 0 {
		return append(b, ',')
	}
	return b
}

func appendNumber(b []byte, key string, n uint64) []byte {
	return strconv.AppendUint(append(b, key...), n, 10)
}

func appendNonZero(b []byte, key string, n uint64) []byte {
	if n == 0 {
		return b
	}
	return appendNumber(b, key, n)
}
