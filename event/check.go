package event

import (
	"errors"
	"fmt"
)

// MaxAppend is the most that the keys and row images of one append may hold.
const MaxAppend = 256 << 20

var (
	// ErrInvalidChange reports a change that cannot be written.
	ErrInvalidChange = errors.New("invalid change")
	// ErrTooLarge reports an append that can never fit.
	ErrTooLarge = errors.New("the append is too large")
)

// Check says why changes cannot be one append, or returns nil.
func Check(changes []Change) error {
	size := 0
	for i := range changes {
		c := &changes[i]
		if !c.Op.Valid() {
			return fmt.Errorf("%w: change %d has Op %d; use Insert, Update, Delete, Read or Truncate", ErrInvalidChange, i, uint8(c.Op))
		}
		size += len(c.Key) + len(c.Before) + len(c.After)
	}
	if size > MaxAppend {
		return fmt.Errorf("%w: it holds %d bytes and the limit is %d; split it", ErrTooLarge, size, MaxAppend)
	}
	return nil
}
