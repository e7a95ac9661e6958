package decide

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/seal"
)

// HeldFrom returns the root that the project's name is in use from, or "". If the
// ledger does not say, its containers do.
func (w *World) HeldFrom() string {
	own := w.Own()
	if book := w.Book; book.Managed() && book.Damage == "" && (holdsData(book) || len(own) > 0) {
		return book.Owner.Root
	} else if len(own) > 0 {
		return own[0].Folder
	}
	return ""
}

// OtherKind refuses a sealed image the name of a Compose project, and the
// reverse. A name that is given lets in any folder, but never the other kind.
func OtherKind(w *World, root string) fault.Refusals {
	held := w.HeldFrom()
	renaming := w.Book != nil && w.Book.Project != w.Project
	if held == "" || renaming || seal.IsRoot(held) == seal.IsRoot(root) {
		return nil
	}
	r := fault.Refusal{
		Code: fault.OtherOwner, Subject: w.Project, Expected: "a name that is free",
		Cause: fmt.Sprintf("%s is a Compose project on this engine, and a sealed image cannot take its place", w.Project), Found: "the project in " + held,
		WaysOut: []fault.WayOut{RunApart(w.Project, root)},
	}
	if seal.IsRoot(held) {
		r.Cause, r.Found = fmt.Sprintf("project %s runs a sealed image, and Compose files cannot take its place", w.Project), "the project of `holdfast run`"
		r.WaysOut = []fault.WayOut{
			fault.Run("To give the Compose project a name of its own (use that from now on)", "-p", w.Project+"-"+plan.Digest(root)[:4], "up", "--new"),
			{When: "If you mean the sealed one, name it with -p and give no file, as in", Command: fault.Shell("holdfast", "-p", w.Project, "status")},
		}
	}
	return fault.Refusals{r}
}

// RunApart is the way out for a `run` whose name is taken.
func RunApart(project, seed string) fault.WayOut {
	return fault.WayOut{When: "To run it under a name of its own (use that from now on)", Again: []string{"-p", project + "-" + plan.Digest(seed)[:4]}}
}

// Fileless rewrites ways out for the project of a sealed image. That has no
// Compose file to edit or to deploy, so flags of `run` do both.
type Fileless struct {
	Project string
	// Plan is the one that was refused, or nil.
	Plan *plan.Plan
	// Running is set if the command is `run` itself, whose flags must be kept.
	Running bool
}

// Ways returns the ways out of a refusal about subject, less those that need a file.
func (f Fileless) Ways(ways []fault.WayOut, subject string) []fault.WayOut {
	kept := []fault.WayOut{}
	for _, way := range ways {
		flags, deploys := deployFlags(way.Args, subject)
		if way.Edit != "" {
			edits := f.editFlags(&way, subject)
			if len(edits) == 0 {
				continue
			}
			flags, deploys = slices.Concat(way.Again, edits, flags), true
			way.Edit, way.When = "", strings.TrimSuffix(way.When, ", and")
		}
		if deploys && f.Running {
			way.Args, way.Again = nil, append([]string{}, flags...)
		} else if deploys {
			way.Args, way.Again = append([]string{"run"}, flags...), nil
		}
		kept = append(kept, way)
	}
	return kept
}

// deployFlags returns the flags with which `run` does a command's work, if that command reads the files.
func deployFlags(args []string, subject string) (flags []string, deploys bool) {
	if len(args) == 0 {
		return nil, false
	}
	switch command, rest := args[0], args[1:]; {
	case command == "up":
		return Filter(rest, func(word string) bool { return strings.HasPrefix(word, "--") }), true
	case command == "adopt" && len(rest) == 0:
		return []string{"--adopt"}, true
	case command == "adopt":
		return flagged("--accept", rest), true
	case command == "mv" && len(rest) == 0 && subject == "":
		return nil, true // the deploy says what there is to carry
	case command == "mv" && len(rest) == 0:
		return []string{"--carry", subject}, true
	case command == "mv" && len(rest) == 1:
		return []string{"--carry", rest[0]}, true
	case command == "mv":
		return []string{"--carry-to", rest[0] + "=" + rest[1]}, true
	}
	return nil, false
}

// editFlags returns the flags that stand for a way's edit, if any do.
func (f Fileless) editFlags(way *fault.WayOut, subject string) (flags []string) {
	var edit struct {
		Services map[string]struct {
			Volumes []string
			Choices struct{ Ephemeral []string } `yaml:"x-holdfast"`
		}
		Volumes map[string]struct{ External bool }
	}
	if yaml.Unmarshal([]byte(strings.ReplaceAll(way.Edit, "$$", "$")), &edit) != nil {
		return nil
	}
	derived := plan.Owner{Project: f.Project, Lineage: plan.MainLineage}.DerivedName
	service := edit.Services[seal.Service]
	for _, spec := range service.Volumes {
		if !strings.HasPrefix(spec, "/") {
			spec = derived(spec)
		}
		flags = append(flags, "--volume", spec)
	}
	// What another owner has is not shared on an image's say-so.
	if v := f.Plan.Volume(plan.Named(subject)); v != nil && edit.Volumes[v.Key].External {
		name := derived(v.Key)
		if name == subject {
			name += "-own"
		}
		way.When = "To give it a volume of its own (use that flag from now on)"
		for _, m := range f.Plan.Service(seal.Service).Mounts {
			if m.Source == v.Source {
				flags = append(flags, "--volume", name+":"+m.Target)
			}
		}
	}
	return append(flags, flagged("--ephemeral", service.Choices.Ephemeral)...)
}
