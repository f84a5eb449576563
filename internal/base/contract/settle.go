package contract

import "context"

type settleKey struct{}

// WithSettle offers Settle through the context of every call of a consumer.
func WithSettle(ctx context.Context, settle func(context.Context) error) context.Context {
	return context.WithValue(ctx, settleKey{}, settle)
}

// Settle is for a consumer that has changed its files in the data directory, and is
// about to let its destination rely on that. It waits until the log's archive, if
// there is one, has the change.
func Settle(ctx context.Context) error {
	if settle, ok := ctx.Value(settleKey{}).(func(context.Context) error); ok {
		return settle(ctx)
	}
	return nil
}
