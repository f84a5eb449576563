package filesink

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/walrill/walrill/consumer"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/codec/packed"
	"github.com/walrill/walrill/internal/testing/lakejudge"
	"github.com/walrill/walrill/internal/testing/testenv"
)

// texts returns the text of each file in dir that has any, oldest first.
func texts(t *testing.T, dir string) (all []string) {
	t.Helper()
	paths, _ := filepath.Glob(dir + "/out*") // "out-" sorts before "out."
	for _, path := range paths {
		data := read(t, path)
		if data == "" && packed.For(path) == nil {
			continue
		}
		var r io.Reader = strings.NewReader(data)
		var err error
		switch filepath.Ext(path) {
		case ".gz":
			r, err = gzip.NewReader(r)
		case ".zst":
			r, err = zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
		}
		must(t, err)
		text, err := io.ReadAll(r)
		must(t, err)
		all = append(all, string(text))
	}
	return all
}

func TestCrashAtEveryStepOfRollingAndCompressing(t *testing.T) {
	groups := []string{"ab", "cd", "e", "f"}
	for name, rollBytes := range map[string]int64{"out.jsonl": 13, "out.jsonl.gz": 50, "out.jsonl.zst": 30} {
		for seed := range uint64(testenv.Rounds(2, 100)) {
			for step, finished := 1, false; !finished; step++ {
				dir := t.TempDir()
				config := Config{Path: filepath.Join(dir, name), RollBytes: rollBytes}
				d := &disk{t: t, rand: rand.New(rand.NewPCG(seed, uint64(step))), left: step, synced: map[string]string{}}
				err := deliverWith(t, config, d.open, groups...)
				finished = err == nil
				for attempt := 1; errors.Is(err, errCrash); attempt++ {
					if d.rand.IntN(3) > 0 {
						d.cutPower()
					}
					d.left = 1 + d.rand.IntN(8*attempt)
					err = deliverWith(t, config, d.open, groups...)
				}
				must(t, err)
				d.cutPower()
				if got := texts(t, dir); strings.Join(got, "") != linesOf("abcdef") || finished && len(got) != 2 {
					t.Fatalf("%s, seed %d, step %d: the files hold %q", name, seed, step, got)
				}
			}
		}
	}
}

func TestAnIdleFileRollsOnTimeAndMayThenBeTaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		config := Config{URL: "file:" + dir + "/out.jsonl?roll_interval=1h", Format: letters{}}
		must(t, deliverWith(t, config, openOrCreate, "a"))
		time.Sleep(40 * time.Minute)

		s := New(config) // the age outlasts a restart
		defer s.Close()
		must(t, errors.Join(s.OnEvents(t.Context(), batch("b")), s.Flush(t.Context()), s.OnEvents(t.Context(), batch("c"))))
		time.Sleep(3 * time.Hour)
		rolled := dir + "/out-20000101T010000.000Z.jsonl"
		wantFile(t, rolled, linesOf("ab"))

		must(t, errors.Join(os.Remove(rolled), s.Flush(t.Context())))
		wantFile(t, dir+"/out.jsonl", linesOf("c"))
	})
}

func TestACompressedFileIsNotSpoiled(t *testing.T) {
	refused := func(path, want string) {
		t.Helper()
		if err := deliver(t, path, openOrCreate, "a", "b"); !consumer.IsFatal(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	// Plain lines with their journal, as an earlier release wrote under any name.
	dir := t.TempDir()
	plain, path := dir+"/out", dir+"/out.gz"
	must(t, errors.Join(deliver(t, plain, openOrCreate, "a"), os.Rename(plain, path), os.Rename(journalPath(plain), journalPath(path))))
	refused(path, "not a gzip file")
	must(t, errors.Join(os.Rename(path, plain), deliver(t, path, openOrCreate, "a", "b")))
	if got := strings.Join(texts(t, dir), ""); got != linesOf("ab") {
		t.Errorf("the files hold %q", got)
	}

	must(t, os.Remove(journalPath(path)))
	refused(path, "may have these events already")
}

func TestNoCompressedFileIsEmpty(t *testing.T) {
	dir := t.TempDir() + "/new"
	config := Config{Path: dir + "/out.gz", RollBytes: 1}
	for rolled, groups := range [][]string{nil, {"a"}, {"a", "b"}} {
		must(t, errors.Join(deliverWith(t, config, openOrCreate, groups...), deliverWith(t, config, openOrCreate)))
		if paths, _ := filepath.Glob(dir + "/out*"); len(paths) != rolled || len(texts(t, dir)) != rolled {
			t.Errorf("after %d rolls there are %q", rolled, paths)
		}
	}
}

func TestDuckDBReadsCompressedFiles(t *testing.T) {
	for _, extension := range []string{".jsonl.gz", ".jsonl.zst"} {
		dir := t.TempDir()
		s := New(Config{Path: dir + "/out" + extension, RollBytes: 300})
		for i := range 10 {
			e := event.Event{Position: event.Position(i + 1), History: history, Change: event.Change{Op: event.Insert, Table: "t"}}
			must(t, errors.Join(s.OnEvents(t.Context(), []event.Event{e}), s.Flush(t.Context())))
		}
		must(t, s.Close())
		got := lakejudge.DuckDB(t, fmt.Sprintf("SELECT sum(position) AS sum FROM read_json('%s/out*%s')", dir, extension))
		if got[0]["sum"] != "55" || len(texts(t, dir)) < 3 {
			t.Errorf("%s: %v, in %d files", extension, got, len(texts(t, dir)))
		}
	}
}
