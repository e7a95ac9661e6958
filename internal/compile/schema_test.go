package compile

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/holdfast/holdfast/internal/plan"
)

const schemaFile, page = "../../docs/x-holdfast.schema.json", "../../docs/x-holdfast.md"

// places has a file for each place where x-holdfast can stand, with whether it may.
var places = map[string]bool{
	`services: {app: {image: app, volumes: [./a:/a], x-holdfast: %s}}`:                                       true,
	`services: {app: {image: app, volumes: [{type: bind, source: ./a, target: /a, x-holdfast: %s}]}}`:        true,
	`{services: {app: {image: app, volumes: [vv:/a]}}, volumes: {vv: {x-holdfast: %s}}}`:                     true,
	`{services: {app: {image: app}}, x-holdfast: %s}`:                                                        false,
	`{services: {app: {image: app}}, secrets: {ss: {file: a, x-holdfast: %s}}}`:                              false,
	`{services: {app: {image: app}}, configs: {cc: {file: a, x-holdfast: %s}}}`:                              false,
	`services: {app: {image: app, volumes: [{type: volume, target: /a, volume: {x-holdfast: %s}}]}}`:         false,
	`services: {app: {image: app, volumes: [{type: bind, source: /a, target: /a, bind: {x-holdfast: %s}}]}}`: false,
}

// agree fails unless the schema and the compiler say the same of a file, and returns whether they accept it.
func agree(t *testing.T, schema *jsonschema.Schema, text string) bool {
	t.Helper()
	var document any
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		t.Fatal(err)
	}
	bySchema := schema.Validate(document)
	_, byCompiler := compileText(t, text)
	if (bySchema == nil) != (byCompiler == nil) {
		t.Errorf("%s\nschema: %v\ncompiler: %v", text, bySchema, byCompiler)
	}
	return byCompiler == nil
}

func TestSchemaPageAndCompilerAgree(t *testing.T) {
	compiler := jsonschema.NewCompiler()
	schema := compiler.MustCompile(schemaFile)
	manual, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	for _, example := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(manual, -1) {
		if !agree(t, schema, string(example[1])) {
			t.Errorf("the page's example is refused:\n%s", example[1])
		}
	}

	// The keys and the classes come from both sides, so that one added to either is tried on the other.
	storage, service := compiler.MustCompile(schemaFile+"#/definitions/storage"), compiler.MustCompile(schemaFile+"#/definitions/service")
	keys := slices.Concat(slices.Collect(maps.Keys(storage.Properties)), slices.Collect(maps.Keys(service.Properties)), keysOf[choice](), keysOf[serviceChoice]())
	slices.Sort(keys)
	keys = slices.Compact(keys)
	for _, key := range keys {
		if !strings.Contains(string(manual), "| `"+key+"` |") {
			t.Errorf("%s has no row for %s", page, key)
		}
	}
	values := []string{"null", "true", `"true"`, "1", "Bulk", "/a", "[]", "[/a]", "[a]", "[null]", "{}"}
	for _, class := range append([]any{plan.System, plan.Input, plan.Code, plan.Data, plan.Bulk, plan.Ephemeral}, storage.Properties["class"].Enum.Values...) {
		if text := fmt.Sprintf("%q", class); class != nil && !slices.Contains(values, text) {
			values = append(values, text)
		}
	}

	for place, allowed := range places {
		for _, whole := range []string{"null", "{}", "bulk", "[]", "{klass: bulk}", "{Class: bulk}", "{DATA: [/a]}", "{x-note: a}"} {
			if agree(t, schema, fmt.Sprintf(place, whole)) != (allowed && (whole == "null" || whole == "{}")) {
				t.Errorf("both are wrong about "+place, whole)
			}
		}
		for _, key := range keys {
			// One value shows that a key is not of this place.
			known := slices.Contains(keysOf[serviceChoice](), key) == strings.Contains(place, "./a:/a")
			for _, value := range values {
				if agree(t, schema, fmt.Sprintf(place, "{"+key+": "+value+"}")); !allowed || !known {
					break
				}
			}
		}
	}
}
