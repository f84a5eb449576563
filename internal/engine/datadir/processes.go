package datadir

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/format"
)

const (
	processMagic format.Magic = "WALRPRO\n"
	restartMagic format.Magic = "WALRRST\n"

	processes     = "processes"
	seatSuffix    = ".lock"
	reportSuffix  = ".status"
	restartSuffix = ".restart"
)

// A Process is what a running walrill command says of itself. A program that
// embeds the engine is none.
type Process struct {
	Seat string `json:"-"`
	Role string `json:"role"`
	PID  int    `json:"pid"`

	Config     string    `json:"config,omitempty"` // the file's path
	Reloads    uint64    `json:"reloads,omitempty"`
	Refusals   uint64    `json:"refusals,omitempty"`
	ReloadTime time.Time `json:"reload_time,omitzero"`
	Refusal    string    `json:"refusal,omitempty"` // of the last reload

	// Consumers has all that it was told to run, by name.
	Consumers map[string]Start `json:"consumers,omitempty"`
}

// A Start is a process's latest start of a consumer.
type Start struct {
	Time  time.Time `json:"time"`
	Ended bool      `json:"ended,omitempty"`
	Error string    `json:"error,omitempty"` // that ended it
}

// A Seat is one process's place in the directory. Its files count only while it is
// locked, and so end with the process.
type Seat struct {
	dir  Dir
	name string
	lock vfs.Lock
}

// TakeSeat takes the first seat that is free.
func (d Dir) TakeSeat() (*Seat, error) {
	if err := vfs.MkdirAll(d.fs, d.Path(processes)); err != nil {
		return nil, err
	}
	for n := 0; ; n++ {
		name := strconv.Itoa(n)
		lock, err := d.fs.Lock(d.Path(processes, name+seatSuffix))
		if errors.Is(err, vfs.ErrLocked) {
			continue
		} else if err != nil {
			return nil, err
		}
		s := &Seat{d, name, lock}
		s.clear()
		return s, nil
	}
}

// clear may fail: a report is overwritten, and a restart too many harms nothing.
func (s *Seat) clear() {
	_ = s.dir.fs.Remove(s.dir.Path(processes, s.name+reportSuffix))
	_, _ = s.TakeRestarts()
}

// Leave frees the seat.
func (s *Seat) Leave() {
	s.clear()
	s.lock.Unlock()
}

// Publish saves p for other processes.
func (s *Seat) Publish(p Process) error {
	return publish(s.dir, s.dir.Path(processes, s.name+reportSuffix), processMagic, p)
}

// TakeRestarts returns the consumers that the process is asked to restart, and
// removes those requests.
func (s *Seat) TakeRestarts() (consumers []string, err error) {
	files, err := s.dir.list(processes)
	for _, file := range files {
		if name, ok := strings.CutPrefix(file, s.name+"@"); ok && strings.HasSuffix(name, restartSuffix) {
			if err := s.dir.fs.Remove(s.dir.Path(processes, file)); err != nil {
				return consumers, err
			}
			consumers = append(consumers, strings.TrimSuffix(name, restartSuffix))
		}
	}
	return consumers, err
}

// AskRestart asks a process to start one of its consumers anew.
func (d Dir) AskRestart(p Process, consumer string) error {
	return d.setOrder(processes, p.Seat+"@"+consumer+restartSuffix, restartMagic, true)
}

// Processes returns those that are alive and can be read.
func (d Dir) Processes() (all []Process) {
	seats, _ := d.Names(processes, reportSuffix, seatSuffix) // a listing may miss a report that is being replaced
	seats = slices.DeleteFunc(seats, func(seat string) bool { return !d.fs.Locked(d.Path(processes, seat+seatSuffix)) })
	for _, seat := range seats {
		if p, err := format.Load[Process](d.fs, d.Path(processes, seat+reportSuffix), processMagic); err == nil {
			p.Seat = seat
			all = append(all, p)
		}
	}
	return all
}
