package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"

	"go.etcd.io/bbolt"

	"github.com/holdfast/holdfast/store"
)

// contender keeps one record for each writer. A swap replaces the record's
// value with the other of two.
type contender interface {
	swap(writer int) error
	load(writer int) error
	Close() error
}

var errMismatch = errors.New("a record does not hold what was written")

// seesaw hands each writer two values in turn.
type seesaw[T any] struct {
	values [2]T
	held   []int
}

func newSeesaw[T any](w workload, value func(size int) T) seesaw[T] {
	return seesaw[T]{values: [2]T{value(w.size), value(w.size)}, held: make([]int, w.writers)}
}

func (s seesaw[T]) flip(writer int) (old, next T) {
	s.held[writer] ^= 1
	return s.values[s.held[writer]^1], s.values[s.held[writer]]
}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return data
}

func recordName(writer int) string { return fmt.Sprint("record-", writer) }

type boltContender struct {
	*bbolt.DB
	seesaw[[]byte]
}

var bucket = []byte("records")

func openBolt(path string, w workload) (contender, error) {
	db, err := bbolt.Open(filepath.Join(path, "bolt.db"), 0o600, nil)
	if err != nil {
		return nil, err
	}
	c := boltContender{db, newSeesaw(w, randomBytes)}
	return c, db.Update(func(tx *bbolt.Tx) error {
		b, err := tx.CreateBucket(bucket)
		for writer := 0; writer < w.writers && err == nil; writer++ {
			err = b.Put([]byte{byte(writer)}, c.values[0])
		}
		return err
	})
}

func (c boltContender) swap(writer int) error {
	old, next := c.flip(writer)
	return c.Update(func(tx *bbolt.Tx) error {
		b, key := tx.Bucket(bucket), []byte{byte(writer)}
		if !bytes.Equal(b.Get(key), old) {
			return errMismatch
		}
		return b.Put(key, next)
	})
}

func (c boltContender) load(writer int) error {
	return c.View(func(tx *bbolt.Tx) error {
		// Like the others, it returns a value that the caller may keep.
		if value := bytes.Clone(tx.Bucket(bucket).Get([]byte{byte(writer)})); len(value) != len(c.values[0]) {
			return errMismatch
		}
		return nil
	})
}

type blob struct{ Data []byte }

func (b blob) Validate() error {
	if len(b.Data) == 0 {
		return errors.New("no data")
	}
	return nil
}

type class string

func (c class) Validate() error { return store.OneOf(c, "data", "bulk") }

type row struct {
	Name   string
	Class  class
	Size   int64
	Digest store.Digest
}

const rowBytes = 100 // the encoded size of a row

func randomRows(size int) []row {
	rows := make([]row, size/rowBytes)
	for i := range rows {
		rows[i] = row{Name: rand.Text()[:25], Class: "data", Size: 1 << 40, Digest: store.Digest(randomBytes(32))}
	}
	return rows
}

type storeContender[T any] struct {
	*store.Dir
	seesaw[T]
	records []*store.Record[T]
}

func openStore(path string, w workload) (contender, error) {
	if w.rows {
		return openStoreOf(path, w, randomRows)
	}
	return openStoreOf(path, w, func(size int) blob { return blob{randomBytes(size)} })
}

func openStoreOf[T any](path string, w workload, value func(size int) T) (contender, error) {
	dir, err := store.Open(path)
	if err != nil {
		return nil, err
	}
	c := storeContender[T]{Dir: dir, seesaw: newSeesaw(w, value)}
	codec := store.NewCodec[T]("bench", 1)
	for writer := 0; writer < w.writers && err == nil; writer++ {
		c.records = append(c.records, store.NewRecord(dir, recordName(writer), codec))
		err = c.records[writer].Create(context.Background(), c.values[0])
	}
	return c, err
}

func (c storeContender[T]) swap(writer int) error {
	old, next := c.flip(writer)
	return c.records[writer].Swap(context.Background(), old, next)
}

func (c storeContender[T]) load(writer int) error {
	_, err := c.records[writer].Load()
	return err
}
