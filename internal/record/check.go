package record

import (
	"fmt"

	"github.com/walrill/walrill/event"
)

// Check says why changes cannot be one append, or returns nil.
func Check(changes []event.Change) error {
	size := 0
	for i := range changes {
		c := &changes[i]
		if !c.Op.Valid() {
			return fmt.Errorf("%w: change %d has Op %d; use Insert, Update, Delete, Read or Truncate", event.ErrInvalidChange, i, uint8(c.Op))
		}
		size += len(c.Key) + len(c.Before) + len(c.After)
	}
	if size > event.MaxAppend {
		return fmt.Errorf("%w: it holds %d bytes and the limit is %d; split it", event.ErrTooLarge, size, event.MaxAppend)
	}
	return nil
}
