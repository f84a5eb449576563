// Package lakerow turns the JSON of rows into the typed values of Parquet files,
// and back. The Parquet and Iceberg destinations share it, so a column has one
// type in both.
//
// A row is flat: its ith value belongs to the ith [Field]. Arrays, structs and
// documents are JSON text.
//
// # Nothing is lost
//
// A value that its column's type cannot hold goes to the field [Unfit], a JSON
// object that is NULL in every other row:
//
//	{"price": "NaN"}                         the value, as the json format has it
//	{"tags": {"verbatim": "[0:1]={a,b}"}}    the database's text, if JSON is not exact
//	{"name": {"verbatim_base64": "/w=="}}    the same, if that text is not UTF-8
//
// The column then holds the nearest value that its type has, or NULL if there is
// no such thing. A field of a document that has no column goes there too.
package lakerow
