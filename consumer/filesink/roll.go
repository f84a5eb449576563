package filesink

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/codec/packed"
)

// rollPatience is how long the timer waits for the journal.
const rollPatience = 5 * time.Second

// rollIfDue gives a file that is large or old enough its final name, or else sets
// the timer for when it will be. It needs the journal, with nothing pending.
func (s *Sink) rollIfDue() error {
	j := s.journal
	if j.mark == (mark{}) {
		return nil
	}
	full := s.rollBytes > 0 && j.mark.End >= s.rollBytes
	left := s.rollInterval - time.Since(j.since)
	if full || s.rollInterval > 0 && left <= 0 {
		return s.roll()
	}
	if s.rollInterval > 0 {
		s.rollIn(left)
	}
	return nil
}

// roll first has the journal forget the file, since whoever waits for it may take it
// away at once. A crash before the rename leaves it in use for one more flush.
func (s *Sink) roll() error {
	if err := s.checkPath(); err != nil {
		return err
	}
	j := s.journal
	ours := j.mark != mark{} // or somebody else has rotated it
	if j.mark = (mark{}); !ours {
		return j.save(j.last.Cursor, nil)
	}
	path, err := filepath.EvalSymlinks(s.path)
	if err != nil {
		return err
	}
	if err := j.save(j.last.Cursor, nil); err != nil {
		return err
	}
	for at := time.Now(); ; at = at.Add(time.Millisecond) {
		name := rolledName(path, at)
		if _, err := os.Lstat(name); err == nil {
			continue
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := os.Rename(path, name); err != nil {
			return err
		}
		return vfs.OS{}.SyncDir(filepath.Dir(path))
	}
}

// rolledName puts a time before path's extensions, as in shop-20260301T120000.000Z.jsonl.gz.
func rolledName(path string, at time.Time) string {
	stem := strings.TrimSuffix(path, filepath.Ext(path))
	if packed.For(path) != nil {
		stem = strings.TrimSuffix(stem, filepath.Ext(stem))
	}
	return stem + at.UTC().Format("-20060102T150405.000Z") + path[len(stem):]
}

// rollIn sees to it that a file rolls on time though no more lines come.
func (s *Sink) rollIn(d time.Duration) {
	if s.timer != nil {
		s.timer.Reset(d)
		return
	}
	s.timer = time.AfterFunc(d, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		ctx, cancel := context.WithTimeout(context.Background(), rollPatience)
		defer cancel()
		if s.journal != nil && s.rollFailure == nil {
			s.rollFailure = s.journal.owned(ctx, s.rollIfDue)
		}
	})
}
