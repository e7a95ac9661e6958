// Package canon maps Go values to CBOR so that each value has exactly one
// encoding, and refuses every other sequence of bytes.
package canon

import (
	"bytes"
	"errors"
	"reflect"

	"github.com/fxamacker/cbor/v2"
)

var (
	encoder = must(cbor.EncOptions{
		Sort:            cbor.SortCoreDeterministic,
		ShortestFloat:   cbor.ShortestFloat16,
		NaNConvert:      cbor.NaNConvertReject,
		InfConvert:      cbor.InfConvertReject,
		Time:            cbor.TimeRFC3339NanoUTC,
		IndefLength:     cbor.IndefLengthForbidden,
		NilContainers:   cbor.NilContainerAsEmpty,
		TagsMd:          cbor.TagsForbidden,
		BinaryMarshaler: cbor.BinaryMarshalerNone,
	}.UserBufferEncMode())

	decoder = must(cbor.DecOptions{
		DupMapKey:         cbor.DupMapKeyEnforcedAPF,
		MaxNestedLevels:   MaxDepth,
		MaxArrayElements:  MaxItems,
		MaxMapPairs:       MaxItems,
		IndefLength:       cbor.IndefLengthForbidden,
		TagsMd:            cbor.TagsForbidden,
		ExtraReturnErrors: cbor.ExtraDecErrorUnknownField,
		FieldNameMatching: cbor.FieldNameMatchingCaseSensitive,
		NaN:               cbor.NaNDecodeForbidden,
		Inf:               cbor.InfDecodeForbidden,
		BinaryUnmarshaler: cbor.BinaryUnmarshalerNone,
	}.DecMode())

	errNotCanonical = errors.New("the value is not in canonical form")
)

func must[T any](mode T, err error) T {
	if err != nil {
		panic(err)
	}
	return mode
}

// Schema encodes and decodes values of one type.
type Schema[T any] struct{ root *shape }

// NewSchema refuses a type of which some value would not come back as it was.
func NewSchema[T any]() (Schema[T], error) {
	root, err := shapes{}.of(reflect.TypeFor[T]())
	return Schema[T]{root}, err
}

// Append validates value and adds its encoding to out.
func (s Schema[T]) Append(out *bytes.Buffer, value *T) error {
	var w walker
	if err := w.walk(s.root, reflect.ValueOf(value).Elem(), 0); err != nil {
		return err
	}
	start := out.Len()
	out.Grow(w.bytes)
	if err := encoder.MarshalToBuffer(value, out); err != nil {
		return err
	}
	// The walk only estimates. What Decode would refuse must not be written.
	return checkLimits(out.Bytes()[start:])
}

// Decode returns the valid value whose encoding is exactly data. The value
// shares no memory with data.
func (s Schema[T]) Decode(data []byte) (T, error) {
	var value, zero T
	if err := checkLimits(data); err != nil {
		return zero, err
	}
	if err := decoder.Unmarshal(data, &value); err != nil {
		return zero, err
	}
	// One comparison refuses all that a decoder forgives: missing fields, null
	// for a number, an integer for a float, key order, padded lengths.
	again := NewBuffer()
	defer again.Free()
	again.Grow(len(data))
	if err := encoder.MarshalToBuffer(&value, &again.Buffer); err != nil {
		return zero, err
	}
	if !bytes.Equal(again.Bytes(), data) {
		return zero, errNotCanonical
	}
	w := walker{normalize: true}
	if err := w.walk(s.root, reflect.ValueOf(&value).Elem(), 0); err != nil {
		return zero, err
	}
	return value, nil
}
