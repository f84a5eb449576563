package capture

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
)

func (s *session) HoldBack(table string, cause error) {
	held := sources.HeldTable{Table: table}
	if cause != nil {
		held.Cause = fmt.Sprintf("%.2000s", s.offerReload(cause).Error())
	}
	var fresh bool
	s.update(func() {
		// Statuses that were handed out share the list.
		list := slices.Clone(s.status.HeldBack)
		i, found := slices.BinarySearchFunc(list, table, func(h sources.HeldTable, table string) int { return cmp.Compare(h.Table, table) })
		fresh = cause != nil && (!found || list[i] != held)
		if found {
			list = slices.Delete(list, i, i+1)
		}
		if cause != nil {
			list = slices.Insert(list, i, held)
		}
		s.status.HeldBack = list
	})
	if fresh {
		_ = s.Notify(s.ctx, event.Warning, held.String()) // the next commit meets the same failure
	}
}

// heldBack returns ErrHeldBack with the tables and their causes, or nil. Patterns narrow it.
func (r *runner) heldBack(patterns ...string) error {
	var lines []string
	for _, h := range r.snapshot().HeldBack {
		if sources.Tables(patterns).Match(h.Table) {
			lines = append(lines, h.String())
		}
	}
	if lines == nil {
		return nil
	}
	return fmt.Errorf("%w:\n%s", sources.ErrHeldBack, strings.Join(lines, "\n"))
}
