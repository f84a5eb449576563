package pgloop

import "context"

type slotKey struct{}

// WithOwnSlot tells a source's Check, which has no log to ask, the slot that it last used.
func WithOwnSlot(ctx context.Context, slot string) context.Context {
	return context.WithValue(ctx, slotKey{}, slot)
}

// OwnSlot returns that slot, or nothing.
func OwnSlot(ctx context.Context) string {
	slot, _ := ctx.Value(slotKey{}).(string)
	return slot
}
