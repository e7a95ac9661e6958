package s3

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/holdfast/holdfast/internal/repo/backend"
)

// Patience says how long a server that fails is borne with.
type Patience struct {
	// Tries is the most attempts at one request. Pause is about the first wait between two, and doubles.
	Tries int
	Pause time.Duration
	// Stall ends an attempt in which no byte has moved for so long.
	Stall time.Duration
}

// DefaultPatience rides out a failure of about two minutes.
var DefaultPatience = Patience{Tries: 12, Pause: 200 * time.Millisecond, Stall: time.Minute}

const (
	longestPause = 30 * time.Second
	// firstTries is for a server that has never answered, whose address is likely wrong.
	firstTries = 4
	// lastChance is what a request gets after an interrupt, to release a lock or finish a pack.
	lastChance = 3 * time.Second
)

// final is a failure that no retry cures, and advanced one that came after some progress.
type (
	final    struct{ error }
	advanced struct{ error }
)

func (f final) Unwrap() error    { return f.error }
func (a advanced) Unwrap() error { return a.error }

// watched says that a request is alive whenever bytes move.
type watched struct {
	io.Reader
	alive func()
}

func (w watched) Read(p []byte) (int, error) {
	defer w.alive()
	return w.Reader.Read(p)
}

// do makes a request until it succeeds, or is not worth making again.
func (b *Backend) do(ctx context.Context, verb, key string, request func(ctx context.Context, alive func()) error) error {
	for try := 1; ; try++ {
		err := b.attempt(ctx, request)
		if err == nil || response(err).StatusCode != 0 {
			b.answered.Store(true)
		}
		if errors.As(err, new(advanced)) {
			try = 1
		}
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case b.command.Err() != nil:
			return b.command.Err()
		case !passing(err, try) || try >= b.Tries || try >= firstTries && !b.answered.Load():
			return explain(fmt.Sprintf("%s %s/%s", verb, b.place.Bucket, key), err)
		}
		pause := min(b.Pause<<(try-1), longestPause)
		select {
		case <-time.After(pause/2 + rand.N(pause)):
		case <-ctx.Done():
		case <-b.command.Done():
		}
	}
}

func (b *Backend) attempt(ctx context.Context, request func(context.Context, func()) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stalled := time.AfterFunc(b.Stall, cancel)
	defer stalled.Stop()
	defer context.AfterFunc(b.command, func() { time.AfterFunc(lastChance, cancel) })()
	err := request(ctx, func() { stalled.Reset(b.Stall) })
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("nothing moved for %s", b.Stall)
	}
	return err
}

func response(err error) (r minio.ErrorResponse) {
	_ = errors.As(err, &r)
	return r
}

func code(err error) string { return response(err).Code }

// passing reports whether a failure may go away by itself.
func passing(err error, try int) bool {
	r := response(err)
	switch r.Code {
	case "RequestTimeout", "SlowDown", "IncompleteBody", "BadDigest", "XAmzContentSHA256Mismatch", "OperationAborted", "ExpiredToken":
		return true
	case "AuthorizationHeaderMalformed", "InvalidRegion", "AccessDenied":
		return try == 1 && r.Region != "" // the library has just learnt the bucket's region
	}
	switch r.StatusCode {
	case 0:
		return !errors.As(err, new(final)) && !errors.As(err, new(*tls.CertificateVerificationError)) && !errors.Is(err, http.ErrSchemeMismatch)
	case http.StatusRequestTimeout, http.StatusTooManyRequests:
		return true
	}
	return r.StatusCode >= 500 && r.StatusCode != http.StatusNotImplemented && r.StatusCode != http.StatusInsufficientStorage
}

// explain gives a failure its kind. It never wraps the library's own error: a connection that
// ends matches io.EOF, which the repository would take for a pack that is too short.
func explain(what string, err error) error {
	switch r := response(err); {
	case errors.As(err, new(final)):
		return fmt.Errorf("%s: %w", what, err)
	case r.Code == minio.NoSuchKey, r.Code == minio.NoSuchBucket:
		return fmt.Errorf("%s: %w", what, fs.ErrNotExist)
	case r.StatusCode == http.StatusRequestedRangeNotSatisfiable:
		return fmt.Errorf("%s: %w", what, io.EOF)
	case r.StatusCode == http.StatusInsufficientStorage:
		return fmt.Errorf("%s: %w", what, backend.ErrNoSpace)
	case r.StatusCode == http.StatusForbidden:
		return fmt.Errorf("%s: %w: %s", what, fs.ErrPermission, err.Error())
	}
	return errors.New(what + ": " + err.Error())
}
