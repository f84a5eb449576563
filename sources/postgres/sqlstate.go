package postgres

import (
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walrill/walrill/sources"
)

// SQLSTATE codes, and classes of them.
const (
	classData         = "22"
	classAuth         = "28"
	classStatement    = "42" // syntax, names and privileges
	codeReadOnly      = "25006"
	codeNoDatabase    = "3D000"
	codeNoPrivilege   = "42501"
	codeNoTable       = "42P01"
	codeTooMany       = "53300" // connections
	codeLockTimeout   = "55P03"
	codeWrongState    = "55000"
	codeUndefinedName = "42704"
)

// hasCode reports whether err is the server's, with a code or class of these.
func hasCode(err error, codes ...string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.ContainsFunc(codes, func(code string) bool { return strings.HasPrefix(pgErr.Code, code) })
}

// classify marks the errors that only an operator can cure.
func classify(err error) error {
	if hasCode(err, classAuth, codeNoDatabase, codeNoPrivilege) {
		return sources.Permanent(err)
	}
	return err
}
