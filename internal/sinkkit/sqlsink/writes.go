package sqlsink

import "context"

// Writes is for a [Conn] without TransactionalDDL to embed. It tracks whether the open
// transaction has written rows, which no DDL may commit: that would split a source's transaction.
type Writes struct {
	// End ends the open transaction, with COMMIT or ROLLBACK, and clears Written.
	End func(ctx context.Context, how string) error
	// Written says that the open transaction has changed a table.
	Written bool
	// Undone says that the session must write its rows again.
	Undone bool
}

// UndoWrites comes before any commit but that of [Conn.Commit].
func (w *Writes) UndoWrites(ctx context.Context) error {
	if !w.Written {
		return nil
	}
	w.Undone = true
	return w.End(ctx, "ROLLBACK")
}

// RolledBack is that of [Conn].
func (w *Writes) RolledBack() (yes bool) {
	yes, w.Undone = w.Undone, false
	return yes
}
