package canon

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/fxamacker/cbor/v2"
)

type validator interface{ Validate() error }

type form int

const (
	formScalar form = iota
	formText
	formBytes
	formTime
	formPointer
	formList
	formMap
	formStruct
)

// shape is what a walk needs to know about a type, worked out once.
type shape struct {
	form      form
	validates bool
	key, elem *shape
	fields    []field
}

type field struct {
	index    int
	name     string
	shape    *shape
	inline   bool // an embedded struct, whose fields are stored as the outer one's
	optional bool // omitted when empty
}

// shapes remembers the types seen so far, which lets a type contain itself.
type shapes map[reflect.Type]*shape

func (known shapes) of(t reflect.Type) (*shape, error) {
	if s, ok := known[t]; ok {
		return s, nil
	}
	methods := reflect.PointerTo(t)
	if methods.Implements(reflect.TypeFor[cbor.Marshaler]()) || methods.Implements(reflect.TypeFor[cbor.Unmarshaler]()) {
		return nil, fmt.Errorf("%s has an encoding of its own", t)
	}
	s := &shape{validates: methods.Implements(reflect.TypeFor[validator]())}
	known[t] = s
	return s, known.fill(s, t)
}

func (known shapes) fill(s *shape, t reflect.Type) (err error) {
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[time.Time]():
		s.form = formTime
	case kind == reflect.Bool, kind >= reflect.Int && kind <= reflect.Uint64, kind == reflect.Float32, kind == reflect.Float64:
		s.form = formScalar
	case kind == reflect.String:
		s.form = formText
	case kind == reflect.Slice, kind == reflect.Array:
		s.form = formList
		if s.elem, err = known.of(t.Elem()); err == nil && t.Elem().Kind() == reflect.Uint8 {
			s.form = formBytes
			if s.elem.validates {
				err = fmt.Errorf("%s is stored as bytes, whose Validate would not run", t)
			}
		}
	case kind == reflect.Pointer && t.Elem().Kind() != reflect.Pointer:
		s.form = formPointer
		s.elem, err = known.of(t.Elem())
	case kind == reflect.Map && t.Key().Kind() == reflect.String:
		s.form = formMap
		if s.key, err = known.of(t.Key()); err == nil {
			s.elem, err = known.of(t.Elem())
		}
	case kind == reflect.Struct:
		s.form = formStruct
		s.fields, err = known.fieldsOf(t, map[string]bool{})
	default:
		err = fmt.Errorf("%s cannot be stored", t)
	}
	return err
}

// fieldsOf adds the stored names to taken: of two fields with one name, the
// CBOR library would silently drop one or both.
func (known shapes) fieldsOf(t reflect.Type, taken map[string]bool) ([]field, error) {
	var fields []field
	for f := range t.Fields() {
		if f.Tag.Get("cbor") == "-" {
			continue
		}
		stored, err := known.fieldOf(f, taken)
		if err != nil {
			return nil, fmt.Errorf("%s.%s: %w", t, f.Name, err)
		}
		fields = append(fields, stored)
	}
	return fields, nil
}

func (known shapes) fieldOf(f reflect.StructField, taken map[string]bool) (field, error) {
	tag := cmp.Or(f.Tag.Get("cbor"), f.Tag.Get("json"))
	if !f.IsExported() || tag == "-" {
		return field{}, errors.New("it would not be stored; if that is meant, tag it `cbor:\"-\"`")
	}
	name, option, _ := strings.Cut(tag, ",")
	if err := checkOption(option, f.Type); err != nil {
		return field{}, err
	}
	s, err := known.of(f.Type)
	if err != nil {
		return field{}, err
	}
	stored := field{index: f.Index[0], name: f.Name, shape: s, optional: option != ""}
	if f.Anonymous && (s.form == formPointer || s.form == formTime) {
		return field{}, errors.New("an embedded pointer or time cannot be stored; give the field a name")
	}
	if stored.inline = f.Anonymous && name == "" && s.form == formStruct; stored.inline {
		_, err = known.fieldsOf(f.Type, taken)
		return stored, err
	}
	if name = cmp.Or(name, f.Name); taken[name] {
		return field{}, fmt.Errorf("another field is also stored as %q", name)
	}
	taken[name] = true
	return stored, nil
}

func checkOption(option string, t reflect.Type) error {
	switch {
	case option == "", option == "omitempty":
		return nil
	case option != "omitzero":
		return fmt.Errorf("the tag option %q is not supported", option)
	case t.Comparable():
		return nil
	}
	return errors.New("omitzero would tell nil from empty; use omitempty")
}
