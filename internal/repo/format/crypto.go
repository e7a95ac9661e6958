package format

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/crypto/poly1305" //nolint:staticcheck // the format prescribes bare Poly1305-AES
	"golang.org/x/crypto/scrypt"
)

const (
	ivSize = aes.BlockSize
	// Overhead is what sealing adds to a message.
	Overhead = ivSize + poly1305.TagSize

	maxKDFMemory = 256 << 20
	maxKDFWork   = 1 << 24
)

// ErrMAC means that a sealed message was altered, or sealed with another key.
var ErrMAC = errors.New("authentication failed")

// Key seals and opens messages with AES-256-CTR and Poly1305-AES.
type Key struct {
	encrypt, mac cipher.Block
	raw          [64]byte
}

// newKey takes 64 bytes: the cipher's key, then the MAC's k and r.
func newKey(raw []byte) *Key {
	encrypt, _ := aes.NewCipher(raw[:32]) // fails only on a wrong length
	mac, _ := aes.NewCipher(raw[32:48])
	return &Key{encrypt, mac, [64]byte(raw)}
}

func (k *Key) oneTime(iv []byte) *[32]byte {
	var key [32]byte
	copy(key[:], k.raw[48:])
	k.mac.Encrypt(key[16:], iv)
	return &key
}

// Seal appends the sealed form of plain to dst.
func (k *Key) Seal(dst, plain []byte) []byte {
	start := len(dst)
	dst = slices.Grow(dst, len(plain)+Overhead)[:start+len(plain)+Overhead]
	iv, body, tag := split(dst[start:])
	copy(iv, random(ivSize))
	cipher.NewCTR(k.encrypt, iv).XORKeyStream(body, plain)
	poly1305.Sum(tag, body, k.oneTime(iv))
	return dst
}

// Check authenticates a sealed message without decrypting it.
func (k *Key) Check(sealed []byte) error {
	if len(sealed) < Overhead {
		return ErrMAC
	}
	if iv, body, tag := split(sealed); !poly1305.Verify(tag, body, k.oneTime(iv)) {
		return ErrMAC
	}
	return nil
}

// Open authenticates sealed and decrypts it in place.
func (k *Key) Open(sealed []byte) ([]byte, error) {
	if err := k.Check(sealed); err != nil {
		return nil, err
	}
	iv, body, _ := split(sealed)
	cipher.NewCTR(k.encrypt, iv).XORKeyStream(body, body)
	return body, nil
}

func split(sealed []byte) (iv, body []byte, tag *[poly1305.TagSize]byte) {
	end := len(sealed) - poly1305.TagSize
	return sealed[:ivSize], sealed[ivSize:end], (*[poly1305.TagSize]byte)(sealed[end:])
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // never fails
	return b
}

type keyFile struct {
	KDF  string `json:"kdf"`
	N    int    `json:"N"`
	R    int    `json:"r"`
	P    int    `json:"p"`
	Salt []byte `json:"salt"`
	Data []byte `json:"data"`
}

type masterKey struct {
	MAC struct {
		K []byte `json:"k"`
		R []byte `json:"r"`
	} `json:"mac"`
	Encrypt []byte `json:"encrypt"`
}

func (f *keyFile) derive(password string) (*Key, error) {
	if f.KDF != "scrypt" || f.N < 2 || f.R < 1 || f.P < 1 ||
		f.N > maxKDFMemory/128/f.R || f.P > maxKDFWork/(f.N*f.R) || f.P > maxKDFMemory/128/f.R {
		return nil, fmt.Errorf("unsupported key derivation %q with N=%d, r=%d, p=%d", f.KDF, f.N, f.R, f.P)
	}
	raw, err := scrypt.Key([]byte(password), f.Salt, f.N, f.R, f.P, 64)
	if err != nil {
		return nil, err
	}
	return newKey(raw), nil
}

// Cost is how much a password is stretched, as scrypt's parameters.
type Cost struct{ N, R, P int }

var (
	// Cheap is the least there is, for a password that is random and of full strength.
	Cheap = Cost{N: 2, R: 1, P: 1}
	// Strong is for a password that a person chose. It takes 64 MiB, and about the half second that restic aims at.
	Strong = Cost{N: 1 << 16, R: 8, P: 2}
)

// NewKey generates a master key.
func NewKey() *Key { return newKey(random(64)) }

// Equal reports whether two keys are the same.
func (k *Key) Equal(other *Key) bool { return subtle.ConstantTimeCompare(k.raw[:], other.raw[:]) == 1 }

// Name returns an ID that stands for the key, and tells nothing of it.
func (k *Key) Name() ID { return Hash(append([]byte("holdfast key name\x00"), k.raw[:]...)) }

// File returns a new key file, which yields k to the password.
func (k *Key) File(password string, cost Cost) ([]byte, error) {
	file := keyFile{KDF: "scrypt", N: cost.N, R: cost.R, P: cost.P, Salt: random(64)}
	outer, err := file.derive(password)
	if err != nil {
		return nil, err
	}
	var master masterKey
	master.Encrypt, master.MAC.K, master.MAC.R = k.raw[:32], k.raw[32:48], k.raw[48:]
	plain, err := json.Marshal(master)
	if err != nil {
		return nil, err
	}
	file.Data = outer.Seal(nil, plain)
	return json.Marshal(file)
}

// NewKeyFile generates a master key and returns it with a Cheap file that holds it.
func NewKeyFile(password string) (*Key, []byte, error) {
	key := NewKey()
	file, err := key.File(password, Cheap)
	return key, file, err
}

// OpenKeyFile returns the master key in a key file, or ErrMAC if the password is not its own.
func OpenKeyFile(data []byte, password string) (*Key, error) {
	var file keyFile
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, err
	}
	outer, err := file.derive(password)
	if err != nil {
		return nil, err
	}
	plain, err := outer.Open(file.Data)
	if err != nil {
		return nil, err
	}
	var m masterKey
	if json.Unmarshal(plain, &m) != nil || len(m.Encrypt) != 32 || len(m.MAC.K) != 16 || len(m.MAC.R) != 16 {
		return nil, errors.New("malformed master key")
	}
	return newKey(slices.Concat(m.Encrypt, m.MAC.K, m.MAC.R)), nil
}
