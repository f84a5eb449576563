// Package mystmt says what a statement in the binlog did to which tables.
//
// It is no SQL parser. The server has accepted the statement and the binlog
// gives each row's columns, so only verbs, table names and the definitions of
// altered columns matter. Reading just those works for every version of both
// MySQL and MariaDB.
package mystmt
