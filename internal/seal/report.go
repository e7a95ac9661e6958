// Package seal defines the report that a sealed image carries: which of its
// paths hold data. A report is made from a plan, and read as untrusted input
// under a plan's rules. The package is pure.
package seal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/holdfast/holdfast/internal/plan"
)

const (
	// Version is that of the reports that this Holdfast writes and reads.
	Version = 1
	// MaxBytes limits a report.
	MaxBytes = 64 << 10
	// Service is the name of the one service in a project that `run` deploys.
	// It does not come from the image, so that no newer tag can rename it.
	Service = "app"
)

// Report is an image's storage contract. docs/formats.md describes it.
type Report struct {
	Version int     `json:"version"`
	Mounts  []Mount `json:"mounts"`
	// Ephemeral lists paths whose contents may be lost.
	Ephemeral []string `json:"ephemeral,omitempty"`
}

// Mount is one durable path. Mounts with one id are one volume.
type Mount struct {
	ID    string     `json:"id"`
	Path  string     `json:"path"`
	Class plan.Class `json:"class"`
	// DeclaredName is the volume's name on every engine, if its author gave one.
	DeclaredName string `json:"declared_volume_name,omitempty"`
}

// Parse reads a report that anyone may have written.
func Parse(text []byte) (Report, error) {
	if len(text) > MaxBytes || !utf8.Valid(text) {
		return Report{}, fmt.Errorf("a report is UTF-8 of at most %d bytes", MaxBytes)
	}
	// The version goes first, so that a later one is not blamed for its new fields.
	var head struct{ Version int }
	if err := json.Unmarshal(text, &head); err != nil {
		return Report{}, err
	} else if head.Version > Version {
		return Report{}, fmt.Errorf("the report is of version %d, and needs a later Holdfast", head.Version)
	}
	var r Report
	strict := json.NewDecoder(bytes.NewReader(text))
	strict.DisallowUnknownFields()
	if err := strict.Decode(&r); err != nil {
		return Report{}, err
	}
	if err := r.validate(); err != nil {
		return Report{}, err
	}
	return r, nil
}

// Encode returns text that Parse accepts, or an error.
func (r Report) Encode() ([]byte, error) {
	text, err := json.Marshal(r)
	if err == nil {
		_, err = Parse(text)
	}
	return text, err
}

// Paths lists the durable paths.
func (r Report) Paths() []string {
	paths := make([]string, len(r.Mounts))
	for i, m := range r.Mounts {
		paths[i] = m.Path
	}
	return paths
}

// Volume returns the volume that a mount is for an owner. A declared one is
// never external, so an image cannot take a volume that is there by naming it.
func (m Mount) Volume(owner plan.Owner) plan.Volume {
	if m.DeclaredName != "" {
		return plan.Volume{Source: plan.Named(m.DeclaredName), Key: m.ID, Origin: plan.Declared, Class: m.Class}
	}
	return plan.Volume{Source: plan.Named(owner.DerivedName(m.ID)), Key: m.ID, Origin: plan.Derived, Class: m.Class}
}

// validate holds the report to the rules of the plan that it stands for.
func (r Report) validate() error {
	if r.Version != Version || r.Mounts == nil {
		return fmt.Errorf("a report needs version %d and a list of mounts", Version)
	}
	p := plan.Plan{Owner: plan.Owner{Project: "PROJECT", Lineage: plan.MainLineage}}
	service := plan.Service{Name: Service, Scale: 1}
	for _, m := range r.Mounts {
		v := m.Volume(p.Owner)
		i := slices.IndexFunc(p.Volumes, func(other plan.Volume) bool { return other.Key == m.ID })
		switch {
		case m.ID == "" || plan.CheckVolumeName(p.Owner.DerivedName(m.ID)) != nil:
			return fmt.Errorf("%q is not a valid id for a mount: use letters, digits, '_', '.' or '-'", m.ID)
		case !m.Class.Durable():
			return fmt.Errorf("mount %s has the class %q, and must have data, source or bulk", m.ID, m.Class)
		case slices.Contains(r.Ephemeral, m.Path):
			return fmt.Errorf("%q is both durable and ephemeral", m.Path)
		case i < 0:
			p.Volumes = append(p.Volumes, v)
		case p.Volumes[i] != v:
			return fmt.Errorf("the mounts with the id %s differ in class or name", m.ID)
		}
		service.Mounts = append(service.Mounts, plan.Mount{Source: v.Source, Target: m.Path})
	}
	for _, target := range slices.Concat(r.Paths(), r.Ephemeral) {
		if err := checkTarget(target); err != nil {
			return err
		}
	}
	p.Services = []plan.Service{service}
	return p.Validate()
}

// checkTarget adds to a plan's rule for paths: one from a report also ends up in
// mount options, Compose models and commands for the user to copy.
func checkTarget(target string) error {
	// A bind's name has the same rule as a target, and is checked on its own.
	if err := plan.Bound(target).Validate(); err != nil {
		return err
	}
	if strings.ContainsAny(target, "$:,") || strings.ContainsFunc(target, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return fmt.Errorf("the path %q has a '$', ':', ',' or a control character", target)
	}
	if target == "/" || strings.HasPrefix(target, ownPaths) || plan.Within(target, "/proc", "/sys") || target == "/dev" {
		return errors.New("the path " + target + " is the container's or Holdfast's own")
	}
	return nil
}
