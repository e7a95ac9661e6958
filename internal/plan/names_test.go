package plan

import (
	"flag"
	"os"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// A seed on the command line is parsed later, and wins.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// Volumes and records are found again by these names, so they can never change.
func TestNamesAreStable(t *testing.T) {
	owner := Owner{"shop", MainLineage}
	for got, want := range map[string]string{
		owner.DerivedName("data"):                      "shop_data",
		owner.UnnamedVolume("db", 2, "/var/lib/mysql"): "shop_db_2_var-lib-mysql_01d199ce",
		Named("shop_data").ID():                        "5273b21a682b759f1757ae3d",
		DefaultHostname("shop-db-1"):                   "shop-db-1",
		DefaultHostname("my_shop-db-1"):                "my-shop-db-1-440baf83",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestVolumeNamesFollowDockersGrammar(t *testing.T) {
	grammar := regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]{1,254}$`)
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.OneOf(rapid.StringMatching(`[aZ0_./:,é\n-]{0,3}`), rapid.StringMatching(`a{254,257}`)).Draw(t, "name")
		if err := CheckVolumeName(name); (err == nil) != grammar.MatchString(name) {
			t.Fatalf("%q gave %v", name, err)
		}
	})
}

func TestUnnamedVolumesAreValidAndDistinct(t *testing.T) {
	type use struct {
		owner   Owner
		service string
		replica int
		target  string
	}
	users := map[string]use{}
	rapid.Check(t, func(t *rapid.T) {
		word := rapid.StringMatching(`a(_a)?`)
		u := use{
			Owner{word.Draw(t, "project"), MainLineage}, word.Draw(t, "service"), rapid.IntRange(1, 2).Draw(t, "replica"),
			"/" + rapid.StringMatching(`[a/é -]{0,3}(b{300})?`).Draw(t, "target"),
		}
		name := u.owner.UnnamedVolume(u.service, u.replica, u.target)
		if err := CheckVolumeName(name); err != nil {
			t.Fatal(err)
		}
		if other, taken := users[name]; taken && other != u {
			t.Fatalf("%v and %v are both %s", other, u, name)
		}
		users[name] = u
	})
}

func TestDefaultHostnamesAreValidAndDistinct(t *testing.T) {
	label := regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?$`)
	rapid.Check(t, func(t *rapid.T) {
		container := rapid.StringMatching(`a[a_.-]{0,5}(b{50,70})?-1`).Draw(t, "container")
		name := DefaultHostname(container)
		if !label.MatchString(name) || name == DefaultHostname(strings.Replace(container, "a", "a_", 1)) {
			t.Fatalf("%q has the host name %q", container, name)
		}
	})
}

func TestDigestKeepsPartsApart(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`[01:]{1,6}`).Draw(t, "text")
		at := rapid.IntRange(1, len(text)).Draw(t, "at")
		if split := Digest(text[:at], text[at:]); split == Digest(text) || split == Digest(text[:at-1], text[at-1:]) {
			t.Fatal("two lists have one digest")
		}
	})
}

func TestOptions(t *testing.T) {
	if OptionsDigest("", nil) != "" || OptionsDigest("local", map[string]string{}) != "" || OptionsDigest("nfs", nil) == "" {
		t.Error("only a plain local volume has no digest")
	}
	one, other := map[string]string{"o": "a"}, map[string]string{"o": "b"}
	if OptionsDigest("", one) != OptionsDigest("local", one) || OptionsDigest("", one) == OptionsDigest("", other) {
		t.Error("the digest does not follow the options alone")
	}
	for _, c := range []struct{ o, device, want string }{
		{"bind", "/srv/data/", "/srv/data"}, {"ro,rbind", "/srv", "/srv"}, {"bind", "data", ""}, {"addr=bind", "/export", ""},
	} {
		if got := BoundDevice(map[string]string{"o": c.o, "device": c.device}); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
