package offhost

import (
	"errors"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
)

// An address is stored as its String, so that must lead to the same place.
func FuzzAddress(f *testing.F) {
	for _, text := range []string{"/mnt/a:b", "local:x", "./x:y", "s3:host/bucket/a/b", "s3:http://host:9000/bucket/a%20b", "s3:https://[::1]/bucket", "s3:https://id:key@host/bucket"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		a, err := Parse(text)
		if err != nil {
			if !errors.Is(err, fault.ErrInput) {
				t.Fatalf("not bad input: %v", err)
			}
			return
		}
		if back, err := Parse(a.String()); err != nil || back != a {
			t.Fatalf("%#v is spelt %q, which is %#v, %v", a, a, back, err)
		}
		if strings.Contains(a.place.Endpoint, "@") || strings.Contains("/"+a.place.Prefix+"/", "/../") {
			t.Fatalf("%#v has credentials, or leaves its bucket", a)
		}
	})
}
