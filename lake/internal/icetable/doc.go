// Package icetable writes an unpartitioned Iceberg table of flat rows, and keeps
// it tidy. It knows nothing of events or keys. iceberg-go encodes the metadata,
// the manifests and the deletion vectors, and parquet-go the rows.
//
// A writer reads a branch's [Content], changes that in memory, and commits it. The
// commit finds what was added and removed by comparing it with the branch.
//
//	table.go     the table, its files' names, and rollbacks
//	content.go   a snapshot's data files, each with its deleted rows
//	deletes.go   position deletes and deletion vectors
//	write.go     rows to a data file; read.go, back
//	commit.go    a snapshot; manifest.go, its manifests
//	upkeep.go    what to compact, to expire and to delete
//
// # Invariants
//
//   - A commit requires the branches and the schema to be as the writer last saw
//     them. It is never repeated on top of another, so it takes effect at most once.
//   - Each file's name has the table's UUID, and the number of the commit that it is
//     meant for. Once a commit of that number has succeeded no other can, so such a
//     file that no snapshot reaches is garbage. No other file is ever deleted, and
//     no clock has a part in that.
package icetable
