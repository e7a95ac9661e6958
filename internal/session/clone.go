package session

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/internal/agent"
	"github.com/holdfast/holdfast/internal/facts"
	"github.com/holdfast/holdfast/internal/fault"
	"github.com/holdfast/holdfast/internal/host"
	"github.com/holdfast/holdfast/internal/plan"
	"github.com/holdfast/holdfast/internal/point"
)

// Clone is where a lineage's data comes from. It comes through a restore point,
// so it is of one instant, and costs main what a snapshot does.
type Clone struct {
	// Anew is set if the lineage's data is replaced, and Begun once the old is gone.
	// Otherwise only volumes that it never had are filled.
	Anew, Begun bool
	// From is the owner of the data, and Original the plan that has it mounted.
	From     string
	Original *plan.Plan
	// PointName is what the user asked for, and Stored the point once it is open.
	PointName string
	Stored    *Stored
	// Images is as in lineage.Input.
	Images map[string]string
	// Tasks lists the services that have run to completion in main, such as migrations.
	Tasks []string
	// Followed and Renewed are as in main's deployment, of which this is a rehearsal.
	Followed map[plan.Source]plan.Source
	Renewed  []plan.Source
	// Files lists the single files that are inputs inside a copy, and come with that.
	Files   []plan.Source
	Surveys map[plan.Source]facts.Survey
	Fills   []Fill
}

// Fill is one volume of a clone, and its original.
type Fill struct {
	To, From plan.Source
	// Stored is the original in the restore point. Without it, the original itself is copied.
	Stored *point.Volume
	File   bool
	Spare  []string
}

// IsFile reports whether a source of the clone is a single file. The clone may be nil.
func (c *Clone) IsFile(source plan.Source) bool {
	return c != nil && (slices.Contains(c.Files, source) || slices.ContainsFunc(c.Fills, func(f Fill) bool { return f.To == source && f.File }))
}

// findOriginal learns main's plan, unless a rehearsal has given it.
func (s *Session) findOriginal(ctx context.Context) error {
	c := s.Clone
	if c.Original != nil {
		return nil
	}
	c.From, c.Original = s.AsWritten.Name(), s.Compiled
	if s.World.View.Book(c.From) != nil {
		view, err := agent.Read.On(ctx, s.Vault.Client, c.From)
		if err != nil {
			return err
		}
		c.Original = cmp.Or(view.Book(c.From).Current(), c.Original)
	}
	switch {
	case c.PointName != "" && s.World.View.Book(c.From) != nil:
		err := s.OpenOriginalPoint(ctx)
		if err == nil {
			c.Original = c.Stored.Manifest.Plan
		}
		return err
	case c.Anew && (c.Original == s.Compiled || !s.World.View.Book(c.From).Managed()):
		return s.nothingToClone()
	}
	return nil
}

func (s *Session) nothingToClone() error {
	ways := []fault.WayOut{fault.Run("If plain Compose has been running it", "adopt")}
	inMain(ways)
	for _, b := range s.World.View.Books {
		if b.Managed() && b.Owner.Lineage == "" && b.Owner.Shape == s.Compiled.Shape {
			ways = append(ways, fault.WayOut{When: "If this folder is another checkout of project " + b.Project, Again: []string{"-p", b.Project}})
		}
	}
	return fault.Refuse(fault.Refusal{
		Code: fault.NotEnrolled, Subject: s.Clone.From, Cause: fmt.Sprintf("Holdfast does not manage project %s on this engine, so it has no data to clone", s.Clone.From),
		WaysOut: append(ways, fault.Run("To start with no data", "up")),
	})
}

// OpenOriginalPoint opens the point that was named, or else the newest, if there is any.
func (s *Session) OpenOriginalPoint(ctx context.Context) error {
	c := s.Clone
	return s.InProject(ctx, c.From, "snapshot", func(main *Session) (err error) {
		catalog, err := main.Catalog(ctx)
		if err == nil && (c.PointName != "" || catalog.Newest() != nil) {
			c.Stored, err = main.OpenPoint(ctx, catalog, c.PointName)
		}
		return err
	})
}

// surveyOriginals looks at the binds of the files, to tell sockets, single files, databases and bulk.
func (s *Session) surveyOriginals(ctx context.Context) (map[plan.Source]facts.Survey, error) {
	var questions []facts.Question
	for _, v := range s.Compiled.Volumes {
		if v.Origin == plan.Bind && v.Class != plan.System {
			unknown := v.Class == plan.Data && !v.Chosen && s.Clone.Original.Volume(v.Source) == nil
			questions = append(questions, facts.Question{Place: plan.Place{Source: v.Source}, Measure: unknown})
		}
	}
	seen, err := s.Host.Survey(ctx, questions)
	s.Clone.Surveys = map[plan.Source]facts.Survey{}
	for place, survey := range seen {
		s.Clone.Surveys[place.Source] = survey
	}
	return s.Clone.Surveys, err
}

// StoredVolume returns a source as the restore point has it, or nil.
func (c *Clone) StoredVolume(source plan.Source) *point.Volume {
	if c.Stored != nil {
		for i, v := range c.Stored.Manifest.Volumes {
			if v.Source == source && !v.Broken {
				return &c.Stored.Manifest.Volumes[i]
			}
		}
	}
	return nil
}

// AddOriginals has a worker mount, read-only, what a clone is filled from. The clone may be nil.
func (c *Clone) AddOriginals(need host.Need, h *host.Host) {
	for _, f := range cmp.Or(c, &Clone{}).Fills {
		if len(h.Existing([]plan.Source{f.From})) > 0 {
			need.Sources[f.From] = host.Read
		}
	}
}

// Request asks the agent for a fill.
func (c *Clone) Request(f Fill) agent.Rewind {
	return agent.Rewind{Project: c.From, Snapshot: c.Stored.Point.ID, Foreign: true, Tree: agent.Tree{Source: f.To, Name: f.Stored.Name(), Spare: f.Spare}}
}
