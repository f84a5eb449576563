package tally

import (
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/internal/engine/format"
	"github.com/walrill/walrill/sources"
)

// The file's body is the number of tables and then, for each:
//
//	state  inserts  updates  deletes  truncates  reads  last change  rows done  rows total  length  name
//
// All but the name are uvarints. The state is an index of states, and the time is
// in microseconds since 1970, or 0. It is not JSON, since a backup process reads
// it every second.
const magic format.Magic = "WALRTAB\n"

var states = [...]sources.TableState{sources.TableStreaming, sources.TableQueued, sources.TableCopying, sources.TablePaused}

// restPerTable spaces the saves, so that they write at most some 50 KB a second.
const restPerTable = time.Millisecond

func path(dir datadir.Dir, source string) string { return dir.Path(datadir.Sources, source+".tables") }

// Save shows the figures to other processes, if they have changed. Unless urgent,
// it passes over a call that comes soon after a save. Two calls may not overlap.
func (t *Tally) Save(dir datadir.Dir, source string, urgent bool) error {
	t.mu.Lock()
	due := t.unsaved && (urgent || time.Since(t.savedAt) >= time.Duration(len(t.tables))*restPerTable)
	if due {
		t.unsaved, t.savedAt = false, time.Now()
	}
	t.mu.Unlock()
	if !due {
		return nil
	}
	err := replace(dir.FS(), path(dir, source), magic.Append(nil, encode(t.Tables())))
	if err != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.unsaved = true
	}
	return err
}

// replace is vfs.WriteFile without its syncs, which the log's would wait behind.
func replace(fsys vfs.FS, path string, data []byte) error {
	f, err := fsys.Create(path + vfs.TempSuffix)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(data, 0)
	if err = errors.Join(err, f.Close()); err != nil {
		return errors.Join(err, fsys.Remove(path+vfs.TempSuffix))
	}
	return fsys.Rename(path+vfs.TempSuffix, path)
}

// Load returns what was last saved of a source's tables, or nothing.
func Load(dir datadir.Dir, source string) []sources.TableStats {
	data, err := vfs.ReadFile(dir.FS(), path(dir, source))
	if err == nil {
		data, err = magic.Body(path(dir, source), data)
	}
	if err != nil {
		return nil
	}
	return decode(data)
}

// Remove deletes what was saved of a source's tables.
func Remove(dir datadir.Dir, source string) error {
	return vfs.RemoveIfThere(dir.FS(), path(dir, source))
}

func encode(tables []sources.TableStats) []byte {
	body := binary.AppendUvarint(nil, uint64(len(tables)))
	for _, t := range tables {
		var micros int64
		if !t.LastChange.IsZero() {
			micros = t.LastChange.UnixMicro()
		}
		for _, n := range [...]uint64{
			uint64(slices.Index(states[:], t.State)), t.Inserts, t.Updates, t.Deletes, t.Truncates, t.Reads,
			uint64(micros), uint64(t.RowsDone), uint64(t.RowsTotal), uint64(len(t.Name)),
		} {
			body = binary.AppendUvarint(body, n)
		}
		body = append(body, t.Name...)
	}
	return body
}

// decode returns nil for a malformed body.
func decode(body []byte) []sources.TableStats {
	text, at, bad := string(body), 0, false // the names share one allocation
	next := func() uint64 {
		n, size := binary.Uvarint(body[at:])
		at, bad = at+max(size, 0), bad || size <= 0
		return n
	}
	count := next()
	if count == 0 || count > uint64(len(body)) {
		return nil
	}
	tables := make([]sources.TableStats, count)
	for i := range tables {
		t, state := &tables[i], next()
		t.Inserts, t.Updates, t.Deletes, t.Truncates, t.Reads = next(), next(), next(), next(), next()
		if micros := next(); micros != 0 {
			t.LastChange = time.UnixMicro(int64(micros)).UTC()
		}
		t.RowsDone, t.RowsTotal = int64(next()), int64(next())
		length := next()
		if bad || state >= uint64(len(states)) || length > uint64(len(body)-at) {
			return nil
		}
		t.State, t.Name = states[state], text[at:at+int(length)]
		at += int(length)
	}
	return tables
}
