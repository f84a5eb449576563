package archive

import "context"

// Around is called in place of a follower's delivery, which it starts. Until it
// returns, dir holds the consumer's files. S is the engine's Stats, which this
// package lies below.
type Around[S any] func(ctx context.Context, dir string, stats func() S, deliver func(context.Context) error) error

type aroundKey struct{}

// WithAround lets the command see of a follower what it sees in a data directory.
func WithAround[S any](ctx context.Context, around Around[S]) context.Context {
	return context.WithValue(ctx, aroundKey{}, around)
}

// Deliver calls deliver, through the context's [Around] if it has one.
func Deliver[S any](ctx context.Context, dir string, stats func() S, deliver func(context.Context) error) error {
	if around, ok := ctx.Value(aroundKey{}).(Around[S]); ok {
		return around(ctx, dir, stats, deliver)
	}
	return deliver(ctx)
}
