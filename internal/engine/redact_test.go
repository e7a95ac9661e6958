package engine

import (
	"testing"

	"github.com/compose-spec/compose-go/v2/types"
)

func TestRedactLeavesAllButSecrets(t *testing.T) {
	app := types.ServiceConfig{}
	app.Environment = types.NewMappingWithEquals([]string{"DB_PASSWORD=hunter22", "URL=postgres://shop:s3cret@db/shop", "HOST=database", "USE_KEY=1"})
	p := &Project{model: &types.Project{
		Services:    types.Services{"app": app},
		Secrets:     types.Secrets{"api": {Environment: "API"}},
		Environment: types.Mapping{"API": "from-the-shell"},
	}}
	got := p.Redact("1 database: hunter22, postgres://shop:s3cret@db, from-the-shell")
	if want := "1 database: [secret], postgres://shop:[secret]@db, [secret]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
