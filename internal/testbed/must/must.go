// Package must lets a test's set-up panic, where an error is not what is being tested.
package must

// Do panics on an error.
func Do(err error) {
	if err != nil {
		panic(err)
	}
}

// Get returns a value, or panics on the error that came with it.
func Get[T any](value T, err error) T {
	Do(err)
	return value
}
