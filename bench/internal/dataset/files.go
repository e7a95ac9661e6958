package dataset

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

// source returns random bytes that depend only on the seed.
func source(seed ...any) *rand.ChaCha8 {
	return rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, seed...)))
}

func noise(from *rand.ChaCha8, size int) []byte {
	data := make([]byte, size)
	_, _ = from.Read(data)
	return data
}

var vocabulary = sync.OnceValue(func() (words [4096]string) {
	random := rand.New(source("words"))
	for i := range words {
		for range 2 + random.IntN(8) {
			words[i] += string(rune('a' + random.IntN(26)))
		}
	}
	return words
})

// text returns lines of words, of which a few are common and most are rare.
func text(random *rand.Rand, size int) []byte {
	words, out := vocabulary(), make([]byte, 0, size+16)
	for n := 1; len(out) < size; n++ {
		out = append(out, words[random.IntN(1+random.IntN(1+random.IntN(len(words))))]...)
		out = append(out, "\n "[min(1, n%12)])
	}
	return out[:size]
}

// write makes a new file, since the old one may be a link into the other tree.
func (m maker) write(name string, data []byte) {
	path := filepath.Join(m.dir, name)
	check(m.t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(m.t, os.RemoveAll(path))
	check(m.t, os.WriteFile(path, data, 0o644))
}

func (m maker) writeSmall(version string, every int) {
	random := rand.New(source("small", version))
	for i := 0; i < m.scaled(50_000); i += every {
		m.write(fmt.Sprintf("%d/%d/%d.txt", i/2500, i/50%50, i), text(random, 1+int(random.ExpFloat64()*6140)))
	}
}

func fillSmall(m maker)   { m.writeSmall("before", 1) }
func changeSmall(m maker) { m.writeSmall("after", 100) }

func (m maker) writeMedia(album string, files int) {
	from := source("media", album)
	for i := range files {
		m.write(fmt.Sprintf("%s-%d.jpg", album, i), noise(from, 2e6+rand.New(from).IntN(6e6)))
	}
}

func fillMedia(m maker)   { m.writeMedia("old", m.scaled(200)) }
func changeMedia(m maker) { m.writeMedia("new", m.scaled(2)) }

const logFiles = 20

func logName(i int) string { return fmt.Sprintf("service-%d.log", i) }

// fillLogs writes large text files, whose change shifts their bytes.
func fillLogs(m maker) {
	random := rand.New(source("logs"))
	m.write("dump.sql", text(random, m.scaled(300e6)+1))
	for i := range logFiles {
		m.write(logName(i), text(random, m.scaled(10e6)+1))
	}
}

func changeLogs(m maker) {
	random := rand.New(source("more logs"))
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(m.dir, name))
		check(m.t, err)
		return data
	}
	dump := read("dump.sql")
	m.write("dump.sql", bytes.Join(slices.Collect(slices.Chunk(dump, len(dump)/20)), text(random, 333)))
	for i := range logFiles / 2 {
		m.write(logName(i), append(read(logName(i)), text(random, m.scaled(200e3))...))
	}
}
