package decide

import (
	"testing"

	"github.com/holdfast/holdfast/internal/fault"
)

func TestFilelessWays(t *testing.T) {
	for _, c := range []struct {
		way     fault.WayOut
		running bool
		want    string
	}{
		{fault.Run("", "up", "--new"), true, "again --new"},
		{fault.Run("", "up"), false, "run"},
		{fault.Run("", "adopt", "shop_db"), false, "run --accept shop_db"},
		{fault.Run("", "mv"), true, "again --carry subject"},
		{fault.Run("", "rm", "shop_db"), true, "rm shop_db"},
		{markEphemeral("app", "/a$b"), false, "run --ephemeral '/a$b'"},
		{mountVolume("", "app", "/data", "mv", "app:/x.db", "app-data"), true, "again --volume shop_app-data:/data --carry-to app:/x.db=app-data"},
		{MountFolder("app", "/srv/x.db", "/data/x.db"), true, "again --volume /srv:/data --carry subject"},
		{MarkData("app", "/data"), true, ""},
	} {
		var got string
		for _, way := range (Fileless{Project: "shop", Running: c.running}).Ways([]fault.WayOut{c.way}, "subject") {
			if got = fault.Shell(way.Args...) + way.Edit; way.Again != nil {
				got += "again " + fault.Shell(way.Again...)
			}
		}
		if got != c.want {
			t.Errorf("%+v became %q, want %q", c.way, got, c.want)
		}
	}
}
