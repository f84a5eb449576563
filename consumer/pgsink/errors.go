package pgsink

import (
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walrill/walrill/consumer"
)

// The SQLSTATE codes that are told apart.
const (
	uniqueViolation       = "23505"
	insufficientPrivilege = "42501"
	undefinedTable        = "42P01"
	undefinedColumn       = "42703"
	datatypeMismatch      = "42804"
)

// halt returns a permanent error that setting the event aside would not cure.
func halt(format string, args ...any) error { return consumer.Fatal(fmt.Errorf(format, args...)) }

// refuse returns a permanent error for which one event is to blame.
func refuse(format string, args ...any) error { return consumer.Permanent(fmt.Errorf(format, args...)) }

func sqlState(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

// classify marks what the server would answer again as permanent, and adds
// what the driver leaves out of its message.
func classify(err error) error {
	e, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || len(e.Code) != 5 {
		return err
	}
	if e.Detail != "" {
		err = fmt.Errorf("%w: %.300s", err, e.Detail)
	}
	switch e.Code {
	case undefinedTable, undefinedColumn, datatypeMismatch:
		return err // the table changed under us, and the next session looks again
	case insufficientPrivilege:
		return halt("%w; grant that to the user, or make the user the owner", err)
	}
	switch e.Code[:2] {
	case "28":
		return halt("%w; check the user and password in the URL, and pg_hba.conf", err)
	case "3D":
		return halt("%w; create it with CREATE DATABASE", err)
	case "21", "22", "23", "44", "54", "P0":
		return refuse("%w; change the target table so that it takes the row, and start again", err)
	case "0A", "2B", "3F", "42":
		return consumer.Fatal(err)
	}
	return err
}
