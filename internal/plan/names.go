package plan

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
)

// maxName is the longest volume name: it becomes a folder's name on the host.
const maxName = 255

// The names of Holdfast's own volumes.
const (
	VaultVolume = "holdfast-vault"
	GuardPrefix = "holdfast-guard-"
)

// Digest returns the SHA-256, in hex, of a list of strings.
func Digest(parts ...string) string {
	h := sha256.New()
	for _, part := range parts {
		_, _ = fmt.Fprintf(h, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(h.Sum(nil))
}

// OptionsDigest returns the Options of a volume with this driver and options.
func OptionsDigest(driver string, options map[string]string) string {
	if driver == "" {
		driver = "local"
	}
	if driver == "local" && len(options) == 0 {
		return ""
	}
	parts := []string{driver}
	for _, key := range slices.Sorted(maps.Keys(options)) {
		parts = append(parts, key, options[key])
	}
	return Digest(parts...)
}

// BoundDevice returns the host folder that a local volume's options bind, or "".
func BoundDevice(options map[string]string) string {
	flags := strings.Split(options["o"], ",")
	if !path.IsAbs(options["device"]) || !slices.Contains(flags, "bind") && !slices.Contains(flags, "rbind") {
		return ""
	}
	return path.Clean(options["device"])
}

func alphanumeric(r rune) bool {
	return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9'
}

// CheckVolumeName holds a name to Docker's grammar, so that none can be read
// as a path or as a mount option.
func CheckVolumeName(name string) error {
	foreign := func(r rune) bool { return !alphanumeric(r) && !strings.ContainsRune("_.-", r) }
	if len(name) < 2 || len(name) > maxName || !alphanumeric(rune(name[0])) || strings.ContainsFunc(name, foreign) {
		return fmt.Errorf("%q is not a valid volume name: use 2 to %d letters, digits, '_', '.' or '-', and begin with a letter or digit", name, maxName)
	}
	return nil
}

// DerivedName is Compose's own name for a key under volumes:, so that plain
// Compose reaches the same volume.
func (o Owner) DerivedName(key string) string { return o.namespace() + "_" + key }

// UnnamedVolume names one replica's volume at a path for which the file has no
// name. The digest keeps apart paths that read alike.
func (o Owner) UnnamedVolume(service string, replica int, target string) string {
	service, slot := SplitTask(service)
	return o.UnnamedPattern(service, strconv.Itoa(max(slot, replica)), target)
}

// UnnamedPattern is UnnamedVolume with any text, such as a template, for the replica.
func (o Owner) UnnamedPattern(service, replica, target string) string {
	return fmt.Sprintf("%s_%s_%s_%s_%s", o.namespace(), service, replica, slug(target, 40), Digest(o.namespace(), service, target)[:8])
}

// DefaultHostname is the host name of a replica that has no earlier one. It is
// the container's name where that is a valid host name, so that an app can
// still find its own container by it.
func DefaultHostname(container string) string {
	const maxLabel = 63
	if name := slug(container, maxLabel); name == container {
		return name
	}
	return slug(container, maxLabel-9) + "-" + Digest(container)[:8]
}

// slug keeps the last letters and digits of text, with dashes between words.
func slug(text string, limit int) string {
	words := strings.Join(strings.FieldsFunc(text, func(r rune) bool { return !alphanumeric(r) }), "-")
	return strings.TrimLeft(words[max(0, len(words)-limit):], "-")
}
