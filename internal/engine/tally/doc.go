// Package tally keeps the figures of a source's tables.
//
//	draft.go  what one transaction adds, counted with no lock and no allocation
//	tally.go  the sums, which take one lock for each commit
//	file.go   their copy for other processes
//
// All of it is for show: nothing is synced, and a file that cannot be read is
// taken for an empty one.
package tally
