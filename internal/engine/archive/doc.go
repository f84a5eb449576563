// Package archive keeps a log in object storage, and decides who its one writer
// is. docs/internals/archive.md has the format and the argument for its safety.
//
//	log/SEQ               entries: a chain, each made only if its name is free
//	data/END-WRITER-N     frames that were too many for their entry
//	checkpoints/END-SEQ   many entries merged into one
//	followers/NAME/       a chain of its own, for a consumer with no directory
//
// Nothing is in the archive until an entry names it. Whoever makes the next entry
// is the writer, so a claim is an entry like any other, and it stands where the
// old writer must write next. Such a fence is never deleted. Clocks decide only
// when to claim, and when a writer stops calling its consumers.
//
//	object.go   the bytes of an object
//	store.go    requests, with their timeouts and retries
//	catalog.go  what the archive holds now; history.go, what it held
//	claim.go    becoming the writer; lease.go, staying it
//	writer.go   the host's side: it ships the log and moves its gate
//	round.go    what goes into the next entry
//	upload.go   frames into objects; files.go, the directory's small files
//	tidy.go     merging, and deleting what is merged or has expired
//	open.go     what a directory is to an archive; restore.go, making one
//	remote.go   reading and following with no directory
//	around.go   what a command may wrap around a follower
package archive
