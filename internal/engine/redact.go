package engine

import (
	"net/url"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/seal"
)

// Redact takes the project's secrets out of what one of its containers printed:
// those under secrets:, the values of variables that are named like one, and
// passwords in URLs. All that the flags of `run` set counts. The project may be nil.
func (p *Project) Redact(text string) string {
	if p == nil {
		return text
	}
	var secrets []string
	for _, s := range p.model.Secrets {
		content, _ := readSmall(s.File, maxFile) // a file on another host cannot be known
		secrets = slices.Concat(secrets, strings.Split(string(content), "\n"), strings.Split(p.model.Environment[s.Environment], "\n"))
	}
	for _, service := range p.model.Services {
		for name, value := range service.Environment {
			if value == nil {
				continue
			}
			if address, err := url.Parse(*value); err == nil && address.User != nil {
				password, _ := address.User.Password()
				secrets = append(secrets, password)
			}
			if seal.IsRoot(p.Root) || slices.ContainsFunc([]string{"PASS", "PWD", "SECRET", "TOKEN", "KEY", "CREDENTIAL"}, func(word string) bool {
				return strings.Contains(strings.ToUpper(name), word)
			}) {
				secrets = append(secrets, *value)
			}
		}
	}
	// The longest go first, so that no part of one is left beside a shorter one.
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	const shortest = 4 // "1" or "yes" would blot out the log
	for _, secret := range secrets {
		if secret = strings.TrimSpace(secret); len(secret) >= shortest {
			text = strings.ReplaceAll(text, secret, "[secret]")
		}
	}
	return text
}
