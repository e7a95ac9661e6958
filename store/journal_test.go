package store

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"
)

func TestJournalRevisions(t *testing.T) {
	d, ctx := newDir(t), t.Context()
	j, fence := NewJournal(d, "j"), nextFence(t, d)
	fails(t, errOf(j.Write(ctx, fence, 1, nil)), ErrConflict)
	for revision, payload := range [][]byte{nil, bytes.Repeat([]byte{0xff}, MaxPayloadBytes)} {
		next, err := j.Write(ctx, fence, uint64(revision), payload)
		ok(t, err)
		equal(t, next, uint64(revision)+1)
		entry, err := j.Load()
		ok(t, err)
		equal(t, entry.Revision, next)
		equal(t, entry.Fence, fence)
		equal(t, bytes.Equal(entry.Payload.Reveal(), payload), true)
	}
	for _, wrong := range []uint64{0, 1, 3} {
		fails(t, errOf(j.Write(ctx, fence, wrong, nil)), ErrConflict)
		fails(t, j.Clear(ctx, fence, wrong), ErrConflict)
	}
	fails(t, errOf(j.Write(ctx, fence, 2, make([]byte, MaxPayloadBytes+1))), ErrTooLarge)
	ok(t, j.Clear(ctx, fence, 2))
	fails(t, errOf(j.Load()), ErrMissing)
	equal(t, Payload{}.Reveal(), nil)
}

func TestPayloadNeverShows(t *testing.T) {
	d, ctx, secret := newDir(t), t.Context(), []byte("opensesame")
	j, fence := NewJournal(d, "j"), nextFence(t, d)
	ok(t, errOf(j.Write(ctx, fence, 0, secret)))
	entry, err := j.Load()
	ok(t, err)
	shown := []any{
		j, entry, &entry, entry.Payload, []Entry{entry}, map[string]*Entry{"k": &entry}, struct{ hidden Entry }{entry},
		errOf(j.Write(ctx, fence, 7, secret)),
		errOf(j.Write(ctx, fence+1, 1, secret)),
		errOf(j.Write(ctx, fence, 1, bytes.Repeat(secret, MaxPayloadBytes/4))),
	}
	file := fileBytes(t, d, "j.rec")
	content := file[:len(file)-trailerBytes]
	for i := range content {
		edited := bytes.Clone(content)
		edited[i] ^= 0x20 // the nearest other CBOR type
		putFile(t, d, "j.rec", withDigest(edited))
		shown = append(shown, errOf(j.Load()))
	}

	var out bytes.Buffer
	for _, value := range shown {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x", "%d", "%p"} {
			fmt.Fprintf(&out, verb, value)
		}
		ok(t, json.NewEncoder(&out).Encode(value))
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "value", value)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "value", value)
	}
	for _, form := range []string{
		string(secret), fmt.Sprintf("%x", secret), strings.Trim(fmt.Sprintf("%d", secret), "[]"),
		"0x6f, 0x70, 0x65", base64.StdEncoding.EncodeToString(secret[:9]),
	} {
		if strings.Contains(out.String(), form) {
			t.Errorf("the payload shows as %q", form)
		}
	}
}
