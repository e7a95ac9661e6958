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

func TestRedactKnowsConnectionStrings(t *testing.T) {
	for _, c := range []struct{ variable, printed, want string }{
		{"URL=postgres://u:p%40ss%2Fw@db/shop", "p%40ss%2Fw or p@ss/w", "[secret] or [secret]"},
		{"URL=postgres://u:ab/cd+ef@db/shop", "ab/cd+ef", "[secret]"},
		{"DB_PASSWORD=p@ss w/d", "p%40ss+w%2Fd p%40ss%20w%2Fd", "[secret] [secret]"},
		{"DSN=u:s3c:ret@tcp(db:3306)/shop", "denied: s3c:ret", "denied: [secret]"},
		{"DSN=host=db password=s3cret user=shop", "shop/s3cret", "shop/[secret]"},
		{"DSN=host=db password='two words'", "two words", "[secret]"},
		{"DSN=Server=db;Pwd=s3cret;Database=shop", "s3cret at shop", "[secret] at shop"},
		{"HOST=db", "dial u:from-a-file@tcp(db:3306)/shop", "dial u:[secret]@tcp(db:3306)/shop"},
		{"URL=http://db:8080/shop", "http://db:8080/shop", "http://db:8080/shop"},
	} {
		app := types.ServiceConfig{}
		app.Environment = types.NewMappingWithEquals([]string{c.variable})
		p := &Project{model: &types.Project{Services: types.Services{"app": app}}}
		if got := p.Redact(c.printed); got != c.want {
			t.Errorf("with %s: got %q, want %q", c.variable, got, c.want)
		}
	}
}
