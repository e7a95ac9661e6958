//go:build !linux

package mark

import "errors"

// Look is not available: storage is only ever looked at on a Linux host.
func Look(string) (Root, error) { return Root{}, errors.ErrUnsupported }
