// Package s3 keeps a repository's files in S3-compatible storage, laid out as restic does.
package s3

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net/http"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/repo/format"
)

// ErrNoCredentials means that no source has any.
var ErrNoCredentials = errors.New("found no S3 credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or put them in ~/.aws/credentials")

// Place is a folder in a bucket.
type Place struct {
	Endpoint       string // a host, and perhaps a port
	Plain          bool   // HTTP, not HTTPS
	Bucket, Prefix string
}

// Backend is a backend.Backend in a bucket.
type Backend struct {
	Patience
	client    minio.Core
	transport *http.Transport
	place     Place
	region    string
	// command ends when the user interrupts. Requests that are made to outlast that get little time.
	command context.Context
	// answered is set once the server has been heard from.
	answered atomic.Bool
}

// Open finds the credentials, and asks the server nothing yet. ctx must last as long as the Backend.
func Open(ctx context.Context, place Place) (*Backend, error) {
	creds := credentials.NewChainCredentials(providers())
	if value, err := creds.GetWithContext(nil); err != nil || value.SignerType.IsAnonymous() {
		return nil, ErrNoCredentials
	}
	transport, err := minio.DefaultTransport(!place.Plain)
	if err != nil {
		return nil, err
	}
	b := &Backend{Patience: DefaultPatience, transport: transport, place: place, command: ctx}
	b.region = cmp.Or(os.Getenv("AWS_DEFAULT_REGION"), os.Getenv("AWS_REGION"))
	// The library's own retries are brief, and do not cover a reply that is cut short.
	b.client.Client, err = minio.New(place.Endpoint, &minio.Options{Creds: creds, Secure: !place.Plain, Region: b.region, Transport: transport, MaxRetries: 1})
	return b, err
}

// providers lists the sources of credentials, in restic's order.
func providers() []credentials.Provider {
	list := []credentials.Provider{&credentials.EnvAWS{}, &credentials.EnvMinio{}, &credentials.FileAWSCredentials{}, &credentials.FileMinioClient{}}
	if strings.EqualFold(os.Getenv("AWS_EC2_METADATA_DISABLED"), "true") {
		return list
	}
	return append(list, &credentials.IAM{Client: &http.Client{Timeout: 5 * time.Second}})
}

func (b *Backend) key(kind backend.Kind, name string) string {
	if kind == backend.Pack && len(name) > 2 {
		return path.Join(b.place.Prefix, string(kind), name[:2], name)
	}
	return path.Join(b.place.Prefix, string(kind), name)
}

// Save implements backend.Backend. The first key file makes the bucket, if there is none.
func (b *Backend) Save(ctx context.Context, kind backend.Kind, name string, data []byte) error {
	// The server checks both sums. Not every one checks the SHA-256, and a bucket with object lock demands the MD5.
	sum, sha256 := md5.Sum(data), name
	if kind == backend.Config {
		sha256 = format.Hash(data).String()
	}
	key := b.key(kind, name)
	return b.do(ctx, "write", key, func(ctx context.Context, alive func()) error {
		put := func() error {
			_, err := b.client.PutObject(ctx, b.place.Bucket, key, watched{bytes.NewReader(data), alive}, int64(len(data)),
				base64.StdEncoding.EncodeToString(sum[:]), sha256,
				minio.PutObjectOptions{ContentType: "application/octet-stream", DisableContentSha256: true}) // which means not in signed chunks
			return err
		}
		err := put()
		if kind != backend.Key || code(err) != minio.NoSuchBucket {
			return err
		}
		err = b.client.MakeBucket(ctx, b.place.Bucket, minio.MakeBucketOptions{Region: b.region})
		if err != nil && code(err) != minio.BucketAlreadyOwnedByYou && code(err) != minio.BucketAlreadyExists {
			return err
		}
		return put()
	})
}

// get reads an object, or a range of it, into the buffer that is offered for its size.
func (b *Backend) get(ctx context.Context, key string, options minio.GetObjectOptions, buffer func(size int64) ([]byte, error)) error {
	return b.do(ctx, "read", key, func(ctx context.Context, alive func()) error {
		body, info, _, err := b.client.GetObject(ctx, b.place.Bucket, key, options)
		if err != nil {
			return err
		}
		defer body.Close()
		p, err := buffer(info.Size)
		if err != nil {
			return final{err}
		}
		_, err = io.ReadFull(watched{body, alive}, p)
		return err
	})
}

// Load implements backend.Backend.
func (b *Backend) Load(ctx context.Context, kind backend.Kind, name string) (data []byte, err error) {
	err = b.get(ctx, b.key(kind, name), minio.GetObjectOptions{}, func(size int64) ([]byte, error) {
		if size < 0 || size > format.MaxBlob {
			return nil, errors.New("it is not a file of at most 1 GiB")
		}
		data = make([]byte, size)
		return data, nil
	})
	return data, err
}

// ReadAt implements backend.Backend.
func (b *Backend) ReadAt(ctx context.Context, pack string, p []byte, offset int64) error {
	if len(p) == 0 {
		return nil
	}
	var options minio.GetObjectOptions
	if err := options.SetRange(offset, offset+int64(len(p))-1); err != nil {
		return err
	}
	return b.get(ctx, b.key(backend.Pack, pack), options, func(size int64) ([]byte, error) {
		if size > int64(len(p)) {
			return nil, errors.New("the server does not honour ranges")
		} else if size >= 0 && size < int64(len(p)) {
			return nil, io.EOF
		}
		return p, nil
	})
}

// List implements backend.Backend. After a failure it goes on from the last name that it got.
func (b *Backend) List(ctx context.Context, kind backend.Kind) (files []backend.File, err error) {
	options := minio.ListObjectsOptions{Prefix: b.key(kind, "") + "/", Recursive: true}
	err = b.do(ctx, "list", options.Prefix, func(ctx context.Context, alive func()) error {
		var err error
		began := options.StartAfter
		for object := range b.client.ListObjectsIter(ctx, b.place.Bucket, options) {
			if err = object.Err; err != nil {
				break
			}
			alive()
			// Anything deeper is another repository's, whose prefix lies inside this one's.
			if name := path.Base(object.Key); object.Key == b.key(kind, name) {
				files = append(files, backend.File{Name: name, Size: object.Size, ModTime: object.LastModified})
			}
			options.StartAfter = object.Key
		}
		// A listing that is cancelled may just end, and a short one must never pass for whole.
		if err = cmp.Or(err, ctx.Err()); err != nil && options.StartAfter != began {
			return advanced{err}
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) && len(files) == 0 {
		return nil, nil // no bucket yet
	} else if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list %s: the bucket has gone", options.Prefix)
	}
	return files, err
}

// Remove implements backend.Backend.
func (b *Backend) Remove(ctx context.Context, kind backend.Kind, names ...string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for _, name := range names {
		group.Go(func() error {
			key := b.key(kind, name)
			err := b.do(ctx, "delete", key, func(ctx context.Context, _ func()) error {
				return b.client.RemoveObject(ctx, b.place.Bucket, key, minio.RemoveObjectOptions{})
			})
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			return err
		})
	}
	return group.Wait()
}

// Sweep implements backend.Backend. Each file is one request, which leaves nothing if it is cut.
func (b *Backend) Sweep(context.Context) error { return nil }

// Free implements backend.Backend. A bucket does not say.
func (b *Backend) Free(context.Context) (int64, error) { return math.MaxInt64, nil }

// Close implements backend.Backend.
func (b *Backend) Close() error {
	b.transport.CloseIdleConnections()
	return nil
}
