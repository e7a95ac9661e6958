package canon

import (
	"errors"
	"fmt"
	"reflect"
	"time"
	"unicode/utf8"
)

var (
	errNotUTF8  = errors.New("a string is not valid UTF-8")
	errYear     = errors.New("a time is outside the years 0 to 9999")
	errZeroTime = errors.New("a pointer to the zero time would load as nil")
)

// walker validates a value from the leaves up. It also stops at a cycle or a
// huge value before the encoder sees it; its counts never exceed the encoding's.
type walker struct {
	normalize    bool // set empty slices and maps to nil
	nodes, bytes int
}

// walk needs an addressable v, for methods with pointer receivers.
func (w *walker) walk(s *shape, v reflect.Value, depth int) error {
	if err := w.contents(s, v, depth); err != nil {
		return err
	}
	switch {
	case w.bytes > MaxBytes:
		return errBytes
	case w.nodes > MaxNodes:
		return errNodes
	case s.validates:
		self, _ := reflect.TypeAssert[validator](v.Addr())
		return self.Validate()
	}
	return nil
}

func (w *walker) contents(s *shape, v reflect.Value, depth int) error {
	if depth > MaxDepth {
		return errDepth
	}
	switch s.form {
	case formScalar:
	case formText:
		if w.bytes += v.Len(); w.bytes <= MaxBytes && !utf8.ValidString(v.String()) {
			return errNotUTF8
		}
	case formTime:
		if t, _ := reflect.TypeAssert[time.Time](v); t.UTC().Year() < 0 || t.UTC().Year() > 9999 {
			return errYear
		}
	case formBytes:
		w.bytes += w.length(v)
	case formPointer:
		return w.pointer(s, v, depth)
	case formList:
		return w.list(s, v, depth)
	case formMap:
		return w.entries(s, v, depth)
	case formStruct:
		return w.fields(s, v, depth)
	}
	return nil
}

func (w *walker) pointer(s *shape, v reflect.Value, depth int) error {
	if v.IsNil() {
		return nil
	}
	if t, ok := reflect.TypeAssert[*time.Time](v); ok && t.IsZero() {
		return errZeroTime
	}
	return w.walk(s.elem, v.Elem(), depth)
}

func (w *walker) length(v reflect.Value) int {
	n := v.Len()
	if n == 0 && w.normalize {
		v.SetZero()
	}
	return n
}

func (w *walker) list(s *shape, v reflect.Value, depth int) error {
	n := w.length(v)
	if w.nodes += n; n > MaxItems {
		return errItems
	}
	for i := range n {
		if err := w.walk(s.elem, v.Index(i), depth+1); err != nil {
			return within(fmt.Sprintf("[%d]", i), err)
		}
	}
	return nil
}

func (w *walker) entries(s *shape, v reflect.Value, depth int) error {
	n := w.length(v)
	if w.nodes += 2 * n; n > MaxItems {
		return errItems
	}
	if n == 0 {
		return nil
	}
	key, elem := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
	mayChange := w.normalize && s.elem.form != formScalar && s.elem.form != formText
	for entry := v.MapRange(); entry.Next(); {
		key.SetIterKey(entry)
		elem.SetIterValue(entry)
		// A key is the caller's data, so it stays out of the error.
		if err := w.walk(s.key, key, depth+1); err != nil {
			return within("[key]", err)
		}
		if err := w.walk(s.elem, elem, depth+1); err != nil {
			return within("[*]", err)
		}
		if mayChange {
			v.SetMapIndex(key, elem)
		}
	}
	return nil
}

func (w *walker) fields(s *shape, v reflect.Value, depth int) error {
	for _, f := range s.fields {
		value, below := v.Field(f.index), depth+1
		switch {
		case f.inline:
			below = depth
		case !f.optional || f.shape.form == formPointer && !value.IsNil():
			w.nodes += 2
		}
		if err := w.walk(f.shape, value, below); err != nil {
			return within("."+f.name, err)
		}
	}
	return nil
}

// pathError says where in a value its cause lies.
type pathError struct {
	path  string
	cause error
}

func (e *pathError) Error() string { return "at " + e.path + ": " + e.cause.Error() }
func (e *pathError) Unwrap() error { return e.cause }

func within(step string, err error) error {
	if inner, ok := err.(*pathError); ok { //nolint:errorlint // a wrapped one came from a Validate method
		return &pathError{step + inner.path, inner.cause}
	}
	return &pathError{step, err}
}
