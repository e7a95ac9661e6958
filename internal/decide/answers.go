package decide

import (
	"slices"

	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/ledger"
)

// keepAnswers makes each way out add to the command that was refused. A refused
// command records nothing, so with two refusals a way out that started afresh
// would meet the other one, whose way out would meet the first again.
func (d *deployer) keepAnswers() {
	for _, refusal := range d.Refusals {
		for i, way := range refusal.WaysOut {
			refusal.WaysOut[i] = d.withAnswers(way, refusal.Subject)
		}
	}
}

func (d *deployer) withAnswers(way fault.WayOut, subject string) fault.WayOut {
	if len(way.Args) == 0 {
		return way
	}
	again := func(flags ...string) fault.WayOut {
		way.Args, way.Again = nil, append([]string{}, flags...)
		return way
	}
	switch command, operands := way.Args[0], way.Args[1:]; {
	case command == "restore" && len(d.in.Rewind) > 0:
		return again(operands...)
	case (command == "restore" || command == "rm") && d.moving():
		// Until `mv` has gone through, only the old name and folder may discard data.
		way.Args = InProject(d.Book, way.Args)
	case command == "mv" && len(operands) == 0 && !d.Book.Managed() && len(d.Own()) == 0:
		return again() // nothing has run yet, so nothing has to be carried
	case !d.in.Carry && d.in.From == "" && len(d.in.Accept) == 0:
		return way
	case command == "up" && !slices.Contains(operands, "--clone"):
		return again()
	case command == "adopt" && len(operands) == 1:
		return again("--accept", operands[0])
	case command == "mv" && len(operands) == 0:
		return again("--carry", subject)
	case command == "mv" && len(operands) == 1:
		return again("--carry", operands[0])
	case command == "mv":
		way.Args = slices.Concat(way.Args, flagged("--carry", d.named()), flagged("--accept", d.in.Accept))
	}
	return way
}

// moving reports whether this is the `mv` that gives the owner a new name or folder.
func (d *deployer) moving() bool {
	return d.in.Carry && d.Book.Managed() && (d.Book.Project != d.Project || d.Book.Owner.Root != d.Plan.Root)
}

// InProject returns a command line that acts on an owner from any folder.
func InProject(book *ledger.Book, args []string) []string {
	if owner := book.Owner; owner.Lineage != "" {
		return slices.Concat([]string{"--project-directory", owner.Root, "-p", owner.Of, "--lineage", owner.Lineage}, args)
	}
	return slices.Concat([]string{"--project-directory", book.Owner.Root, "-p", book.Project}, args)
}

func flagged(flag string, values []string) []string {
	var words []string
	for _, value := range values {
		words = append(words, flag, value)
	}
	return words
}

// named lists what the user wants carried to where the file has it.
func (d *deployer) named() []string {
	if d.in.From == "" || d.in.To != "" {
		return d.in.Also
	}
	return append([]string{d.in.From}, d.in.Also...)
}

// wants reports whether the user asked to carry the data that answers to a name.
func (d *deployer) wants(answersTo func(name string) bool) bool {
	d.matched = d.matched || d.in.From != "" && answersTo(d.in.From)
	return d.in.Carry && d.in.From == "" || slices.ContainsFunc(d.named(), answersTo)
}
