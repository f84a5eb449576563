package archive

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"math"
	"time"

	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/internal/engine/record"
	"github.com/walrill/walrill/wal"
)

const (
	// statesEvery bounds the frames that a restore needs for the sources' states.
	statesEvery = 16 << 20
	// mostSilent bounds the frames that wait for a renewal since they have no events.
	mostSilent = 256 << 10
	// stepObjects is how many data objects' worth of frames make a step of a backlog.
	stepObjects = 16
)

// round makes entries of what is new, if that is worth one. A backlog takes several,
// so that delivery follows it and a restart sends little again.
func (w *Writer) round(last bool) error {
	for {
		if more, err := w.step(last); !more || err != nil {
			return err
		}
	}
}

func (w *Writer) step(last bool) (more bool, err error) {
	log, began := w.host.Log, time.Now()
	if err := log.WaitDurable(w.ctx, log.Written()); err != nil {
		return false, cmp.Or(w.ended(), err)
	}
	p := w.picture()
	s, err := w.survey(p, last)
	if err != nil {
		return false, err
	}
	if last || s.more || s.urgent || log.Wanted() > p.End || !began.Before(w.due()) || log.Reach() > p.Ceiling || !w.silent(p.End, s.end) {
		if err := w.ship(p, s, last && !s.more); err != nil {
			return false, err
		}
	}
	if w.picture().whole {
		w.moveGate(func(g *wal.Gate) { g.Shown, g.Scanned = max(g.Shown, s.end), began })
	}
	return s.more, nil
}

// A survey is a directory as of a durable position.
type survey struct {
	end     uint64
	more    bool // durable frames follow it
	change  change
	urgent  bool
	shipped func()
}

// takenStates wait for the entry that reaches their position.
type takenStates struct {
	packed  []byte
	at      uint64
	removal []byte // the last before they were taken
}

// survey takes the states, then the end, then the files. So no state is ahead of
// the frames, and no frame of a file that was written before it.
func (w *Writer) survey(p *picture, last bool) (s survey, err error) {
	log, removed := w.host.Log, false
	for steady := false; !steady; {
		removal, err := w.lastRemoval()
		if err != nil {
			return s, err
		}
		removed = !bytes.Equal(removal, p.files[datadir.LastRemoval])
		if err := w.takeStates(p, removal, last || removed && p.whole); err != nil {
			return s, err
		}
		s.end = log.Durable()
		if err := w.files.scan(); err != nil {
			return s, err
		}
		again, err := w.lastRemoval()
		if err != nil {
			return s, err
		}
		steady = bytes.Equal(removal, again) // else the files may no longer ask for it
	}
	// No frame tells of a removal, so the states must come with the files that do.
	if end := w.stepEnd(p.End); end < s.end && (!removed || !p.whole) {
		s.end, s.more = end, true
	}
	reached := w.states != nil && w.states.at <= s.end
	if !reached && !p.whole {
		s.shipped = func() {} // files would let it pass for a directory
		return s, nil
	}
	identity := log.Identity()
	s.change, s.urgent, s.shipped = w.files.change(map[string]file{
		identityFile: {content: identity, gist: identity}, hostFile: plain(datadir.Host{Appended: w.host.Appended()}),
	})
	if s.change.From = p.End; reached {
		s.change.States, s.change.StatesAt = w.states.packed, w.states.at
	}
	return s, nil
}

func (w *Writer) lastRemoval() ([]byte, error) {
	f, err := w.files.read(datadir.LastRemoval)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return f.content, err
}

// takeStates takes the states if they are wanted afresh, or due.
func (w *Writer) takeStates(p *picture, removal []byte, afresh bool) error {
	due := w.files.shipped == nil || w.host.Log.Behind(p.statesAt) >= max(min(statesEvery, w.host.SegmentSize), 4*int64(len(p.states)))
	if w.states != nil {
		due = !bytes.Equal(w.states.removal, removal)
	}
	if !afresh && !due {
		return nil
	}
	states, at, err := w.host.States()
	if err == nil {
		w.states = &takenStates{w.packStates(states), at, removal}
	}
	return err
}

// stepEnd returns the first end of a segment that is a step after position, or else
// the highest position. No transaction spans two segments.
func (w *Writer) stepEnd(position uint64) uint64 {
	log, step := w.host.Log, int64(stepObjects*w.Limits.ObjectBytes)
	if log.Behind(position) > step {
		layout, _ := log.Layout()
		for _, e := range layout.Segments {
			if e.End > position {
				step -= int64(e.End - max(e.Base, position))
			}
			if step <= 0 {
				return e.End
			}
		}
	}
	return math.MaxUint64
}

// silent reports whether the frames between two positions are few, and have nothing
// for a consumer. An idle source writes such.
func (w *Writer) silent(kept, end uint64) bool {
	log := w.host.Log
	if kept == end {
		return true
	}
	if log.Behind(kept) > mostSilent {
		return false
	}
	w.gating.Lock()
	at := w.gate.Shown
	w.gating.Unlock()
	r := log.Reader(at)
	defer r.Close()
	var d record.Decoder
	for at < end {
		span, err := r.Read(4 << 10)
		if err != nil || span.Empty() || span.Gap != nil {
			return false
		}
		for payload, next := span.Peek(); payload != nil && at < end; payload, next = span.Peek() {
			if count, err := d.Open(payload, span.Start, r); err != nil || count > 0 || d.Header.Notice != 0 {
				return false
			}
			at = next
			span.Skip(next)
		}
	}
	return true
}

func (w *Writer) ship(p *picture, s survey, release bool) error {
	pieces, blocks, err := w.upload(p.End, s.end)
	if err != nil {
		return err
	}
	e := &object{blocks: blocks}
	if c := s.change; c.Whole || len(c.Files) > 0 || c.States != nil {
		e.changes = []change{c}
	}
	err = w.append(e, func(h *head) {
		h.add(pieces, s.end)
		if s.change.States != nil {
			h.StatesAt = s.change.StatesAt
		}
		if release {
			h.Released, h.Ceiling = true, w.host.Log.Reach()
		}
	})
	if err != nil {
		return err
	}
	if s.shipped(); s.change.States != nil {
		w.states = nil
	}
	return nil
}
