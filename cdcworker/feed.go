package cdcworker

import (
	"context"
	"fmt"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/engine/record"
	"github.com/walrill/walrill/wal"
)

const (
	// cachedRead is how much is read at a time while a batch is no larger. With
	// the events made of it, it fits the processor's cache.
	cachedRead = 256 << 10
	// batchesPerRead applies otherwise. The last batch of a read is short, and a
	// consumer may pay a round trip for each.
	batchesPerRead = 8
)

// A feed turns a log's frames into batches.
type feed struct {
	log       wal.Readable
	reader    *wal.Reader
	logID     string
	resets    uint64
	maxEvents int
	maxBytes  int
	crew      *Crew // whose share bounds a batch too, or nil
	audience

	position event.Position // after the last batch
	txOpen   bool           // a source's transaction is open there
	veiled   bool           // and goes on with an event that may not be for this audience
	silent   event.Position // no record from here to position has a change or a notice
	segment  uint64         // that the last batch came from

	span    wal.Span
	run     string
	history event.History
	decoder record.Decoder
	events  []event.Event
	want    int  // bytes that would fill a batch, judging by the last
	huge    bool // events points into a buffer that the reader will let go
}

// A batch is valid until the feed's next. With neither events nor a notice it
// covers frames that only moved a source's state.
type batch struct {
	events []event.Event
	notice *event.Notice // comes alone, so that its failure repeats no event
	oldest int64         // when its first frame was appended
	// renamed has the renames of tables that the audience is not told of.
	renamed []event.Event
}

func newFeed(ctx context.Context, log wal.Readable, after event.Position, config *Config) *feed {
	f := &feed{
		log: log, reader: log.Reader(uint64(after)), logID: log.ID(), position: after, silent: after,
		maxEvents: config.BatchEvents, maxBytes: min(config.BatchBytes, event.MaxAppend), want: event.MaxAppend,
		audience: config.audience(),
	}
	f.reader.Gated, f.reader.Context = true, ctx
	if !config.sized {
		f.crew = config.Crew
	}
	return f
}

func (f *feed) moveTo(after event.Position, txOpen bool) {
	f.reader.MoveTo(uint64(after))
	f.position, f.silent, f.txOpen, f.span = after, after, txOpen, wal.Span{}
}

// reached reports whether the feed has got to until, with no transaction open.
// The next frame may start past until if a crash skipped the positions between.
func (f *feed) reached(until event.Position) bool {
	return !f.txOpen && (f.position >= until || !f.span.Empty() && event.Position(f.span.Start) >= until)
}

// next returns the next batch, which goes no further than until needs. It
// reports false if the log has nothing more yet.
func (f *feed) next(until event.Position) (b batch, ok bool, err error) {
	if f.huge {
		f.events, f.decoder, f.huge = nil, record.Decoder{}, false
	}
	if f.span.Empty() {
		if f.span, err = f.reader.Read(f.readSize()); err != nil || f.span.Empty() {
			return b, false, err
		}
		f.huge = f.span.End()-f.span.Start > 4*uint64(max(f.maxBytes, 1<<20))
	}
	if f.history == "" || f.span.Run != f.run {
		f.run, f.history = f.span.Run, event.NewHistory(f.logID, f.span.Run, f.resets)
	}
	if f.span.Gap != nil && !f.reached(until) {
		return f.gap(), true, nil
	}
	f.segment, f.events = f.span.Segment, f.events[:0]
	start := f.span.Start
	for b.notice == nil && !f.span.Empty() && !f.reached(until) {
		if f.takeSingles(&b, until) {
			continue
		}
		payload, end := f.span.Peek()
		count, err := f.decoder.Open(payload, f.span.Start, f.reader)
		if err == nil && len(f.events) > 0 && (len(f.events)+count > f.maxEvents || f.decoder.Header.Notice != 0) {
			break
		}
		if err == nil {
			err = f.take(&b, event.Position(end))
		}
		if err != nil {
			return b, false, err
		}
		if f.span.Skip(end); count > 0 || b.notice != nil {
			f.silent = f.position
		}
	}
	if n := len(f.events); n > 0 {
		f.want = int(f.span.Start-start) / n * min(f.maxEvents, f.maxBytes)
		b.events = f.events[:n:n]
		if last := &b.events[n-1]; f.veiled && !last.TxEnd {
			last.TxEnd = !f.getsMoreOfTx()
		}
	}
	return b, true, nil
}

func (f *feed) readSize() int {
	most := f.maxBytes
	if f.crew != nil {
		most = min(most, f.crew.share())
	}
	if f.want <= cachedRead {
		return min(most, cachedRead)
	}
	return min(most, batchesPerRead*f.want)
}

// take adds the decoder's open record to b.
func (f *feed) take(b *batch, end event.Position) (err error) {
	h := &f.decoder.Header
	if !f.hears(h.Source) {
		f.position, f.txOpen, f.veiled = end, h.Continues, false
		return nil
	}
	from := len(f.events)
	if f.events, err = f.decoder.Events(f.events, end, f.history); err != nil {
		return err
	}
	if !f.decoder.Uniform {
		f.sift(b, from)
	}
	if event.Position(f.span.Start) < f.position { // a cursor in the middle of an append
		seen := 0
		for seen < len(f.events) && f.events[seen].Position <= f.position {
			seen++
		}
		f.events = f.events[seen:]
	}
	if b.oldest == 0 {
		b.oldest = h.Time
	}
	if h.Notice != 0 {
		b.notice = &event.Notice{
			Kind: h.Notice, Text: h.Text, Position: end, Source: h.Source, Time: time.Unix(0, h.Time).UTC(), History: f.history,
		}
	}
	f.position, f.txOpen, f.veiled = end, h.Continues, h.Veiled
	return nil
}

// takeSingles adds the records of one plain change that come next to b, as take
// would, and reports whether there were any.
func (f *feed) takeSingles(b *batch, until event.Position) bool {
	if event.Position(f.span.Start) < f.position || f.sources != nil {
		return false
	}
	events, span, from := f.events[:min(cap(f.events), f.maxEvents)], f.span, len(f.events)
	n := from
	for ; n < len(events) && event.Position(span.Start) < until; n++ {
		payload, end := span.Peek()
		e := &events[n]
		if !f.decoder.Single(e, payload) {
			break
		}
		e.Position, e.History = event.Position(end), f.history
		span.Skip(end)
	}
	if n == from {
		return false
	}
	if b.oldest == 0 {
		b.oldest = events[from].Time.UnixNano()
	}
	f.events, f.span = events[:n], span
	f.position, f.txOpen, f.veiled = event.Position(span.Start), false, false
	f.silent = f.position
	return true
}

func (f *feed) gap() batch {
	gap := f.span.Gap
	f.position, f.txOpen, f.span = event.Position(gap.To), false, wal.Span{}
	f.silent = f.position
	return batch{notice: &event.Notice{
		Kind: event.Gap, Position: f.position, Time: time.Now().UTC(), History: f.history,
		Text: fmt.Sprintf("a repair gave up the changes after position %d up to %d (%s: %s)", gap.From, gap.To, gap.File, gap.Reason),
	}}
}
