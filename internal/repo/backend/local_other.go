//go:build !linux

package backend

import (
	"errors"
	"os"
)

// FreeSpace is known only on Linux.
func FreeSpace(string) (int64, error) { return 0, errors.ErrUnsupported }

func write(f *os.File, data []byte) error {
	_, err := f.Write(data)
	return err
}
