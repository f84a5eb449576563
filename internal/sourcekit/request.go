package sourcekit

import (
	"context"
	"fmt"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/sources"
)

// Admit warns of each name in r that is none of the captured tables, and
// reports whether r is to be carried out. It is not if a condition has such a
// name: whole tables would be read again where the operator meant a few rows.
func Admit(ctx context.Context, log sources.Log, r sources.Request, captured []string) (bool, error) {
	if idle := Patterns(r.Where).Unmatched(captured); idle != nil {
		return false, log.Notify(ctx, event.Warning, fmt.Sprintf("snapshot refused: its condition is for %q, which is no captured table", idle[0]))
	}
	if idle := r.Tables.Unmatched(captured); idle != nil {
		return true, log.Notify(ctx, event.Warning, fmt.Sprintf("snapshot request: %q matches no captured table", idle))
	}
	return true, nil
}
