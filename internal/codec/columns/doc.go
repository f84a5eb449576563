// Package columns takes columns and nested fields out of changes, or replaces
// their values, everywhere that a change can hold them. Its callers use it to
// keep secrets, so what it cannot read or cannot find is an error.
//
// An [Editor] plans once for each schema (cache.go), and then copies each row
// field by field through the plan's levels (level.go). typo.go refuses a table in
// which a pattern may be missing its aim, unless it is [Known] to have matched.
// stray.go finds one that names no table. ddl.go keeps the columns out of the events about a table.
package columns
