package harness

import "slices"

// A Target is what our figure should reach: at least that, or at most that
// where the unit has less as better. The zero Target only reports.
type Target struct {
	ratio    float64
	limit    float64
	hasLimit bool
	peers    []string
}

// Times is ratio times the best figure of the named peers, or of all peers if
// none is named.
func Times(ratio float64, peers ...string) Target { return Target{ratio: ratio, peers: peers} }

// Limit is a fixed figure, in the case's unit.
func Limit(figure float64) Target { return Target{}.OrLimit(figure) }

// Beside shows the best of the named peers and sets no target.
func Beside(peers ...string) Target { return Target{peers: peers} }

// OrLimit returns a target that is met by t or by the fixed figure.
func (t Target) OrLimit(figure float64) Target {
	t.limit, t.hasLimit = figure, true
	return t
}

func (t Target) text(u Unit) string {
	sign := "≥ "
	if u.LessIsBetter {
		sign = "≤ "
	}
	switch {
	case t.ratio != 0 && t.hasLimit:
		return sign + digits(t.ratio) + "× or " + u.Format(t.limit)
	case t.ratio != 0:
		return sign + digits(t.ratio) + "×"
	case t.hasLimit:
		return sign + u.Format(t.limit)
	}
	return ""
}

func (t Target) concerns(name string) bool {
	return name != Ours && (len(t.peers) == 0 || slices.Contains(t.peers, name))
}

// rival returns the best measured peer that t concerns, or nil. It is the
// best of all only if none of them failed or was left out.
func (t Target) rival(c caseResult) (best *result, ofAll bool) {
	ofAll = true
	for _, p := range c.Peers {
		if !t.concerns(p.Name) {
			continue
		}
		if r := c.measured(p.Name); r == nil {
			ofAll = false
		} else if best == nil || c.Unit.better(r.Figure, best.Figure) {
			best = r
		}
	}
	return best, ofAll
}

// verdict never says "met" on the strength of a peer that did not run.
func (t Target) verdict(c caseResult) string {
	ours := c.measured(Ours)
	rival, ofAll := t.rival(c)
	switch {
	case t.ratio == 0 && !t.hasLimit:
		return ""
	case ours == nil:
		return "not run"
	case t.hasLimit && !c.Unit.better(t.limit, ours.Figure):
		return "met"
	case t.ratio == 0, rival != nil && c.Unit.better(t.ratio*rival.Figure, ours.Figure):
		return "**missed**"
	case rival == nil || !ofAll:
		return "peers not run"
	}
	return "met"
}
