package capture

import (
	"context"
	"errors"
	"fmt"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
)

// Census reports whether wanted accepts a table that a source has announced or, since one
// may not have got that far, that a running source lists now.
func (h *Hub) Census(ctx context.Context, wanted func(table string, s *event.Schema) bool) (found bool, unsure error) {
	statuses := h.Statuses()
	for _, s := range statuses {
		for _, t := range h.tables(s.Name) {
			if wanted(t.Name, t.Schema) {
				return true, nil
			}
		}
	}
	for _, s := range statuses {
		r := h.runner(s.Name)
		if r == nil || s.Phase.Ended() {
			continue
		}
		scanner, lists := r.source.(sources.Scanner)
		if !lists {
			continue
		}
		tables, err := scanner.Tables(ctx)
		if err != nil && !errors.Is(err, errors.ErrUnsupported) {
			// In words only: what is permanent for a source is not for its consumers.
			unsure = fmt.Errorf("source %q: %s", s.Name, err.Error())
		}
		for _, t := range tables {
			if wanted(t.Name, t.Schema) {
				return true, nil
			}
		}
	}
	return false, unsure
}
