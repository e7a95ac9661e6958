package canon

import (
	"bytes"
	"runtime"
	"testing"
)

type specimen struct {
	Number int64
	Color  color
	Bytes  []byte
	Lists  [][]string
	Map    map[string]uint8
	Maybe  *bool
}

// Only a value's one encoding decodes, in memory that is bounded by its length.
func FuzzDecode(f *testing.F) {
	f.Add(must(encode(specimen{-300, "red", []byte{1}, [][]string{{"a"}, {}}, map[string]uint8{"k": 2}, new(true)})))
	schema := must(NewSchema[specimen]())
	f.Fuzz(func(t *testing.T, data []byte) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		value, err := schema.Decode(data)
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; used > 1<<20+256*uint64(len(data)) {
			t.Fatalf("%d bytes took %d to decode", len(data), used)
		} else if err != nil {
			return
		}
		if again, err := encode(value); err != nil || !bytes.Equal(again, data) {
			t.Fatalf("%x is written again as %x, %v", data, again, err)
		}
		if item, rest, err := Split(append(data[:len(data):len(data)], 0)); err != nil || len(item) != len(data) || len(rest) != 1 {
			t.Fatalf("%x is split into %x and %x, %v", data, item, rest, err)
		}
	})
}
