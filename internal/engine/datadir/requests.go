package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/format"
)

const (
	stopMagic    format.Magic = "WALRSTP\n"
	requestMagic format.Magic = "WALRREQ\n"
	removalMagic format.Magic = "WALRRMV\n"
	droppedMagic format.Magic = "WALRDRP\n"
	formerMagic  format.Magic = "WALRFMR\n"
	reloadMagic  format.Magic = "WALRRLD\n"

	stopSuffix    = ".stop"
	removalSuffix = ".removed"
	formerSuffix  = ".former"
	reloadSuffix  = ".reload"
)

// SetOnlineStopped records an operator's stop, or takes it back.
func (d Dir) SetOnlineStopped(consumer string, stopped bool) error {
	return d.setOrder(Consumers, consumer+stopSuffix, stopMagic, stopped)
}

// setOrder makes or removes a file that says all by being there, under no lock.
func (d Dir) setOrder(dir, file string, magic format.Magic, set bool) error {
	if !set {
		return d.Remove(dir, file)
	}
	err := format.Save(d.fs, d.Path(dir, file), magic, time.Now().UTC())
	if errors.Is(err, fs.ErrNotExist) && d.has(dir, file) {
		return nil // another operator's rename took the temporary file along
	}
	return err
}

func (d Dir) has(dir, file string) bool {
	_, err := d.fs.Stat(d.Path(dir, file))
	return err == nil
}

// OnlineStopped reports whether an operator has stopped online delivery.
func (d Dir) OnlineStopped(consumer string) bool { return d.has(Consumers, consumer+stopSuffix) }

// PostRequest leaves a snapshot request for a source, under a new ID.
func PostRequest[T any](d Dir, source string, request T) error {
	id := fmt.Sprintf("%016x%08x", time.Now().UnixNano(), rand.Uint32())
	return format.Save(d.fs, d.Path(Sources, source+"@"+id), requestMagic, request)
}

// LoadRequest reads one of a source's requests.
func LoadRequest[T any](d Dir, source, id string) (T, error) {
	return format.Load[T](d.fs, d.Path(Sources, source+"@"+id), requestMagic)
}

// Requests returns the IDs of a source's requests, oldest first.
func (d Dir) Requests(source string) ([]string, error) {
	files, err := d.list(Sources)
	var ids []string
	for _, file := range files {
		if id, ok := strings.CutPrefix(file, source+"@"); ok && !strings.HasSuffix(id, vfs.TempSuffix) {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// RemoveRequest forgets a request, durably.
func (d Dir) RemoveRequest(source, id string) error { return d.Remove(Sources, source+"@"+id) }

// PostRemoval asks the host to drop a source's state. The caller holds the
// source's lock.
func (d Dir) PostRemoval(source string) error {
	return d.setFlag(source+removalSuffix, removalMagic, true)
}

// Removals returns the sources whose states the host has yet to drop.
func (d Dir) Removals() ([]string, error) { return d.Names(Sources, removalSuffix) }

// LastRemoval is the path of a file that changes whenever a source's state has been
// dropped, which no frame tells an archive.
const LastRemoval = Sources + "/dropped"

// NoteRemoval changes that file.
func (d Dir) NoteRemoval() error {
	return format.Save(d.fs, d.Path(LastRemoval), droppedMagic, rand.Uint64())
}

// EndRemoval makes sure, durably, that no removal of the source is asked for.
func (d Dir) EndRemoval(source string) error { return d.Remove(Sources, source+removalSuffix) }

// SetReloadAllowed records an operator's consent to a reload, or takes it back.
// The caller holds the source's lock.
func (d Dir) SetReloadAllowed(source string, allowed bool) error {
	return d.setFlag(source+reloadSuffix, reloadMagic, allowed)
}

// ReloadAllowed reports whether an operator has consented to a reload.
func (d Dir) ReloadAllowed(source string) bool { return d.hasFlag(source + reloadSuffix) }

// SetFormer records that a source of this name was removed, and that no other
// has taken its place yet. The caller holds the source's lock.
func (d Dir) SetFormer(source string, former bool) error {
	return d.setFlag(source+formerSuffix, formerMagic, former)
}

// Former reports what SetFormer recorded.
func (d Dir) Former(source string) bool { return d.hasFlag(source + formerSuffix) }

// setFlag makes or removes a source's file that says all by being there.
func (d Dir) setFlag(file string, magic format.Magic, set bool) error {
	if !set {
		return d.Remove(Sources, file)
	}
	return format.Save(d.fs, d.Path(Sources, file), magic, time.Now().UTC())
}

func (d Dir) hasFlag(file string) bool { return d.has(Sources, file) }
