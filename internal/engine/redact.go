package engine

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/seal"
)

// passwords match the password of a connection string as their one group.
var passwords = []*regexp.Regexp{
	regexp.MustCompile(`://[^\s:/@]*:([^\s/]+)@`),  // scheme://user:pw@host, where pw may have an @
	regexp.MustCompile(`://[^\s:/@]*:([^\s@]+)@`),  // or a slash
	regexp.MustCompile(`:([^\s/]\S*)@(?:\w+\(|/)`), // user:pw@tcp(host)/db and user:pw@/db
	regexp.MustCompile(`(?i)(?:password|passwd|pwd|secret|token) ?= ?('[^']*'|"[^"]*"|[^\s&;]+)`),
}

func passwordsIn(text string) []string {
	var found []string
	for _, pattern := range passwords {
		for _, match := range pattern.FindAllStringSubmatch(text, -1) {
			found = append(found, strings.Trim(match[1], `'"`))
		}
	}
	return found
}

// Redact takes the project's secrets out of what one of its containers printed:
// those under secrets:, the values of variables that are named like one, and
// passwords in connection strings, URL-encoded or not. All that the flags of
// `run` set counts. The project may be nil.
func (p *Project) Redact(text string) string {
	if p == nil {
		return text
	}
	secrets := passwordsIn(text)
	for _, s := range p.model.Secrets {
		content, _ := readSmall(s.File, maxFile) // a file on another host cannot be known
		secrets = slices.Concat(secrets, strings.Split(string(content), "\n"), strings.Split(p.model.Environment[s.Environment], "\n"))
	}
	for _, service := range p.model.Services {
		for name, value := range service.Environment {
			if value == nil {
				continue
			}
			secrets = append(secrets, passwordsIn(*value)...)
			if seal.IsRoot(p.Root) || slices.ContainsFunc([]string{"PASS", "PWD", "SECRET", "TOKEN", "KEY", "CREDENTIAL"}, func(word string) bool {
				return strings.Contains(strings.ToUpper(name), word)
			}) {
				secrets = append(secrets, *value)
			}
		}
	}
	for _, secret := range secrets {
		decoded, _ := url.PathUnescape(secret)
		secrets = append(secrets, decoded, url.QueryEscape(secret), url.PathEscape(secret), strings.ReplaceAll(url.QueryEscape(secret), "+", "%20"))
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
