// Package cli is the walrill command. Each command has a file of its name, and
// root.go lists them. What they share is below, each part using only later ones:
//
//	runner    runs a pipeline: as the host or beside it, with --listen
//	control   pauses, resumes and restarts a consumer of another process
//	schema    the config file as a JSON Schema
//	pipeline  the sources and consumers that the flags or a config file describe
//	endpoint  from a URL to a connector; a new connector goes in its kinds.go
//	console   standard output, the logger, tables, and errors of usage
//	option    kinds of flags, and how a config file's key sets one
//	config    the syntax of walrill.yaml
//	progress  bars, and what counts as progress
//	demo      the processes of walrill demo
//
// Every name that a user may rely on is in testdata/surface.txt, where a test holds it.
package cli
