package datadir

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/walrill/walrill/internal/base/vfs"
)

// CopyMark is a file in a directory that was restored beside its original. The two have
// one identity, and so the same slots and triggers in the sources' databases.
const CopyMark = "COPY"

// ErrCopy reports a restored copy that would take its original's place.
var ErrCopy = errors.New("the directory is a restored copy")

// MarkCopy keeps the directory from running sources and from writing to an archive.
func (d Dir) MarkCopy() error { return vfs.WriteFile(d.fs, d.Path(CopyMark), nil) }

// RefuseCopy returns ErrCopy if MarkCopy has marked the directory.
func (d Dir) RefuseCopy() error {
	if _, err := d.fs.Stat(d.Path(CopyMark)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return fmt.Errorf("%w, which would take its original's place at the sources and in the archive; "+
		"to deliver from it use walrill follow, to go on from the archive use an empty directory, "+
		"or if the original will never run again delete %s", ErrCopy, d.Path(CopyMark))
}
