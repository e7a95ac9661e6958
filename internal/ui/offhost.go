package ui

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/term"

	"github.com/holdfast/holdfast/internal/receipt"
)

// CanAsk reports whether there is a terminal to ask on.
func (c *Console) CanAsk() bool {
	_, ok := terminal(c.In)
	return ok
}

// AskSecret asks for a line that the terminal does not show.
func (c *Console) AskSecret(question string) (string, error) {
	file, ok := c.In.(*os.File)
	if !ok {
		return "", errors.New("there is no terminal to ask on")
	}
	fd := int(file.Fd())
	before, err := term.GetState(fd)
	if err != nil {
		return "", err
	}
	fmt.Fprintf(c.Err, "%s: ", clean(question))
	defer fmt.Fprintln(c.Err)
	var answer []byte
	answered := make(chan error, 1)
	go func() {
		var err error
		answer, err = term.ReadPassword(fd)
		answered <- err
	}()
	select {
	case err := <-answered:
		return string(answer), err
	case <-c.Interrupted:
		return "", errors.Join(context.Canceled, term.Restore(fd, before))
	}
}

func offhost(w io.Writer, r *receipt.Receipt) {
	if len(r.Offhost) == 0 {
		paragraph(w, "Off-host       ", "none yet; `holdfast push DEST` makes a copy")
	}
	for _, o := range r.Offhost {
		paragraph(w, "Off-host       ", fmt.Sprintf("taken %s, at %s", ago(o.Taken), o.Destination))
	}
}

// transferred concludes a push or a pull, also one that failed halfway.
func transferred(w io.Writer, r *receipt.Receipt) {
	if r.Newest == nil {
		return
	}
	verb, where := "Pushed", "at "+r.Destination
	if r.Command == "pull" {
		verb, where = "Pulled", "of "+r.Project+" in the vault"
	}
	paragraph(w, "", fmt.Sprintf("%s %s, %s. The newest is %s %s, taken %s.", verb, count(len(r.Points), "restore point"), receipt.Size(r.CopiedBytes), r.Newest.Short(), where, ago(r.Newest.Time)))
}

// pointsAt adds to the table of points who pushed each.
func pointsAt(w io.Writer, r *receipt.Receipt, rows [][]string) {
	rows[0] = slices.Insert(rows[0], 1, "PROJECT", "HOST")
	for i, p := range r.Points {
		rows[i+1] = slices.Insert(rows[i+1], 1, p.Project, p.Host)
	}
	if table(w, rows); r.Restic != "" && len(r.Points) == 0 {
		paragraph(w, "", fmt.Sprintf("There is no restore point of %s there.", cmp.Or(r.Project, "any project")))
	} else if r.Restic != "" {
		fmt.Fprintf(w, "To open them with restic:\n  %s\n", clean(r.Restic))
	}
}

// sampled qualifies the verdict of a verify that read only a part.
func sampled(r *receipt.Receipt) string {
	if r.ReadBytes == 0 || r.ReadBytes >= r.RepositoryBytes {
		return ""
	}
	return " in the structure, or in the " + receipt.Size(r.ReadBytes) + " that were read"
}
