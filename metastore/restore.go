package metastore

import (
	"time"

	"github.com/walrill/walrill/event"
)

// Essence returns c without what only tells how its last deliverer fared.
func (c Consumer) Essence() Consumer {
	c.Mode, c.Lazy, c.Restored, c.Records = ModeStopped, false, false, nil
	c.Error, c.LastError, c.LastErrorTime, c.BusySince, c.Ready = "", "", time.Time{}, time.Time{}, time.Time{}
	c.Events, c.Retries, c.ModeChanges, c.Refills = 0, 0, 0, 0
	return c
}

// Restore makes a consumer in a directory that is being restored up to end. Its
// database is made by its first save.
func (s Store) Restore(c Consumer, end event.Position) error {
	c.Position, c.Through, c.Restored = min(c.Position, end), min(c.Through, end), true
	if _, stored, _ := c.Stored.Split(); stored > end {
		c.Stored = "" // so that the target is found to be ahead
	}
	return (&ConsumerDB{store: s, name: c.Name}).publish(c)
}
