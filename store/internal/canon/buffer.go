package canon

import (
	"bytes"
	"sync"
)

// Buffer is reusable scratch space. Fresh pages for each large record would
// cost as much as hashing it.
type Buffer struct{ bytes.Buffer }

var buffers = sync.Pool{New: func() any { return new(Buffer) }}

// NewBuffer returns an empty buffer.
func NewBuffer() *Buffer {
	b, _ := buffers.Get().(*Buffer)
	return b
}

// Free gives the buffer back. Nothing may use its bytes afterwards.
func (b *Buffer) Free() {
	b.Reset()
	buffers.Put(b)
}
