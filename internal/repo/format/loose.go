package format

import (
	"encoding/binary"
	"slices"
)

// A loose blob is a zstd frame of raw blocks (RFC 8878). Its header is longer than any that a
// compressor writes for so few bytes, so an index tells by the lengths alone that it awaits compression.
const (
	// The magic number; a content size of 8 bytes follows; a window of 1 MiB.
	looseMagic  = "\x28\xb5\x2f\xfd\xc0\x50"
	looseHeader = len(looseMagic) + 8

	maxBlock, blockHeader = 128 << 10, 3
)

// AppendLoose appends a zstd frame that holds plain, which is not empty, as it is.
func AppendLoose(dst, plain []byte) []byte {
	dst = binary.LittleEndian.AppendUint64(append(dst, looseMagic...), uint64(len(plain)))
	left := len(plain)
	for block := range slices.Chunk(plain, maxBlock) {
		header := len(block) << 3
		if left -= len(block); left == 0 {
			header |= 1 // the last block
		}
		dst = append(append(dst, byte(header), byte(header>>8), byte(header>>16)), block...)
	}
	return dst
}

// Loose reports whether the blob has the length that AppendLoose gives.
func (b *Blob) Loose() bool {
	size := int64(b.Uncompressed)
	blocks := (size + maxBlock - 1) / maxBlock
	return b.Type == DataBlob && size > 0 && int64(b.Length) == int64(Overhead+looseHeader)+blocks*blockHeader+size
}

// MostlyRuns reports whether data is largely runs of one byte, which compress more quickly than they are stored.
func MostlyRuns(data []byte) bool {
	const samples, run = 128, 8
	if len(data) < samples*run {
		return false
	}
	runs := 0
	for i := range uint64(samples) {
		// By the golden ratio, since even steps would fall in step with pages and rows.
		at := (i * 0x9e3779b9 & 0xffffffff) * uint64(len(data)-run) >> 32
		if word := binary.LittleEndian.Uint64(data[at:]); word == word&0xff*0x0101010101010101 {
			runs++
		}
	}
	return runs >= samples*2/5
}
