package datadir

import (
	"errors"
	"io/fs"

	"github.com/walrill/walrill/internal/base/vfs"
	"github.com/walrill/walrill/internal/engine/format"
)

const (
	hostMagic   format.Magic = "WALRHST\n"
	statusMagic format.Magic = "WALRSTA\n"
)

// Host is what other processes cannot tell from the log's own files.
type Host struct {
	MaxDiskBytes int64  `json:"max_disk_bytes,omitempty"`
	OnlineBuffer int64  `json:"online_buffer,omitempty"`
	Error        string `json:"error,omitempty"` // why appends are refused
	// Appended says that a host has written changes of its own, which no source can send again.
	Appended bool    `json:"appended,omitempty"`
	Archive  Archive `json:"archive,omitzero"`
}

// Archive is what a host knows of its archive.
type Archive struct {
	URL    string `json:"url"`
	Epoch  uint64 `json:"epoch"`
	Oldest uint64 `json:"oldest"`
	Error  string `json:"error,omitempty"`
}

// PublishHost saves h for other processes.
func (d Dir) PublishHost(h Host) error { return publish(d, d.Path("HOST"), hostMagic, h) }

// PublishedHost returns what PublishHost last saved.
func (d Dir) PublishedHost() (Host, error) { return published[Host](d, d.Path("HOST"), hostMagic) }

// PublishSources saves what the sources are doing, for other processes.
func PublishSources[T any](d Dir, statuses []T) error {
	return publish(d, d.Path(Sources, "status"), statusMagic, statuses)
}

// publish saves v, on a full disk too if it fits the place of the last.
func publish[T any](d Dir, path string, magic format.Magic, v T) error {
	err := format.Save(d.fs, path, magic, v)
	if vfs.NoSpace(err) && format.Overwrite(d.fs, path, magic, v) == nil {
		return nil
	}
	return err
}

// PublishedSources returns what PublishSources last saved.
func PublishedSources[T any](d Dir) ([]T, error) {
	return published[[]T](d, d.Path(Sources, "status"), statusMagic)
}

// published returns the zero value for a file that was never written.
func published[T any](d Dir, path string, magic format.Magic) (T, error) {
	v, err := format.Load[T](d.fs, path, magic)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return v, err
}
