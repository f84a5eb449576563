package archive

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/datadir"
	"github.com/walrill/walrill/metastore"
)

// The archive has these as plain JSON, without what is only for show or may quote
// a destination. Every other file is kept byte for byte.
const (
	identityFile = "WALRILL"
	hostFile     = "HOST"
	sourcesFile  = datadir.Sources + "/status"
	cursorSuffix = ".status"
)

// unshipped ends the names of the files that are made anew, or ask and answer.
var unshipped = []string{vfs.TempSuffix, ".db", ".wait", ".reached", ".tables", "/lock"}

// A source is what is needed of its status before it has run.
type source struct {
	Name      string `json:"name"`
	Slot      string `json:"slot,omitempty"`
	NoRefills bool   `json:"no_refills,omitempty"`
}

// sameTick is how long after its last change a file may change again unnoticed.
const sameTick = 2 * time.Second

// A file is one of a directory's small ones, as it is shipped.
type file struct {
	content []byte
	// gist is the content without a cursor's progress, which is worth no upload of its own.
	gist []byte

	info    vfs.Info
	settled bool // info will show the next change
}

func plain[T any](v T) file {
	content, _ := json.Marshal(v) // plain data, which cannot fail
	return file{content: content, gist: content}
}

// A scanner reads a directory's small files.
type scanner struct {
	dir     datadir.Dir
	last    map[string]file
	shipped map[string]file // nil at first
}

// newScanner starts from what the archive has, so that a cursor which cannot be read
// stays there.
func newScanner(dir datadir.Dir, archived map[string][]byte) scanner {
	s := scanner{dir: dir, last: map[string]file{}}
	for name, content := range archived {
		s.last[name] = file{content: content, gist: content}
	}
	return s
}

// scan reads what has changed. A consumer posts its orders before it clears them,
// and is marked unfilled before an order is dropped, so in this order none is missed.
func (s *scanner) scan() error {
	found := map[string]file{}
	folders := []string{datadir.Consumers, datadir.Sources, datadir.Consumers}
	boxes, err := s.list(datadir.DeadLetters)
	if err != nil {
		return err
	}
	for i, folder := range append(folders, boxes...) {
		names, err := s.list(folder)
		if err != nil {
			return err
		}
		for name := range s.last { // a listing may miss a file that is being replaced
			if path.Dir(name) == folder {
				names = append(names, name)
			}
		}
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			if !isShipped(name) || isCursor(name) != (i == 0) {
				continue
			}
			if f, err := s.read(name); err == nil {
				found[name] = f
			} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.EISDIR) {
				return err
			}
		}
	}
	s.last = found
	return nil
}

func (s *scanner) list(folder string) ([]string, error) {
	names, err := s.dir.FS().List(s.dir.Path(folder))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	}
	for i, name := range names {
		names[i] = path.Join(folder, name)
	}
	return names, err
}

func isShipped(name string) bool {
	top, _, _ := strings.Cut(name, "/")
	return fs.ValidPath(name) && name != top && (top == datadir.Consumers || top == datadir.Sources || top == datadir.DeadLetters) &&
		!strings.HasPrefix(path.Base(name), ".") && !slices.ContainsFunc(unshipped, func(end string) bool { return strings.HasSuffix(name, end) })
}

func isCursor(name string) bool {
	return path.Dir(name) == datadir.Consumers && path.Ext(name) == cursorSuffix && datadir.CheckName(consumerOf(name)) == nil
}

func consumerOf(name string) string { return strings.TrimSuffix(path.Base(name), cursorSuffix) }

func (s *scanner) read(name string) (f file, err error) {
	now := time.Now()
	info, err := s.dir.FS().Stat(s.dir.Path(name))
	last, known := s.last[name]
	if err != nil || last.settled && last.info == info {
		return last, err
	}
	switch {
	case isCursor(name):
		f, err = s.readCursor(consumerOf(name))
	case name == sourcesFile:
		var all []source
		all, err = datadir.PublishedSources[source](s.dir)
		f = plain(all)
	default:
		f.content, err = readWhole(s.dir.FS(), s.dir.Path(name))
		f.gist = f.content
	}
	if err != nil && (isCursor(name) || name == sourcesFile) && !errors.Is(err, fs.ErrNotExist) {
		// It is half written on a full disk, or damaged, which its reader reports.
		if last.settled = false; known {
			return last, nil
		}
		return f, fs.ErrNotExist
	}
	f.info, f.settled = info, now.Sub(info.Modified) > sameTick
	return f, err
}

