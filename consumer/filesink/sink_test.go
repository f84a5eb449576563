package filesink

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/consumer/consumertest"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/lines"
	"github.com/walrill/walrill/internal/testing/testenv"
)

func TestContract(t *testing.T) {
	consumertest.Run(t, consumertest.Suite{
		ExactlyOnce: true, Atomic: true, Fences: true, Transactions: 20, Rounds: testenv.Rounds(1, 20),
		Open: func(t *testing.T) consumertest.Target {
			path := filepath.Join(t.TempDir(), "new", "out.jsonl")
			return consumertest.Target{
				New:    func() consumer.Consumer { return New(Config{URL: "file:" + path}) },
				Events: func() ([]event.Event, error) { return consumertest.ParseJSON([]byte(read(t, path))) },
			}
		},
	})
}

// letters gives each event two lines that do not hold its position.
type letters struct{}

func (letters) AppendEvent(dst []byte, e *event.Event) ([]byte, error) {
	return fmt.Appendf(dst, "%s(\n%s)\n", e.After, e.After), nil
}

func (letters) AppendNotice(dst []byte, n event.Notice) ([]byte, error) {
	return append(dst, n.Text...), consumer.IgnoreNotice(n)
}

var history = event.NewHistory("log", "run", 0)

// batch has an event for each letter, at the letter's code.
func batch(s string) (events []event.Event) {
	for _, c := range []byte(s) {
		events = append(events, event.Event{Position: event.Position(c), History: history, Change: event.Change{After: []byte{c}}})
	}
	return events
}

func linesOf(s string) string {
	b, _ := lines.AppendEvents(nil, letters{}, batch(s))
	return string(b)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	b, err := os.ReadFile(path)
	must(t, err)
	return string(b)
}

func wantFile(t *testing.T, path, want string) {
	t.Helper()
	if got := read(t, path); got != want {
		t.Fatalf("%s holds %.200q, want %.200q", filepath.Base(path), got, want)
	}
}

func add(t *testing.T, path, text string) {
	t.Helper()
	f, err := openOrCreate(path, os.O_APPEND)
	must(t, err)
	_, err = f.Write([]byte(text))
	must(t, errors.Join(err, f.Close()))
}

// deliver plays one process, with a flush per group.
func deliver(t *testing.T, path string, open opener, groups ...string) error {
	return deliverWith(t, Config{Path: path}, open, groups...)
}

func deliverWith(t *testing.T, config Config, open opener, groups ...string) error {
	config.Format = letters{}
	s := New(config)
	s.open = open
	defer s.Close()
	cursor, err := s.Resume(t.Context())
	if err != nil && !errors.Is(err, consumer.ErrNoCursor) {
		return err
	}
	_, after, _ := cursor.Split()
	for _, group := range groups {
		if event.Position(group[0]) <= after {
			continue
		}
		if err := s.OnEvents(t.Context(), batch(group)); err != nil {
			return err
		}
		if err := s.Flush(t.Context()); err != nil {
			return err
		}
	}
	return nil
}

func TestOthersTouchTheFile(t *testing.T) {
	for name, c := range map[string]struct {
		touch func(t *testing.T, path string)
		want  string
		lost  bool
	}{
		"appended":  {func(t *testing.T, p string) { add(t, p, "theirs") }, "old\n" + linesOf("ab") + "theirs\n" + linesOf("c"), false},
		"rotated":   {func(t *testing.T, p string) { must(t, os.Rename(p, p+".1")) }, linesOf("c"), false},
		"removed":   {func(t *testing.T, p string) { must(t, os.Remove(p)) }, linesOf("c"), true},
		"emptied":   {func(t *testing.T, p string) { must(t, os.Truncate(p, 0)) }, linesOf("c"), true},
		"shortened": {func(t *testing.T, p string) { must(t, os.Truncate(p, 2)) }, "ol\n" + linesOf("c"), true},
		"replaced":  {func(t *testing.T, p string) { must(t, os.WriteFile(p, []byte(linesOf("wxyz")), 0o600)) }, linesOf("wxyzc"), true},
	} {
		t.Run(name+" while stopped", func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "out")
			add(t, path, "old")
			must(t, deliver(t, path, openOrCreate, "ab"))
			c.touch(t, path)
			s := New(Config{Path: path, Format: letters{}})
			defer s.Close()
			_, err := s.Resume(t.Context())
			goesOn(t, path, c.lost, err)
			wantFile(t, path, c.want)
		})
		t.Run(name+" while running", func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "out")
			add(t, path, "old")
			s := New(Config{Path: path, Format: letters{}})
			defer s.Close()
			must(t, errors.Join(s.OnEvents(t.Context(), batch("ab")), s.Flush(t.Context()), s.OnEvents(t.Context(), batch("c"))))
			c.touch(t, path)
			goesOn(t, path, c.lost, s.Flush(t.Context()))
			wantFile(t, path, c.want)
		})
	}
}

