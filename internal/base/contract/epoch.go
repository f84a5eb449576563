package contract

import "context"

type epochKey struct{}

// WithEpoch tells a source, through the context of Run, which writer of an
// archive it runs in. Each writer has a higher epoch than those that it follows.
func WithEpoch(ctx context.Context, epoch uint64) context.Context {
	return context.WithValue(ctx, epochKey{}, epoch)
}

// Epoch returns the writer's epoch, or 0 if the log has no archive.
func Epoch(ctx context.Context) uint64 {
	epoch, _ := ctx.Value(epochKey{}).(uint64)
	return epoch
}
