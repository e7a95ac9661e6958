package point

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
)

// StackKey opens what a stack's restore points hold of services other than their part's own.
// The managers and destinations have it, and no worker.
type StackKey [32]byte

// NewStackKey returns a random key.
func NewStackKey() (k StackKey) {
	_, _ = rand.Read(k[:]) // never fails
	return k
}

// ID names the key, and is no secret.
func (k StackKey) ID() string { return fmt.Sprintf("%.8x", sha256.Sum256(k[:])) }
