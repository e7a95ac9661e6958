package offhost

import (
	"context"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/repo/backend"
	"github.com/holdfast/holdfast/internal/repo/backend/s3"
)

// Address is where a destination is: a folder of this machine, or else a place in a bucket.
type Address struct {
	folder string
	place  s3.Place
}

// Parse reads an address as restic spells it. No error repeats the text, which may hold a secret.
func Parse(text string) (Address, error) {
	scheme, rest, hasScheme := strings.Cut(text, ":")
	switch {
	case hasScheme && scheme == "s3":
		return parseS3(rest)
	case hasScheme && scheme == "local":
		text = rest
	case hasScheme && !filepath.IsAbs(text) && !strings.HasPrefix(text, "./") && !strings.HasPrefix(text, "../"):
		return Address{}, fault.Inputf("a destination is a folder or s3:HOST/BUCKET[/PREFIX]; begin a folder that has a colon in its name with ./")
	}
	if text == "" {
		return Address{}, fault.Inputf("the destination is empty")
	}
	folder, err := filepath.Abs(text)
	return Address{folder: folder}, err
}

func parseS3(text string) (Address, error) {
	var place s3.Place
	var inside string
	place.Endpoint, inside, _ = strings.Cut(strings.TrimPrefix(text, "//"), "/")
	malformed := fault.Inputf("an S3 destination is s3:HOST/BUCKET[/PREFIX] or s3:https://HOST/BUCKET[/PREFIX]; credentials go in the environment")
	if place.Endpoint == "http:" || place.Endpoint == "https:" {
		u, err := url.Parse(text)
		if err != nil || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
			return Address{}, malformed
		}
		place.Endpoint, place.Plain, inside = u.Host, u.Scheme == "http", strings.TrimPrefix(u.Path, "/")
	}
	place.Bucket, place.Prefix, _ = strings.Cut(inside, "/")
	if u, err := url.Parse("https://" + place.Endpoint); err != nil || u.Host == "" || u.Host != place.Endpoint || s3utils.CheckValidBucketName(place.Bucket) != nil {
		return Address{}, malformed
	}
	if place.Prefix = path.Clean(place.Prefix); place.Prefix == "." {
		place.Prefix = ""
	} else if !fs.ValidPath(place.Prefix) {
		return Address{}, malformed
	}
	return Address{place: place}, nil
}

// String spells the address in one way, which restic reads too.
func (a Address) String() string {
	if a.folder != "" {
		return a.folder
	}
	inside := "/" + path.Join(a.place.Bucket, a.place.Prefix)
	if a.place.Plain {
		return "s3:" + (&url.URL{Scheme: "http", Host: a.place.Endpoint, Path: inside}).String()
	}
	return "s3:" + a.place.Endpoint + inside
}

func (a Address) backend(ctx context.Context) (backend.Backend, error) {
	if a.folder != "" {
		return backend.NewLocal(a.folder), nil
	}
	be, err := s3.Open(ctx, a.place)
	if errors.Is(err, s3.ErrNoCredentials) {
		err = fault.As(fault.ErrInput, err)
	}
	return be, err
}

// checkVacant keeps a new repository out of a folder with other things in it, where a prune would
// take those in tmp for its own.
func (a Address) checkVacant() error {
	if a.folder == "" {
		return nil
	}
	entries, err := os.ReadDir(a.folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	begun := slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == string(backend.Key) })
	for _, e := range entries {
		inside, _ := os.ReadDir(filepath.Join(a.folder, e.Name()))
		// Another host may be making the repository at this moment.
		ours := slices.Contains([]string{"config", "keys", "locks", "data", "index", "snapshots", "tmp"}, e.Name()) && (begun || e.IsDir() && len(inside) == 0)
		if !ours && e.Name() != "lost+found" {
			return fault.Inputf("%s holds other files, and no repository; name an empty or new folder, such as %s", a, filepath.Join(a.folder, "holdfast"))
		}
	}
	return err
}
