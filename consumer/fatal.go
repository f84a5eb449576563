package consumer

import "errors"

type fatal struct{ error }

func (f fatal) Unwrap() error { return f.error }

// Fatal marks err as [Permanent] and as the fault of no event: a wrong
// password, a missing endpoint. Dead letters set nothing aside for it. It
// returns nil for nil.
func Fatal(err error) error {
	if err == nil {
		return nil
	}
	return fatal{Permanent(err)}
}

// IsFatal reports whether err, or one that it wraps, is marked Fatal.
func IsFatal(err error) bool {
	_, ok := errors.AsType[fatal](err)
	return ok
}
