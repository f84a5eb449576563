package datadir

import (
	"errors"
	"fmt"

	"github.com/walrill/walrill/internal/base/vfs"
)

// copyFile is in a directory that was restored beside its original. The two have one
// identity, and so the same slots and triggers in the sources' databases.
const copyFile = "COPY"

// ErrCopy reports a source that would run from a restored copy.
var ErrCopy = errors.New("is a restored copy")

// MarkCopy keeps the directory's sources from running.
func (d Dir) MarkCopy() error { return vfs.WriteFile(d.fs, d.Path(copyFile), nil) }

// RefuseCopy returns ErrCopy if MarkCopy has marked the directory.
func (d Dir) RefuseCopy() error {
	if !d.has("", copyFile) {
		return nil
	}
	return fmt.Errorf("%s %w, and a source run from it would take its original's place in the database; "+
		"to deliver from it follow it, to go on from the archive run on an empty directory, "+
		"or if the original will never run again delete %s", d.Path(), ErrCopy, d.Path(copyFile))
}
