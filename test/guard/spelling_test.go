package guard

import (
	"encoding/binary"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/holdfast/holdfast/internal/plan"
)

// The name, the volumes' own names and the choices all come through anchors.
const (
	anchored = `name: ${PROJECT}
x-named: &named {name: cafe_db}
x-large: &large
  x-holdfast: {class: bulk}
x-app: &app
  image: localhost/busybox
  network_mode: none
  volumes:
    - db:/db
    - films:/films
    - ${FILES:-./fallback}:/files
services:
  app: {<<: *app}
volumes:
  db: {<<: *named}
  films: *large
`
	variables = "PROJECT=cafe\nFILES=./données\n"
	bom       = "\ufeff"
)

func crlf(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }

func wide(text string) string {
	encoded, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(bom+text)))
	return string(encoded)
}

func TestFilesAreReadAsEditorsSaveThem(t *testing.T) {
	p := project(t, "")
	p.Write("compose.yaml", anchored)
	p.Write(".env", variables)
	p.Holdfast("up").OK()
	for name, files := range map[string][2]string{
		"bom":    {bom + anchored, bom + variables},
		"crlf":   {crlf(anchored), crlf(variables)},
		"utf16":  {wide(crlf(anchored)), bom + crlf(variables)},
		"marked": {"---\n" + anchored + "...", "export PROJECT = 'cafe' # the name\nFILES=\"./données\""},
	} {
		p.Write("compose.yaml", files[0])
		p.Write(".env", files[1])
		r := p.Report(0, "plan")
		wantClasses(t, r, map[string]plan.Class{"/db": plan.Data, "/films": plan.Bulk})
		if r.Project != "cafe" || r.Services[0].Action != "keep" || at(r, "app", "/db").Origin != plan.Declared || at(r, "app", "/files").Name != p.Path("données") {
			t.Errorf("%s is read as %+v", name, r)
		}
	}

	// Only a name that is known to come from the file may be used from another folder.
	other := p.In("../checkout")
	other.Write("compose.yaml", bom+crlf(anchored))
	other.Write(".env", bom+crlf("PROJECT=cafe\nFILES=../shop/données\n"))
	other.Holdfast("plan").OK()
}

func TestNamesThatComposeCannotUse(t *testing.T) {
	p := project(t, `
		name: ${NAME:-shop}
		services:
		  app: {<<: *quick}
		  extra: {<<: *quick, profiles: [extra]}`)
	p.WithEnv("NAME", "магазин").Holdfast("plan").Exits(2, "ASCII letters")
	p.Write(".env", "COMPOSE_PROFILES=Extra\n")
	p.Holdfast("plan").OK(`no service has the profile "Extra"`)
	p.Holdfast("plan", "--profile", "extra").OK("extra").Omits("no service has")
}
