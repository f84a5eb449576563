package filesink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/contract"
	"github.com/walrill/walrill/internal/base/outlet"
	"github.com/walrill/walrill/internal/codec/lines"
	"github.com/walrill/walrill/internal/codec/packed"
	"github.com/walrill/walrill/sources"
)

// Each piece of a compressed file stands alone, so small ones hardly shrink.
const (
	pieceSize = 512 << 10
	gatherFor = time.Second
)

// A Sink is a consumer that appends lines to a file. They appear at a flush.
type Sink struct {
	path    string
	invalid error
	format  consumer.Format
	rotated bool
	open    opener
	packer  *packed.Packer // nil for lines as they are

	rollBytes    int64
	rollInterval time.Duration

	mu          sync.Mutex // keeps the timer out of the consumer's calls
	timer       *time.Timer
	rollFailure error // the timer's, for the next call to report

	// Once opened it has a journal, or for a device or a pipe a stream.
	journal *journal
	stream  *os.File
	// unread says that the stream is a pipe, written since the last flush.
	unread bool

	// What was delivered since the last flush: first staged, then lines.
	staged pending
	lines  []byte
	cursor event.Cursor
	began  time.Time
}

// New returns a Sink. It does no I/O.
func New(config Config) *Sink {
	path, err := config.path()
	if config.Format == nil {
		config.Format = consumer.JSON{}
	}
	return &Sink{
		path: path, invalid: consumer.Fatal(err), format: config.Format, rotated: config.Rotated, open: openOrCreate,
		packer: packed.For(path), rollBytes: config.RollBytes, rollInterval: config.RollInterval,
	}
}

// Resume takes the file over, completes an interrupted append and returns the
// cursor of the last line, though that may have been rotated away. A device or
// a pipe has none.
func (s *Sink) Resume(ctx context.Context) (event.Cursor, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unflushed() {
		lines.Reset(s.format)
	}
	if err := errors.Join(s.close(), s.start(ctx)); err != nil {
		return "", s.fail(err)
	}
	if s.stream != nil {
		return "", consumer.ErrNoCursor
	}
	if err := s.thenRoll(ctx, func() error { return s.inspect(contract.LogID(ctx)) }); err != nil {
		return "", s.fail(err)
	}
	return s.journal.last.Cursor, nil
}

// inspect holds the journal against the file as it is now.
func (s *Sink) inspect(log string) error {
	j := s.journal
	if s.isAbandoned(log) {
		j.mark = mark{}
		return j.save("", nil)
	}
	if err := s.checkPath(); err != nil || j.mark == j.last.Mark {
		return err
	}
	return j.save(j.last.Cursor, nil) // the renamed file may go now
}

// isAbandoned reports whether the journal is all that is left of another log's
// lines: whoever removes a file to start afresh does not know of it.
func (s *Sink) isAbandoned(log string) bool {
	history, _, err := s.journal.last.Cursor.Split()
	if err != nil || log == "" || history.Log() == log {
		return false
	}
	info, err := os.Stat(s.path)
	return errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0
}

// start opens the sink, unless it is open.
func (s *Sink) start(ctx context.Context) (err error) {
	if s.invalid != nil || s.journal != nil || s.stream != nil {
		return cmp.Or(s.invalid, s.rollFailure)
	}
	if info, err := os.Stat(s.path); err == nil && !info.Mode().IsRegular() || isDescriptor(s.path) {
		// Without O_NONBLOCK, a pipe with no reader would outlast ctx.
		s.stream, err = os.OpenFile(s.path, os.O_WRONLY|os.O_APPEND|syscall.O_NONBLOCK, 0)
		return err
	}
	if err := s.touch(); err != nil {
		return err
	}
	if s.journal, err = s.openJournal(); err != nil {
		return err
	}
	return s.journal.locked(ctx, func() error {
		if err := s.journal.claim(); err != nil {
			return err
		}
		return s.fix()
	})
}

// touch has a path that cannot be written fail before it gets a journal. A compressed
// file is made only with its first lines, since zcat takes an empty one for damaged.
func (s *Sink) touch() error {
	if _, err := os.Lstat(s.path); s.packer != nil && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	f, err := s.open(s.path, os.O_APPEND)
	if err != nil {
		return err
	}
	return f.Close()
}

// isDescriptor reports whether path names one of the process's open files. A
// shell may have put a regular file there, but no journal can lie beside it.
func isDescriptor(path string) bool {
	dir := filepath.Dir(path)
	return path == "/dev/stdout" || path == "/dev/stderr" || dir == "/dev/fd" || dir == "/proc/self/fd"
}

func journalPath(path string) string {
	dir, name := filepath.Split(path)
	return dir + "." + name + ".walrill"
}

// OnEvents adds the lines of events to the next flush.
func (s *Sink) OnEvents(ctx context.Context, events []event.Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.start(ctx); err != nil {
		return s.fail(err)
	}
	if !s.unflushed() {
		s.began = time.Now()
	}
	for i := range events {
		var err error
		if s.lines, err = lines.AppendEvents(s.lines, s.format, events[i:i+1]); err != nil {
			return s.fail(err)
		}
		if err := s.stage(ctx, s.chunkSize()); err != nil {
			return s.fail(err)
		}
	}
	if len(events) > 0 {
		s.cursor = events[len(events)-1].Cursor()
	}
	switch j := s.journal; {
	case j != nil && s.rollBytes > 0 && j.mark.End+s.staged.Size >= s.rollBytes:
		contract.FlushAt(ctx, s.began)
	case s.packer != nil:
		contract.FlushAt(ctx, s.began.Add(gatherFor))
	}
	return nil
}

