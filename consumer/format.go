package consumer

import (
	"context"
	"fmt"
	"io"

	"github.com/walrill/walrill/event"
)

// A Format turns events into lines of text. One that keeps state from event
// to event serves one consumer only, and is a [Resetter].
type Format interface {
	// AppendEvent appends zero or more lines, each ended by its only newline.
	// An error means that e can never be written, and ends delivery.
	AppendEvent(dst []byte, e *event.Event) ([]byte, error)
}

// A NoticeFormat is a Format that wants notices.
type NoticeFormat interface {
	Format
	// AppendNotice is like AppendEvent. For a notice that it has no use for
	// it returns dst and [Unheard].
	AppendNotice(dst []byte, n event.Notice) ([]byte, error)
}

// A Resetter is a Format with state, such as the transaction that is open.
type Resetter interface {
	// Reset is called when delivery may go back to an earlier event.
	Reset()
}

// AppendEvents appends the lines of events. An error is permanent and names
// the event, and comes with dst as it was.
func AppendEvents(dst []byte, f Format, events []event.Event) ([]byte, error) {
	lines := dst
	for i := range events {
		var err error
		if lines, err = f.AppendEvent(lines, &events[i]); err != nil {
			return dst, Permanent(fmt.Errorf("format the event at %d of table %q: %w", events[i].Position, events[i].Table, err))
		}
	}
	return lines, nil
}

// AppendNotice appends n's lines if f is a NoticeFormat, and else treats n as
// [Unheard].
func AppendNotice(dst []byte, f Format, n event.Notice) ([]byte, error) {
	nf, ok := f.(NoticeFormat)
	if !ok {
		return dst, Unheard(n)
	}
	lines, err := nf.AppendNotice(dst, n)
	if err != nil {
		return dst, Permanent(err)
	}
	return lines, nil
}

// ResetFormat resets f if it is a Resetter.
func ResetFormat(f Format) {
	if r, ok := f.(Resetter); ok {
		r.Reset()
	}
}

// A Writer is a consumer that writes lines to an io.Writer, at least once.
// Every Write holds whole lines, and nothing is kept back between batches.
type Writer struct {
	to     io.Writer
	format Format
	lines  []byte
}

// NewWriter returns a Writer of format f, which is [JSON] if nil. A failed
// write is a permanent error: a stream cannot take back half a line.
func NewWriter(w io.Writer, f Format) *Writer {
	if f == nil {
		f = JSON{}
	}
	return &Writer{to: w, format: f}
}

// OnEvents writes the lines of events.
func (w *Writer) OnEvents(_ context.Context, events []event.Event) error {
	return w.write(AppendEvents(w.lines[:0], w.format, events))
}

// OnNotice writes the lines of n, if the format has any.
func (w *Writer) OnNotice(_ context.Context, n event.Notice) error {
	return w.write(AppendNotice(w.lines[:0], w.format, n))
}

func (w *Writer) write(lines []byte, err error) error {
	if err == nil && len(lines) > 0 {
		if _, err = w.to.Write(lines); err != nil {
			err = Fatal(fmt.Errorf("write events: %w", err))
		}
	}
	if err != nil {
		ResetFormat(w.format)
	}
	// One huge batch should not set the memory held for good.
	if cap(lines) <= 16<<20 {
		w.lines = lines
	}
	return err
}
