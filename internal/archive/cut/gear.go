// Package cut divides content into chunks, and tells by their keyed hashes which are new.
//
// Files that look like databases are cut into fixed blocks, since their pages never move.
// All else is cut by content, so that chunks survive an insertion.
package cut

const (
	// MaxChunk is the longest chunk.
	MaxChunk = 1 << 20
	// minChunk bytes are skipped before a boundary is sought, so most bytes are never scanned.
	minChunk = 256 << 10
	// boundaryBits makes a boundary fall, on average, 128 KiB after minChunk.
	boundaryBits = 17
)

// gear maps bytes to random numbers (SplitMix64). Changing it would move every boundary.
var gear = func() (table [256]uint64) {
	for i := range table {
		z := uint64(i+1) * 0x9e3779b97f4a7c15
		z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
		z = (z ^ z>>27) * 0x94d049bb133111eb
		table[i] = z ^ z>>31
	}
	return table
}()

// boundary returns the length of data's first chunk, judging by the 64 bytes before each place.
func boundary(data []byte) int {
	const limit = 1 << (64 - boundaryBits)
	data = data[:min(len(data), MaxChunk)]
	if len(data) <= minChunk {
		return len(data)
	}
	var hash uint64
	for _, b := range data[minChunk-64 : minChunk] {
		hash = hash<<1 + gear[b]
	}
	for i, b := range data[minChunk:] {
		if hash = hash<<1 + gear[b]; hash < limit {
			return minChunk + i + 1
		}
	}
	return len(data)
}

// blockSize keeps the chunk lists of huge files small, at the price of coarser changes.
func blockSize(fileSize int64) int {
	switch {
	case fileSize <= 8<<30:
		return 128 << 10 // smaller blocks compress markedly worse
	case fileSize <= 32<<30:
		return 256 << 10
	}
	return 512 << 10
}
