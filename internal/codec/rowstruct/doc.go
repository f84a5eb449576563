// Package rowstruct decodes a row into a user's struct: one that was written for
// encoding/json, or for pgx, sqlx or sqlc.
//
// fields.go finds the field for a column. value.go chooses how a value gets there,
// which is by encoding/json wherever that works, unless the field is a Scanner, holds
// bytes or has a db tag. driver.go, time.go and range.go make of a value what a driver would.
//
// No error holds a value, so those of encoding/json and of a Scan are not passed on.
package rowstruct
