package enroll

import (
	"bytes"
	"compress/zlib"
	"encoding/base64"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// plainPaths is the most that are listed one by one. A checkout may have more than a record's list can hold.
	plainPaths   = 1024
	bundlePrefix = "/z"
	// bundleBytes keeps a bundle within the length of a record's string, however little it compresses.
	bundleBytes = 512 << 10
	// maxSpareBytes leaves room in a record for an unfinished restore beside the next.
	maxSpareBytes = 7 << 20
)

// Quote makes relative paths fit for a record, which holds only UTF-8. Any
// other path becomes a slash and a quoted string. Many paths are bundled.
func Quote(paths []string) []string {
	if len(paths) > plainPaths {
		return bundles(paths)
	}
	paths = slices.Clone(paths)
	for i, p := range paths {
		if !utf8.ValidString(p) {
			paths[i] = "/" + strconv.Quote(p)
		}
	}
	return paths
}

// Fits reports whether a record has room for the paths.
func Fits(paths []string) bool {
	size := 0
	for _, item := range Quote(paths) {
		size += len(item)
	}
	return size <= maxSpareBytes
}

func bundles(paths []string) (items []string) {
	for len(paths) > 0 {
		n := 0
		for size := 0; n < len(paths) && size < bundleBytes; n++ {
			size += len(paths[n]) + 1
		}
		var packed bytes.Buffer
		w := zlib.NewWriter(&packed)
		_, _ = io.WriteString(w, strings.Join(paths[:n], "\x00")) // a buffer takes everything
		_ = w.Close()
		items, paths = append(items, bundlePrefix+base64.StdEncoding.EncodeToString(packed.Bytes())), paths[n:]
	}
	return items
}

// Unquote undoes Quote. An item that makes no sense becomes the empty path, which a restore refuses.
func Unquote(items []string) (paths []string) {
	for _, item := range items {
		if bundle, ok := strings.CutPrefix(item, bundlePrefix); ok {
			paths = append(paths, strings.Split(unbundle(bundle), "\x00")...)
			continue
		} else if quoted, ok := strings.CutPrefix(item, "/"); ok {
			item, _ = strconv.Unquote(quoted)
		}
		paths = append(paths, item)
	}
	return paths
}

func unbundle(bundle string) string {
	r, err := zlib.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(bundle)))
	if err != nil {
		return ""
	}
	text, err := io.ReadAll(r)
	if err != nil {
		return ""
	}
	return string(text)
}
