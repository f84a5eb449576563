package datadir

import (
	"errors"
	"io/fs"

	"github.com/walrill/walrill/internal/format"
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
}

// PublishHost saves h for other processes.
func (d Dir) PublishHost(h Host) error { return format.Save(d.fs, d.Path("HOST"), hostMagic, h) }

// PublishedHost returns what PublishHost last saved.
func (d Dir) PublishedHost() (Host, error) { return published[Host](d, d.Path("HOST"), hostMagic) }

// PublishSources saves what the sources are doing, for other processes.
func PublishSources[T any](d Dir, statuses []T) error {
	return format.Save(d.fs, d.Path(Sources, "status"), statusMagic, statuses)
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
