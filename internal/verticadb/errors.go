package verticadb

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"

	vertigo "github.com/vertica/vertica-sql-go"

	"github.com/walrill/walrill/internal/retry"
)

func refusal(err error) vertigo.VError {
	if e, ok := errors.AsType[*vertigo.VError](err); ok {
		return *e
	}
	return vertigo.VError{}
}

// EpochGone reports whether a query named an epoch that cannot be read.
func EpochGone(err error) bool {
	return slices.Contains([]string{"3183", "3184", "2318"}, refusal(err).ErrorCode)
}

// CatalogChanged reports whether a statement may have failed because of DDL.
func CatalogChanged(err error) bool {
	e := refusal(err)
	return e.ErrorCode == "3000" || e.SQLState == "42V01" || e.SQLState == "42703" || e.SQLState == "3F000"
}

// SessionLimit reports whether a login met MaxClientSessions.
func SessionLimit(err error) bool { return refusal(err).ErrorCode == "4060" }

// NullRefused reports whether a statement put NULL into a NOT NULL column.
func NullRefused(err error) bool { return refusal(err).ErrorCode == "2501" }

// Denied reports whether the user may not log in, or lacks a privilege.
func Denied(err error) bool {
	state := refusal(err).SQLState
	return strings.HasPrefix(state, "28") || state == "3D000" || state == "42501"
}

// Rejected reports whether the server found fault with a statement or its
// data, and so will do the same next time.
func Rejected(err error) bool {
	state := refusal(err).SQLState
	return len(state) == 5 && slices.Contains([]string{"0A", "22", "23", "3F", "42", "54"}, state[:2]) && state != "22V21" && !EpochGone(err)
}

// classify marks what no retry can cure, and adds the server's hint.
func classify(err error) error {
	if err == nil {
		return nil
	}
	e := refusal(err)
	if e.Hint != "" {
		err = fmt.Errorf("%w (%s)", err, e.Hint)
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return retry.Permanent(fmt.Errorf("%w; name the server's authority with tls_ca", err))
	}
	noTLS := err.Error() == "SSL/TLS is not enabled on this server" // the driver gives it no type
	if noTLS || Denied(err) {
		return retry.Permanent(err)
	}
	return err
}
