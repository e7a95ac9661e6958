package stack

import (
	"slices"

	"github.com/holdfast/holdfast/internal/session"
)

// reporter lets the parts of a job speak to the user with one voice.
type reporter struct {
	session.Reporter
	member *member
}

type meter struct{ done, total int64 }

// Progress adds up the parts' work of one kind.
func (r reporter) Progress(what string, done, total int64) {
	m := r.member
	m.turn.Lock()
	m.meters[what] = meter{done, total}
	var sum meter
	for _, other := range m.members {
		sum.done, sum.total = sum.done+other.meters[what].done, sum.total+other.meters[what].total
	}
	m.turn.Unlock()
	r.Reporter.Progress(what, sum.done, sum.total)
}

type answer struct{ yes, asked bool }

type question struct {
	text   string
	items  []string
	answer *answer
}

// kind leaves out the end of a question, where the parts' times differ.
func (q *question) kind() string { return q.text[:min(len(q.text), 24)] }

// Confirm waits until no part can add to the question, and then asks once for all.
func (r reporter) Confirm(text string, items []string) (yes, asked bool) {
	m, q := r.member, &question{text: text, items: items}
	m.turn.Lock()
	defer m.turn.Unlock()
	if earlier, known := m.answers[text]; known && len(items) == 0 {
		return earlier.yes, earlier.asked
	}
	m.question, m.waiting = q, true
	m.changed.Broadcast()
	working := func(other *member) bool { return !other.waiting && !other.ended }
	for q.answer == nil && (m.asking || !m.failed && slices.ContainsFunc(m.members, working)) {
		m.changed.Wait()
	}
	if q.answer == nil && m.failed {
		q.answer, m.calledOff = &answer{}, true
	} else if q.answer == nil {
		r.ask(q)
	}
	m.question, m.waiting = nil, false
	return q.answer.yes, q.answer.asked
}

// ask puts a question with the items of all that are like it. The crew is locked.
func (r reporter) ask(first *question) {
	m := r.member
	var alike []*question
	var items []string
	for _, other := range m.members {
		if q := other.question; q != nil && q.answer == nil && q.kind() == first.kind() {
			alike = append(alike, q)
			for _, item := range q.items {
				if item = r.member.onSpot(other.spot, item); item != "" && !slices.Contains(items, item) {
					items = append(items, item)
				}
			}
		}
	}
	m.asking = true
	m.turn.Unlock()
	var a answer
	a.yes, a.asked = r.Reporter.Confirm(first.text, items)
	m.turn.Lock()
	m.asking, m.answers[first.text] = false, a
	for _, q := range alike {
		q.answer = &a
	}
	m.changed.Broadcast()
}