// chunkSize is how much of the lines is held in memory.
func (s *Sink) chunkSize() int {
	if s.packer != nil {
		return pieceSize
	}
	return chunkSize
}

// OnNotice adds the lines of n, if the format has any.
func (s *Sink) OnNotice(ctx context.Context, n event.Notice) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.start(ctx)
	if err != nil {
		return s.fail(err)
	}
	before := len(s.lines)
	if s.lines, err = lines.AppendNotice(s.lines, s.format, n); err != nil || len(s.lines) == before {
		return s.fail(err)
	}
	s.cursor = n.Cursor()
	return s.fail(s.stage(ctx, s.chunkSize()))
}

// FollowsSchema reports whether the format does.
func (s *Sink) FollowsSchema() bool { return lines.FollowsSchema(s.format) }

func (s *Sink) unflushed() bool { return len(s.lines) > 0 || s.staged.Size > 0 }

// stage moves the lines out of memory, if they are at least atLeast bytes.
func (s *Sink) stage(ctx context.Context, atLeast int) error {
	if len(s.lines) < atLeast {
		return nil
	}
	text, err := s.packer.Pack(s.lines)
	if s.lines = s.lines[:0]; cap(s.lines) > 4*wholeLine {
		s.lines = nil
	}
	if err != nil {
		return err
	}
	if stream := s.stream; stream != nil {
		defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
		s.unread = outlet.IsPipe(stream)
		_, err := outlet.Escaping(stream).Write(text)
		return err
	}
	return s.journal.owned(ctx, func() error {
		_, err := s.journal.file.WriteAt(text, linesAt+s.staged.Size)
		s.staged.Size += int64(len(text))
		s.staged.Sum = checksum(s.staged.Sum, text)
		return err
	})
}

// Flush appends all that was delivered, and syncs it. With a pipe it waits until
// all has been read.
func (s *Sink) Flush(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.rollFailure != nil {
		return s.fail(s.rollFailure)
	}
	err := s.stage(ctx, 1)
	if err == nil && s.unread {
		s.unread, err = false, outlet.Drain(ctx, s.stream)
	}
	if err != nil || s.staged.Size == 0 {
		return s.fail(err)
	}
	staged := s.staged
	s.staged = pending{}
	return s.fail(s.thenRoll(ctx, func() error { return s.commit(s.cursor, staged) }))
}

// thenRoll runs step as the journal's owner, and rolls the file if that is due.
func (s *Sink) thenRoll(ctx context.Context, step func() error) error {
	return s.journal.owned(ctx, func() error {
		if err := step(); err != nil {
			return err
		}
		return s.rollIfDue()
	})
}

// fail drops what is unflushed, so that the next call starts from the journal.
func (s *Sink) fail(err error) error {
	if err == nil {
		return nil
	}
	lines.Reset(s.format)
	if s.invalid != nil {
		return s.invalid
	}
	err = fmt.Errorf("file %s: %w", s.path, errors.Join(err, s.close()))
	for _, hopeless := range []error{fs.ErrPermission, syscall.EISDIR, syscall.ENOTDIR, syscall.EROFS, syscall.ENAMETOOLONG, syscall.EINVAL, fs.ErrNotExist} {
		if errors.Is(err, hopeless) {
			return consumer.Fatal(err)
		}
	}
	return err
}

// Close drops what is unflushed and releases the files.
func (s *Sink) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.close()
}

func (s *Sink) close() (err error) {
	if s.rollFailure = nil; s.timer != nil {
		s.timer.Stop()
	}
	if s.journal != nil {
		err = s.journal.file.Close()
	}
	if s.stream != nil {
		err = s.stream.Close()
	}
	s.journal, s.stream, s.unread, s.staged, s.lines = nil, nil, false, pending{}, s.lines[:0]
	return err
}

// Check reports whether the file and its journal can be written.
func (s *Sink) Check(context.Context) (sources.Report, error) {
	if s.invalid != nil {
		return sources.Report{}, s.invalid
	}
	finding := sources.Finding{Text: s.path + " can be written"}
	if err := writable(s.path); err != nil {
		finding = sources.Finding{Severity: sources.Problem, Text: err.Error(), Remedy: "name a file in a directory that this user may write"}
	}
	return sources.Report{Findings: []sources.Finding{finding}}, nil
}

func writable(path string) error {
	const mayWrite = 2 // W_OK
	for name := path; ; name = filepath.Dir(name) {
		info, err := os.Stat(name)
		switch {
		case errors.Is(err, fs.ErrNotExist) && name != filepath.Dir(name):
			continue
		case err != nil:
			return err
		case name == path && info.IsDir():
			return fmt.Errorf("%s is a directory", path)
		}
		if err := syscall.Access(name, mayWrite); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if !info.Mode().IsRegular() || isDescriptor(name) {
			return nil // a device, or the directory that takes the journal
		}
	}
}
