package pipeline

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/walrill/walrill/internal/base/vfs"
)

// copyFile is in a directory that walrill restore made. Such a one has the identity
// of its original, and so the same slots and triggers in the sources' databases.
const copyFile = "COPY"

// MarkCopy keeps the directory's sources from running.
func (p *Pipeline) MarkCopy() error {
	return vfs.WriteFile(vfs.OS{}, filepath.Join(p.Dir, copyFile), nil)
}

// RefuseCopy returns an error if there are sources to run in a directory that MarkCopy marked.
func (p *Pipeline) RefuseCopy() error {
	path := filepath.Join(p.Dir, copyFile)
	if _, err := os.Stat(path); err == nil && len(p.Sources) > 0 {
		return fmt.Errorf("%s is a restored copy, and a source run from it would take its original's place in the database; "+
			"to deliver from it use walrill follow, to go on from the archive run on an empty directory, "+
			"or if the original will never run again delete %s", p.Dir, path)
	}
	return nil
}
