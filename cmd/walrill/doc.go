// Walrill captures a database's changes into a local log and delivers them
// to any number of destinations. Run "walrill help" for its commands.
//
// Events go to standard output and all else to standard error, except that a
// command whose job is a report prints it on standard output. The exit status
// is 0 for success, 1 for a failure and 2 for wrong usage.
//
// # Layout
//
// Each command has a file of its name. Flags and the config file both fill a
// [pipeline], which a [host] runs. An option is defined once, as a flag: the
// config file's key is the flag's name with underscores.
//
// [newRoot] lists the commands, endpoints.go the sources and destinations,
// format.go the formats and wrappers.go the wrappers. Every name that a user
// may rely on is in testdata/surface.txt, where a test holds it.
package main