func (s *scanner) readCursor(name string) (file, error) {
	c, err := metastore.Store(s.dir).Consumer(name)
	if errors.Is(err, metastore.ErrUnknownConsumer) {
		return file{}, fs.ErrNotExist
	}
	c = c.Essence()
	f := plain(c)
	if c.Position, c.Through, c.Stored = 0, 0, ""; c.Wrappers != nil {
		c.Wrappers.LanesReached = 0
	}
	f.gist = plain(c).gist
	return f, err
}

// readWhole has no bound, as a dead letter is as large as its event.
func readWhole(fsys vfs.FS, path string) ([]byte, error) {
	f, err := fsys.Open(path)
	if err != nil {
		return nil, err
	}
	defer vfs.Release(f)
	return io.ReadAll(io.NewSectionReader(f, 0, math.MaxInt64))
}

// change returns what the last scan and some more files have that is not shipped, and
// whether any of that is more than a cursor's progress. Once it is, done must be called.
func (s *scanner) change(more map[string]file) (c change, urgent bool, done func()) {
	now := maps.Clone(s.last)
	maps.Copy(now, more)
	c = change{Whole: s.shipped == nil, Files: map[string][]byte{}}
	for name, f := range now {
		if was, had := s.shipped[name]; !had || !bytes.Equal(was.content, f.content) {
			c.Files[name], urgent = f.content, urgent || !had || !bytes.Equal(was.gist, f.gist)
		}
	}
	for name := range s.shipped {
		if _, has := now[name]; !has {
			c.Files[name], urgent = nil, true
		}
	}
	return c, urgent || c.Whole, func() { s.shipped = now }
}

// consumers returns those that the state has a cursor of.
func (s *state) consumers() (all []metastore.Consumer, err error) {
	for name, content := range s.files {
		if !isCursor(name) {
			continue
		}
		var c metastore.Consumer
		if json.Unmarshal(content, &c) != nil || c.Name != consumerOf(name) {
			return nil, damaged(name, "it is no cursor")
		}
		all = append(all, c)
	}
	return all, nil
}

// hold returns the position after which somebody needs the frames.
func (s *state) hold() (uint64, error) {
	all, err := s.consumers()
	hold := s.statesAt
	for _, c := range all {
		if !c.Fills {
			hold = min(hold, uint64(c.Hold()))
		}
	}
	return hold, err
}

// write makes the state's files in a directory whose log ends at end.
func (s *state) write(dir datadir.Dir, end uint64) error {
	consumers, err := s.consumers()
	if err != nil {
		return err
	}
	if err := dir.Init(); err != nil {
		return err
	}
	for _, c := range consumers {
		if err := metastore.Store(dir).Restore(c, event.Position(end)); err != nil {
			return err
		}
	}
	for name, content := range s.files {
		switch {
		case name == identityFile, isCursor(name):
		case name == hostFile:
			err = publishJSON(name, content, dir.PublishHost)
		case name == sourcesFile:
			err = publishJSON(name, content, func(all []source) error { return datadir.PublishSources(dir, all) })
		case isShipped(name):
			if err = vfs.MkdirAll(dir.FS(), filepath.Dir(dir.Path(name))); err == nil {
				err = vfs.WriteFile(dir.FS(), dir.Path(name), content)
			}
		default:
			err = damaged(fmt.Sprintf("%.100q", name), "no data directory has such a file")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func publishJSON[T any](name string, content []byte, publish func(T) error) error {
	var v T
	if json.Unmarshal(content, &v) != nil {
		return damaged(name, "it holds malformed JSON")
	}
	return publish(v)
}

// A stateValue is one key of one source's state. A key may be any bytes.
type stateValue struct {
	Source string `json:"source"`
	Key    []byte `json:"key"`
	Value  []byte `json:"value"`
}

func (c codec) packStates(states metastore.States) []byte {
	values := []stateValue{}
	for source, state := range states {
		for key, value := range state {
			values = append(values, stateValue{source, []byte(key), value})
		}
	}
	return pack(c, values)
}

func (c codec) unpackStates(block []byte) (metastore.States, error) {
	states := metastore.States{}
	if block == nil {
		return states, nil
	}
	values, err := unpack[[]stateValue](c, "with the sources' states", block)
	for _, v := range values {
		if states[v.Source] == nil {
			states[v.Source] = map[string][]byte{}
		}
		states[v.Source][string(v.Key)] = append([]byte{}, v.Value...)
	}
	return states, err
}
