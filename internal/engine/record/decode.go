package record

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/engine/format"
)

// A Decoder turns records into events, which point into the records. It
// remembers names and schemas, so that steady traffic allocates nothing per
// event. The zero Decoder is ready for use, by one goroutine at a time.
type Decoder struct {
	// Header is that of the record last opened. Its State is read-only.
	Header Header
	// Uniform says that every consumer gets the events last decoded as they are.
	Uniform bool

	scan     scanner
	position uint64 // of the open record's frame
	flags    byte
	count    int
	entries  []entry // its schemas, by index
	firstTx  []byte
	patched  []byte // its preamble, unless that is in the record

	table   string
	single  string // the table of the last single
	place   string
	tx      *event.Tx
	names   cache[string, string]
	decoded cache[string, *event.Schema]
	homes   cache[home, entry]
}

// Open reads the header of the record in the frame at position, and returns the
// number of its changes. A Decoder is for the records of one log.
func (d *Decoder) Open(record []byte, position uint64, segment Frames) (count int, err error) {
	if d.position = position; len(record) <= fixedHeader {
		return 0, d.malformed()
	}
	s, flags := &d.scan, record[0]
	*s = scanner{buf: record, at: fixedHeader}
	if flags|d.flags != 0 { // most of a host's records have no flags, and so nothing to clear
		if err := d.optional(flags, segment); err != nil {
			return 0, err
		}
	}
	d.Header.Time = int64(binary.LittleEndian.Uint64(record[1:]))
	if flags == 0 && record[fixedHeader] == 1 {
		d.count, s.at = 1, fixedHeader+1
	} else if d.count = s.count(); s.bad {
		return 0, d.malformed()
	}
	return d.count, nil
}

// optional reads the parts of a header that its flags announce.
func (d *Decoder) optional(flags byte, segment Frames) error {
	s, h, source := &d.scan, &d.Header, d.Header.Source
	*h, d.flags = Header{Continues: flags&continues != 0, Veiled: flags&veiled != 0}, flags
	d.entries, d.firstTx = d.entries[:0], nil
	preamble := s // as in format 1
	if flags&hasEntries != 0 {
		text, err := d.readEntries(flags&inPreamble != 0, segment)
		if err != nil {
			return err
		}
		preamble = &scanner{buf: text}
	}
	if flags&hasSource != 0 {
		if name := preamble.str(); string(name) != source {
			source = d.intern(name)
		}
		h.Source = source
	}
	if flags&hasState != 0 {
		h.State = preamble.str()
	}
	if flags&hasFirstTx != 0 {
		d.firstTx = preamble.buf[preamble.at:]
	}
	if flags&hasNotice != 0 {
		h.Notice, h.Text = event.NoticeKind(s.byte()), string(s.str())
	}
	if preamble.bad || flags >= hasFirstTx<<1 {
		return d.malformed()
	}
	return nil
}

// Committed returns when its database committed the first transaction of the open
// record, or the zero time if the record does not say.
func (d *Decoder) Committed() time.Time {
	if d.flags&hasFirstTx == 0 {
		return time.Time{}
	}
	return d.readTx(&scanner{buf: d.firstTx}).Time
}

func (d *Decoder) malformed() error {
	return fmt.Errorf("%w: the frame at position %d holds a malformed record", format.ErrCorrupt, d.position)
}

