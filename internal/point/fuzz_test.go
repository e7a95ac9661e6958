package point

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

// Anyone with restic can set tags. What they are read as must survive being written again.
func FuzzTags(f *testing.F) {
	f.Add("holdfast,reason=up,generation=7,bytes=9,name=a=b,incomplete,image=sha256:1,filled=a,empty=b,project=shop,host=h,origin=v")
	f.Add("saved-image=sha256:1,holdfast-image")
	f.Fuzz(func(t *testing.T, tags string) {
		var read, again Catalog
		read.Add("id", time.Time{}, strings.Split(tags, ","))
		for _, p := range read.Points {
			again.Add(p.ID, p.Time, p.Retag(p.Tags()))
		}
		if !reflect.DeepEqual(read.Points, again.Points) {
			t.Fatalf("%+v became %+v", read.Points, again.Points)
		}
	})
}