// goesOn wants err to be a stop if lines were lost, and delivers up to c.
func goesOn(t *testing.T, path string, lost bool, err error) {
	t.Helper()
	if !lost {
		must(t, errors.Join(err, deliver(t, path, openOrCreate, "ab", "c")))
		return
	}
	for _, err := range []error{err, deliver(t, path, openOrCreate, "ab", "c")} {
		if !consumer.IsFatal(err) || !strings.Contains(err.Error(), "rotated=true") || strings.Contains(read(t, path), "c(") {
			t.Fatalf("got %v, and the file holds %q", err, read(t, path))
		}
	}
	s := New(Config{URL: "file:" + path + "?rotated=true", Format: letters{}})
	defer s.Close()
	must(t, errors.Join(s.OnEvents(t.Context(), batch("c")), s.Flush(t.Context())))
}

func TestARenamedFileMayGoOnceThatIsSeen(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out")
	must(t, errors.Join(deliver(t, path, openOrCreate, "a"), os.Rename(path, path+".1"), deliver(t, path, openOrCreate), os.Remove(path+".1")))
	must(t, deliver(t, path, openOrCreate, "a", "b"))
	wantFile(t, path, linesOf("b"))
}

func TestAFileOfAnotherKindIsLeftAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out")
	add(t, path, "SQLite format 3\x00")
	if err := deliver(t, path, openOrCreate, "a"); !consumer.IsFatal(err) {
		t.Errorf("got %v", err)
	}
	wantFile(t, path, "SQLite format 3\x00")
	must(t, Config{Path: "mine.csv", Format: letters{}}.Validate())
	if (Config{Path: "mine.csv.bz2", Format: letters{}}).Validate() == nil {
		t.Error("lines may go to a .bz2")
	}
}

func TestLargeFlushStaysOutOfMemory(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out")
	s := New(Config{Path: path, Format: letters{}})
	defer s.Close()
	var want []byte
	for i, e := range batch("abcdef") {
		e.After = bytes.Repeat(e.After, i*wholeLine/4)
		want, _ = letters{}.AppendEvent(want, &e)
		must(t, s.OnEvents(t.Context(), []event.Event{e}))
		if len(s.lines) >= chunkSize {
			t.Fatalf("%d bytes are held", len(s.lines))
		}
	}
	wantFile(t, path, "")
	must(t, s.Flush(t.Context()))
	wantFile(t, path, string(want))
	if size := len(read(t, journalPath(path))); size > linesAt {
		t.Errorf("the journal keeps %d bytes", size)
	}
}

func TestNotices(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out")
	s := New(Config{Path: path, Format: letters{}})
	defer s.Close()
	n := event.Notice{Kind: event.Heartbeat, Text: "beat\n", Position: 9, History: history}
	must(t, errors.Join(s.OnNotice(t.Context(), n), s.Flush(t.Context())))
	wantFile(t, path, "beat\n")
	if got, err := s.Resume(t.Context()); got != n.Cursor() {
		t.Errorf("Resume = %q, %v", got, err)
	}
	if err := s.OnNotice(t.Context(), event.Notice{Kind: event.Gap, Position: 10}); !errors.Is(err, consumer.ErrGap) {
		t.Errorf("a gap gave %v", err)
	}
}

func TestPipe(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	must(t, syscall.Mkfifo(path, 0o600))
	if err := deliver(t, path, openOrCreate, "a"); err == nil || consumer.IsPermanent(err) {
		t.Fatalf("with no reader: %v", err)
	}
	r, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	defer r.Close()
	delivered := make(chan error)
	go func() { delivered <- deliver(t, path, openOrCreate, "a", "b") }()
	got := make([]byte, len(linesOf("a"))+1)
	if _, err := io.ReadFull(r, got); string(got) != linesOf("a")+"b" {
		t.Errorf("read %q, %v", got, err)
	}
	must(t, r.Close())
	if err := <-delivered; !errors.Is(err, syscall.EPIPE) {
		t.Errorf("with lines left in the pipe: %v", err)
	}
}

func TestBadInput(t *testing.T) {
	dir := t.TempDir()
	add(t, dir+"/plain", "")
	add(t, journalPath(dir+"/damaged"), strings.Repeat("x", ownerAt))
	for url, want := range map[string]string{
		"file:":                          "no file is named",
		dir:                              "must start with",
		"file:" + dir:                    "is a directory",
		"file:" + dir + "/plain/x":       "not a directory",
		"file:" + dir + "/x?fromat=json": `did you mean "format"`,
		"file://" + dir + "/damaged":     "journal is damaged",
	} {
		s := New(Config{URL: url})
		if _, err := s.Resume(t.Context()); !consumer.IsPermanent(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", url, err, want)
		}
		if report, err := s.Check(t.Context()); err == nil && report.Err() == nil && !strings.Contains(url, "damaged") {
			t.Errorf("%s passes Check", url)
		}
	}
}

func TestRedirectedOutputIsAStream(t *testing.T) {
	f, err := os.Create(filepath.Join(t.TempDir(), "out"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	_, err = f.WriteString("old\n")
	s := New(Config{Path: fmt.Sprint("/dev/fd/", f.Fd()), Format: letters{}})
	defer s.Close()
	err = errors.Join(err, s.OnEvents(t.Context(), batch("a")), s.Flush(t.Context()))
	if got := read(t, f.Name()); err != nil || got != "old\na(\na)\n" {
		t.Errorf("got %q, %v", got, err)
	}
}
