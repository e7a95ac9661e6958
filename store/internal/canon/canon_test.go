package canon

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fxamacker/cbor/v2"
)

func encode[T any](value T) ([]byte, error) {
	var out bytes.Buffer
	err := must(NewSchema[T]()).Append(&out, &value)
	return out.Bytes(), err
}

func writeErr[T any](value T) error {
	_, err := encode(value)
	return err
}

func readErr[T any](data []byte) error {
	_, err := must(NewSchema[T]()).Decode(data)
	return err
}

func schemaErr[T any]() error {
	_, err := NewSchema[T]()
	return err
}

func unhex(text string) []byte { return must(hex.DecodeString(strings.ReplaceAll(text, " ", ""))) }

var errColor = errors.New("unknown color")

type color string

func (c color) Validate() error {
	if c != "red" && c != "blue" {
		return errColor
	}
	return nil
}

type even int

var errOdd = errors.New("odd")

func (e *even) Validate() error {
	if *e%2 != 0 {
		return errOdd
	}
	return nil
}

type pair struct{ A, B int }

type tree []tree

func TestOnlyTheCanonicalFormDecodes(t *testing.T) {
	for name, c := range map[string]struct {
		read      func([]byte) error
		good, bad string
	}{
		"bool for integer":    {readErr[int], "01", "f5"},
		"float for integer":   {readErr[int], "01", "f93c00"},
		"null for integer":    {readErr[int], "00", "f6"},
		"simple for integer":  {readErr[int], "01", "e1"},
		"bignum for integer":  {readErr[int], "01", "c24101"},
		"integer for bool":    {readErr[bool], "f5", "01"},
		"float for bool":      {readErr[bool], "f5", "f93c00"},
		"integer for float":   {readErr[float64], "f93c00", "01"},
		"bool for float":      {readErr[float64], "f93c00", "f5"},
		"wide float":          {readErr[float64], "f93c00", "fb3ff0000000000000"},
		"too precise a float": {readErr[float32], "fa3dcccccd", "fb3fb999999999999a"},
		"NaN":                 {readErr[float64], "f90000", "f97e00"},
		"infinity":            {readErr[float64], "f90000", "f97c00"},
		"padded integer":      {readErr[int], "01", "1801"},
		"overflow":            {readErr[int8], "187f", "1880"},
		"negative unsigned":   {readErr[uint], "00", "20"},
		"bytes for text":      {readErr[string], "6161", "4161"},
		"text for bytes":      {readErr[[]byte], "4161", "6161"},
		"array for bytes":     {readErr[[]byte], "4101", "8101"},
		"padded length":       {readErr[string], "6161", "780161"},
		"bad UTF-8":           {readErr[string], "6161", "61ff"},
		"short array":         {readErr[[2]byte], "420102", "4101"},
		"long array":          {readErr[[1]int], "8101", "820102"},
		"null for empty":      {readErr[[]int], "80", "f6"},
		"undefined for null":  {readErr[*int], "f6", "f7"},
		"indefinite length":   {readErr[[]int], "8101", "9f01ff"},
		"tag":                 {readErr[int], "01", "d9d9f701"},
		"trailing byte":       {readErr[int], "01", "0101"},
		"truncated":           {readErr[[]int], "820102", "8201"},
		"nothing":             {readErr[int], "00", ""},
		"unknown field":       {readErr[pair], "a2 614101 614202", "a3 614101 614202 614303"},
		"missing field":       {readErr[pair], "a2 614101 614200", "a1 614101"},
		"duplicate field":     {readErr[pair], "a2 614101 614202", "a3 614101 614101 614202"},
		"field's case":        {readErr[pair], "a2 614101 614202", "a2 614101 616202"},
		"field order":         {readErr[pair], "a2 614101 614202", "a2 614202 614101"},
		"duplicate key":       {readErr[map[string]int], "a1 616101", "a2 616101 616101"},
		"key order":           {readErr[map[string]int], "a2 616201 62616101", "a2 62616101 616201"},
		"unknown enum value":  {readErr[color], "63726564", "63726578"},
		"number for time":     {readErr[time.Time], "74" + hex.EncodeToString([]byte("1970-01-01T00:00:01Z")), "01"},
	} {
		if err := c.read(unhex(c.good)); err != nil {
			t.Errorf("%s: the canonical form was refused: %v", name, err)
		}
		if c.read(unhex(c.bad)) == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func refusedBothWays[T any](t *testing.T, value T, want error, place string) {
	t.Helper()
	var unchecked bytes.Buffer
	if err := encoder.MarshalToBuffer(value, &unchecked); err != nil {
		t.Fatal(err)
	}
	for _, err := range []error{writeErr(value), readErr[T](unchecked.Bytes())} {
		if !errors.Is(err, want) || !strings.Contains(err.Error(), place) {
			t.Errorf("%T: got %v, want %v at %q", value, err, want, place)
		}
	}
}

func TestValidateReachesEveryPart(t *testing.T) {
	type Inner struct{ C color }
	refusedBothWays(t, color("green"), errColor, "")
	refusedBothWays(t, new(color("green")), errColor, "")
	refusedBothWays(t, even(1), errOdd, "")
	refusedBothWays(t, [2]even{2, 3}, errOdd, "at [1]")
	refusedBothWays(t, map[color]int{"green": 1}, errColor, "at [key]")
	refusedBothWays(t, map[string]even{"k": 1}, errOdd, "at [*]")
	refusedBothWays(t, struct{ Inner }{}, errColor, "at .Inner.C")
	refusedBothWays(t, struct{ L []*Inner }{[]*Inner{{"red"}, nil, {"x"}}}, errColor, "at .L[2].C")
}

// nodes returns nested lists of n nodes in all.
func nodes(n int) [][]bool {
	var lists [][]bool
	for n--; n > 0; n -= len(lists[len(lists)-1]) + 1 {
		lists = append(lists, make([]bool, min(n-1, MaxItems)))
	}
	return lists
}

func nested(depth int) tree {
	if depth == 1 {
		return nil
	}
	return tree{nested(depth - 1)}
}

func entries(n int) map[string]bool {
	m := map[string]bool{}
	for i := range n {
		m[time.Duration(i).String()] = true
	}
	return m
}

func limitIsExact[T any](t *testing.T, build func(int) T, limit int, want error) {
	t.Helper()
	data, err := encode(build(limit))
	if err = errors.Join(err, readErr[T](data)); err != nil {
		t.Errorf("at the limit of %v: %v", want, err)
	}
	refusedBothWays(t, build(limit+1), want, "")
}

func TestLimitsAreExact(t *testing.T) {
	const head = 5
	limitIsExact(t, func(n int) []byte { return make([]byte, n-head) }, MaxBytes, errBytes)
	limitIsExact(t, nested, MaxDepth, errDepth)
	limitIsExact(t, nodes, MaxNodes, errNodes)
	limitIsExact(t, func(n int) []int { return make([]int, n) }, MaxItems, errItems)
	limitIsExact(t, entries, MaxItems, errItems)
	limitIsExact(t, func(n int) string { return strings.Repeat("é", n) }, MaxChars, errChars)
}

func TestLimitsApplyBeforeAllocation(t *testing.T) {
	lists, blobs := must(NewSchema[[][]bool]()), must(NewSchema[[][]byte]())
	tooManyNodes := must(cbor.Marshal(nodes(MaxNodes + 1)))
	gigabyte := slices.Repeat([][]byte{make([]byte, 1<<20)}, 1024)
	for name, attempt := range map[string]func() error{
		"claimed items": func() error { _, err := lists.Decode(unhex("9b7fffffffffffffff")); return err },
		"claimed bytes": func() error { _, err := blobs.Decode(unhex("815a7fffffff")); return err },
		"nodes":         func() error { _, err := lists.Decode(tooManyNodes); return err },
		"shared bytes":  func() error { return blobs.Append(new(bytes.Buffer), &gigabyte) },
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := attempt()
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; err == nil || used > 16<<10 {
			t.Errorf("%s: error %v after allocating %d bytes", name, err, used)
		}
	}
}

func TestValuesThatCannotBeStored(t *testing.T) {
	type node struct {
		Left, Right *node `cbor:",omitempty"`
	}
	cycle, wide := &node{}, &node{}
	cycle.Left = cycle
	for range 60 {
		wide = &node{wide, wide}
	}
	for name, c := range map[string]struct{ got, want error }{
		"cycle":        {writeErr(cycle), errDepth},
		"shared nodes": {writeErr(wide), errNodes},
		"text":         {writeErr("\xff"), errNotUTF8},
		"key":          {writeErr(map[string]int{"\xff": 1}), errNotUTF8},
		"year":         {writeErr(time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)), errYear},
		"zero time":    {writeErr(new(time.Time)), errZeroTime},
	} {
		if !errors.Is(c.got, c.want) {
			t.Errorf("%s: got %v, want %v", name, c.got, c.want)
		}
	}
	if writeErr(math.NaN()) == nil || writeErr(math.Inf(1)) == nil {
		t.Error("a float that is not finite was accepted")
	}
}

type checkedByte uint8

func (checkedByte) Validate() error { return nil }

func TestTypesThatCannotBeStored(t *testing.T) {
	type Base struct{ A int }
	for name, err := range map[string]error{
		"interface":          schemaErr[struct{ V any }](),
		"channel":            schemaErr[[]chan int](),
		"complex":            schemaErr[complex128](),
		"integer key":        schemaErr[map[int]string](),
		"pointer to pointer": schemaErr[**int](),
		"own encoding":       schemaErr[cbor.RawMessage](),
		"validated bytes":    schemaErr[[]checkedByte](),
		"unexported":         schemaErr[struct{ _ int }](),
		"embedded pointer":   schemaErr[struct{ *Base }](),
		"embedded time":      schemaErr[struct{ time.Time }](),
		"hidden from JSON": schemaErr[struct {
			A int `json:"-"`
		}](),
		"shadowed": schemaErr[struct {
			Base
			A int
		}](),
		"omitzero on a slice": schemaErr[struct {
			A []int `json:"a,omitzero"`
		}](),
		"unknown option": schemaErr[struct {
			A int `cbor:"1,keyasint"`
		}](),
	} {
		if err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func TestFieldNames(t *testing.T) {
	type Base struct{ E int }
	got, err := encode(struct {
		Base
		A int   `cbor:"a" json:"x"`
		B int   `json:"b"`
		C []int `json:"c,omitempty"`
		D any   `cbor:"-"`
	}{C: []int{}})
	if want := unhex("a3 614500 616100 616200"); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %x (%v), want %x", got, err, want)
	}
}