// Events appends the events of the open record, which ends at position end.
func (d *Decoder) Events(dst []event.Event, end event.Position, history event.History) ([]event.Event, error) {
	if d.Uniform = true; d.count == 0 {
		return dst, nil
	}
	buf, at := d.scan.buf, d.scan.at
	start, appended := end-event.Position(len(buf)), time.Unix(0, d.Header.Time).UTC()
	if d.flags&hasEntries == 0 {
		d.entries = d.entries[:0]
	}
	if d.tx = nil; d.flags&hasFirstTx != 0 {
		s := scanner{buf: d.firstTx}
		if d.tx = d.readTx(&s); s.bad {
			return dst, d.malformed()
		}
	}
	all := slices.Grow(dst, d.count)[:len(dst)+d.count]
	events := all[len(dst):]
	for i := range events {
		if at >= len(buf) {
			return dst, d.malformed()
		}
		e, tag := &events[i], buf[at]
		*e = event.Event{}
		if at++; tag&(sameTable|schemaTable) == 0 {
			var table []byte
			if table, at = strAt(buf, at); string(table) != d.table {
				d.table = d.intern(table)
			}
		} else if i == 0 && tag&sameTable != 0 {
			return dst, d.malformed()
		}
		e.Op, e.Table = event.Op(tag&opMask), d.table
		e.Key, at = strAt(buf, at)
		e.Before, at = strAt(buf, at)
		e.After, at = strAt(buf, at)
		if at > len(buf) || e.Op == 0 || tag >= schemaTable<<1 {
			return dst, d.malformed()
		}
		if e.Op >= event.DDL && !d.ofTable(&e.Change) {
			return dst, d.malformed()
		}
		if tag&hasExtras != 0 {
			d.scan.at = at
			if d.extras(&e.Change, tag); d.scan.bad {
				return dst, d.malformed()
			}
			at = d.scan.at
		}
		e.Position, e.Source, e.Time, e.History = start+event.Position(at), d.Header.Source, appended, history
	}
	// The last change owns the frame's padding, so that its position is where
	// the next frame starts and a cursor needs no search.
	last := &events[len(events)-1]
	last.Position, last.TxEnd = end, !d.Header.Continues
	return all, nil
}

// ofTable completes an event about a table, and reports whether it is well formed.
func (d *Decoder) ofTable(c *event.Change) bool {
	if d.Uniform = false; c.Op != event.DDL {
		return true
	}
	text := c.After
	c.DDL, c.After = new(event.SchemaChange), nil
	return json.Unmarshal(text, c.DDL) == nil
}

func (d *Decoder) extras(c *event.Change, tag byte) {
	s := &d.scan
	flags := s.byte()
	if flags&hasSnapshot != 0 {
		if c.Snapshot = event.SnapshotMark(s.byte()); c.Snapshot&event.SnapshotReload != 0 {
			d.Uniform = false
		}
	}
	if flags&hasSchema != 0 {
		e := d.schema()
		if c.Schema = e.schema; tag&schemaTable != 0 {
			c.Table, d.table = e.table, e.table
		}
	}
	if flags&hasTx != 0 {
		d.tx = d.readTx(s)
	}
	if flags&(hasTx|sameTx) != 0 {
		c.Tx = d.tx
	}
	if flags&hasPlace != 0 {
		if name := s.str(); string(name) != d.place {
			d.place = string(name)
		}
		c.Place = event.Place{Name: d.place, Offset: s.uint(), Row: uint32(s.uint())}
	}
	if flags&hasUnchanged != 0 {
		c.Unchanged = s.strs(d.intern)
	}
	if flags&hasVerbatim != 0 {
		for range s.count() {
			c.Verbatim = append(c.Verbatim, event.Verbatim{Image: event.Image(s.byte()), Column: d.intern(s.str()), Text: s.str()})
		}
	}
	if flags&hasFor != 0 {
		c.For, d.Uniform = d.intern(s.str()), false
	}
}

func (d *Decoder) readTx(s *scanner) *event.Tx {
	tx := &event.Tx{ID: string(s.str()), Time: s.time(), Commit: s.uint()}
	server := s.uint()
	if tx.Server = uint32(server); server&hasAuthor != 0 {
		tx.Session, tx.Origin, tx.OriginCommit = uint32(s.uint()), d.intern(s.str()), s.uint()
	}
	return tx
}

func (d *Decoder) schema() (e entry) {
	if index := d.scan.uint(); index < uint64(len(d.entries)) {
		return d.entries[index]
	}
	if d.flags&hasEntries == 0 { // format 1 has the schema here
		e.schema = d.schemaOf(d.scan.str())
	}
	if e.schema == nil {
		d.scan.fail()
	}
	d.entries = append(d.entries, e)
	return e
}

func (d *Decoder) intern(b []byte) string {
	name, ok := d.names.values[string(b)]
	if !ok {
		name = string(b)
		d.names.put(name, name, len(name))
	}
	return name
}

// WalkState visits the keys of a Header.State, in order. A deleted one has a nil value.
func WalkState(encoded []byte, visit func(key, value []byte)) error {
	for s := (scanner{buf: encoded}); s.at < len(encoded); {
		key := s.str()
		var value []byte
		if s.byte() != 0 {
			if value = s.str(); value == nil {
				value = []byte{}
			}
		}
		if s.bad {
			return fmt.Errorf("%w: a frame holds a malformed state", format.ErrCorrupt)
		}
		visit(key, value)
	}
	return nil
}
