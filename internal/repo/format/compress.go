package format

import (
	"errors"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// MaxBlob is the largest plain blob or unpacked file that is written or read.
const MaxBlob = 1 << 30

const compressedFile = 2 // first byte of a compressed index, snapshot or lock

// A pool, unlike zstd's own queue of coders, keeps each one's tables in one core's cache.
// The constructors fail only on invalid options. Frames need no checksum: they are authenticated.
var (
	fastEncoders, strongEncoders = encoders(zstd.SpeedFastest), encoders(zstd.SpeedDefault)

	decoders = sync.Pool{New: func() any {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(MaxBlob), zstd.WithDecoderConcurrency(1))
		return d
	}}
)

func encoders(level zstd.EncoderLevel) *sync.Pool {
	return &sync.Pool{New: func() any {
		// The window comes first. The fastest level would otherwise halve the size of blocks, which is slower.
		e, _ := zstd.NewWriter(nil, zstd.WithWindowSize(1<<20), zstd.WithEncoderLevel(level),
			zstd.WithEncoderCRC(false), zstd.WithAllLitEntropyCompression(true), zstd.WithEncoderConcurrency(1))
		return e
	}}
}

// Compress appends a zstd frame of plain to dst.
func Compress(dst, plain []byte) []byte {
	// On pages of small numbers, such as an index's, the stronger level is about as quick, and saves a sixth.
	// On text and on long runs it takes twice as long, and saves little.
	pool := fastEncoders
	if len(plain) >= 64<<10 && equalPairs(plain) >= samplePairs/4 && !MostlyRuns(plain) {
		pool = strongEncoders
	}
	e := pool.Get().(*zstd.Encoder)
	defer pool.Put(e)
	return e.EncodeAll(plain, dst)
}

// Decompress appends the content of a zstd frame to dst.
func Decompress(dst, frame []byte) ([]byte, error) {
	d := decoders.Get().(*zstd.Decoder)
	defer decoders.Put(d)
	return d.DecodeAll(frame, dst)
}

// A sample is runs of bytes from all over the data.
const (
	sampleRuns, sampleRun = 32, 32
	sampleSize            = sampleRuns * sampleRun
	samplePairs           = sampleSize * (sampleSize - 1) / 2
)

// equalPairs counts the pairs of equal bytes in a sample of data, which has at least sampleSize.
func equalPairs(data []byte) (pairs int) {
	var seen [256]int
	step := (len(data) - sampleRun) / (sampleRuns - 1)
	for i := range sampleRuns {
		for _, b := range data[i*step:][:sampleRun] {
			pairs += seen[b]
			seen[b]++
		}
	}
	return pairs
}

// LooksRandom reports whether samples from all over data are too evenly spread to compress.
func LooksRandom(data []byte) bool {
	const amongRandom = samplePairs / 256
	return len(data) >= sampleSize && equalPairs(data) < amongRandom+amongRandom/10
}

// SealFile returns the stored form of an index, snapshot or lock.
func (k *Key) SealFile(json []byte) []byte {
	if len(json) < 4096 { // not worth starting a compressor for
		return k.Seal(nil, json)
	}
	return k.Seal(nil, Compress([]byte{compressedFile}, json))
}

// OpenFile returns the JSON in an index, snapshot, lock or config. It overwrites sealed.
func (k *Key) OpenFile(sealed []byte) ([]byte, error) {
	plain, err := k.Open(sealed)
	switch {
	case err != nil:
		return nil, err
	case len(plain) > 0 && plain[0] == compressedFile:
		return Decompress(nil, plain[1:])
	case len(plain) > 0 && (plain[0] == '{' || plain[0] == '['):
		return plain, nil
	}
	return nil, errors.New("unknown encoding")
}
