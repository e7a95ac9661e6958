package store

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// MaxNameBytes limits the name of a record or lock, and a codec's tag. A name
// is made of ASCII letters, digits, '.', '_' and '-', and does not start with '.'.
const MaxNameBytes = 200

const (
	recordSuffix    = ".rec"
	writeLockSuffix = ".wlock"
	namedLockSuffix = ".lock"
	temporarySuffix = ".tmp"

	// No caller's name has an '@'.
	allocatorName = "@fence"
	witnessName   = "@fenced"

	nonceDigits = 16
)

func checkName(name string) error {
	if !isName(name, MaxNameBytes) {
		return fmt.Errorf("%w: a name is 1 to %d letters, digits, '.', '_' or '-', and does not start with '.'",
			ErrInvalid, MaxNameBytes)
	}
	return nil
}

func isName(s string, limit int) bool {
	return s != "" && len(s) <= limit && s[0] != '.' && !strings.ContainsFunc(s, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '_' && r != '-'
	})
}

func isRecordName(name string) bool {
	return name == allocatorName || name == witnessName || isName(name, MaxNameBytes)
}

func isHex(s string) bool { return strings.Trim(s, "0123456789abcdef") == "" }

func temporaryName(record string) string {
	return fmt.Sprintf("%s.%0*x%s", record, nonceDigits, rand.Uint64(), temporarySuffix)
}

// recordOfTemporary undoes temporaryName, given a name without its suffix.
func recordOfTemporary(stem string) (record string, ok bool) {
	dot := len(stem) - nonceDigits - 1
	if dot < 0 || stem[dot] != '.' || !isHex(stem[dot+1:]) {
		return "", false
	}
	return stem[:dot], isRecordName(stem[:dot])
}
