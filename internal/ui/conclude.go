package ui

import (
	"fmt"
	"io"

	"github.com/holdfast/holdfast/internal/receipt"
	"github.com/holdfast/holdfast/internal/seal"
)

// conclude says in a line or two what the command has done.
func conclude(w io.Writer, r *receipt.Receipt, succeeded bool) {
	if p := r.RestorePoint; p != nil && r.Command != "status" {
		what := "Kept the old state as"
		if r.Command == "snapshot" || r.Command == "push" || r.Command == "move" {
			what = "Took"
		}
		say(w, "%s restore point %s (%s, %s new).", what, p.Short(), receipt.Size(p.Bytes), receipt.Size(r.AddedBytes))
	}
	if r.Cloned != nil && r.Rehearsal == nil {
		say(w, "Its data is a copy of restore point %s of %s.", r.Cloned.Short(), when(*r.Cloned))
	}
	rehearsal(w, r.Rehearsal)
	transferred(w, r)
	if succeeded && r.Command != "plan" {
		concludeVolumes(w, r.Volumes)
		concludeCommand(w, r)
	}
}

func concludeVolumes(w io.Writer, volumes []receipt.Volume) {
	for _, v := range volumes {
		switch v.Action {
		case "skip":
			say(w, "Kept %s (%s).", v.Name, v.Reason)
		case "enroll":
			say(w, "Enrolled %s.", v.Name)
		case "restore":
			say(w, "Restored %s.", v.Name)
		case "delete":
			say(w, "Deleted %s.", v.Name)
		}
	}
}

func concludeCommand(w io.Writer, r *receipt.Receipt) {
	switch r.Command {
	case "restore", "rollback":
		if r.Changed {
			say(w, "%s is back at restore point %s of %s.", rewound(r), r.Restored.Short(), when(*r.Restored))
		}
		for _, c := range r.Changes {
			if !r.Changed {
				say(w, "Restored %s from %s.", c.Volume, r.Restored.Short())
			}
		}
		if r.RestorePoint != nil {
			say(w, "`holdfast rollback` undoes this.")
		}
		if r.Command == "rollback" && r.Changed && !seal.IsRoot(r.Root) {
			say(w, "The Compose files are as you left them.")
		}
	case "up", "mv", "adopt", "run":
		switch {
		case r.Command == "adopt" && r.Services == nil:
			say(w, "%s is adopted; nothing was restarted.", r.Project)
		case r.Changed:
			say(w, "%s is up, in generation %d.", r.Project, r.Generation)
		default:
			say(w, "%s is up to date, in generation %d.", r.Project, r.Generation)
		}
	case "move":
		if r.MovedTo != "" && r.Stack {
			for _, s := range r.Services {
				say(w, "Service %s has moved to %s.", s.Name, r.MovedTo)
			}
		} else if r.MovedTo != "" {
			say(w, "%s has moved to %s. Its old copy stays here until `holdfast down --volumes`.", r.Project, r.MovedTo)
		}
	case "down":
		if r.State == "down" || r.State == "unmanaged" {
			say(w, "%s is down.", r.Project)
		}
	case "eject":
		if r.Project != "" && r.Stack {
			say(w, "%s is plain Swarm's again.", r.Project)
		} else if r.Project != "" {
			say(w, "%s is plain Compose's again.", r.Project)
		}
	case "verify":
		say(w, "%s, %s: no damage%s.", count(len(r.Points), "restore point"), receipt.Size(r.RepositoryBytes), sampled(r))
	case "prune":
		say(w, "Deleted %s and freed %s; %s remain.", count(len(r.Points), "restore point"), receipt.Size(r.FreedBytes), receipt.Size(r.RepositoryBytes))
	}
}

// rewound names what a rollback or a restore has put back.
func rewound(r *receipt.Receipt) string {
	switch {
	case r.Command == "rollback":
		return r.Project
	case len(r.Changes) == 1:
		return r.Changes[0].Volume
	}
	return "The data of " + r.Project
}

func say(w io.Writer, format string, args ...any) {
	paragraph(w, "", fmt.Sprintf(format, args...))
}
