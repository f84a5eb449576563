// Package sourcekit is what all sources share, so that they behave alike. It
// reaches no database.
//
//	settings.go  the settings that every source has
//	state.go     typed values under the state's keys, and edits that await a commit
//	snapshot.go  which tables are copied unasked, and the marks on their rows
//	request.go   what start, pause, resume and stop do
//	lineage.go   the former names of tables and columns
//	ddl.go       the events about tables
//
// # The rule for snapshots
//
// sourcetest.Snapshots holds every source to what follows.
//
// Unasked. A source calls [Ask] about each table when a Capture starts, unless
// its copy is under way, and about each table that appears later with rows. It
// does not ask again after a reconnect. The copy of a table that is not new
// starts with a Truncate. Lost history is copied whatever the answer.
//
// On request. A request means only the tables that it names, and gives each a
// job, which is saved in the commit that names the request as handled:
//
//	blocking, no condition   a reload: a Truncate, then all rows
//	any other                a re-read: rows on top of those that consumers have
//
// Pause, resume and stop act on the jobs that those tables have at that moment.
// A pause outlasts a restart and holds up no change. It holds up no later
// request either, except that an incremental one waits behind a paused job of
// its own table. A job whose end consumers depend on is required, and nothing
// steers it: a reload is, at the latest from its Truncate on. A source may also
// finish a blocking job before it reads the next request.
//
//	         pause                  stop
//	running -------> paused    running, paused ------> gone
//	        <-------
//	         resume
//
// Marks. The first and last row of a table's job have SnapshotTableFirst and
// SnapshotTableLast. The first and last row of a blocking snapshot, over all of
// its tables, have SnapshotFirst and SnapshotLast too. An incremental snapshot
// has neither, since its tables are steered one by one. All of its rows have
// SnapshotIncremental, and SnapshotTableLast is missing if the last chunk turns
// out to be empty. A re-read may count each table as a snapshot of its own.
package sourcekit
