package icetable

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table/dv"
)

// Content is the rows of a snapshot. The zero value has none.
type Content struct {
	Files []*DataFile
	// loose has the delete files that are no data file's own.
	loose []iceberg.DataFile
}

// A DataFile is a file of rows, and which of them are deleted.
type DataFile struct {
	Location string
	Rows     int64

	stored  iceberg.DataFile // nil while it is being written
	deleted *dv.RoaringPositionBitmap
	dead    int64 // how many those are

	own       iceberg.DataFile          // the delete file that is about this one alone, if any
	scattered bool                      // loose files have some of its deletes
	fresh     *dv.RoaringPositionBitmap // those that no file has yet
}

func newDataFile(location string) *DataFile {
	return &DataFile{Location: location, deleted: dv.NewRoaringPositionBitmap()}
}

// Live returns how many rows are not deleted.
func (f *DataFile) Live() int64 { return f.Rows - f.dead }

// IsDeleted reports whether the row at a position is.
func (f *DataFile) IsDeleted(row int64) bool { return f.dead > 0 && f.deleted.Contains(uint64(row)) }

// Delete deletes a row that is live.
func (f *DataFile) Delete(row int64) {
	if f.fresh == nil {
		f.fresh = dv.NewRoaringPositionBitmap()
	}
	f.deleted.Set(uint64(row))
	f.fresh.Set(uint64(row))
	f.dead++
}

// Live returns how many rows there are.
func (c *Content) Live() (rows int64) {
	for _, f := range c.Files {
		rows += f.Live()
	}
	return rows
}

// Remove takes files out, with their deletes.
func (c *Content) Remove(files []*DataFile) {
	c.Files = slices.DeleteFunc(c.Files, func(f *DataFile) bool { return slices.Contains(files, f) })
}

// Read returns the content of a branch, which need not exist.
func (t *Table) Read(ctx context.Context, branch string) (*Content, error) {
	manifests, err := t.manifestsOf(ctx, branch)
	if err != nil {
		return nil, err
	}
	c, byLocation := new(Content), map[string]*DataFile{}
	var deletes []iceberg.DataFile
	for _, m := range manifests {
		for _, entry := range t.manifests[m.FilePath()] {
			switch stored := entry.DataFile(); {
			case stored.ContentType() == iceberg.EntryContentEqDeletes:
				return nil, fmt.Errorf("%w equality deletes", ErrUnreadable)
			case stored.FileFormat() != iceberg.ParquetFile && stored.FileFormat() != iceberg.PuffinFile:
				return nil, fmt.Errorf("%w a file in the format %s", ErrUnreadable, stored.FileFormat())
			case stored.ContentType() == iceberg.EntryContentPosDeletes:
				deletes = append(deletes, stored)
			default:
				f := newDataFile(stored.FilePath())
				f.stored, f.Rows = stored, stored.Count()
				c.Files, byLocation[f.Location] = append(c.Files, f), f
			}
		}
	}
	for _, stored := range deletes {
		if err := t.readDeletes(ctx, c, byLocation, stored); err != nil {
			return nil, fmt.Errorf("%s: %w", stored.FilePath(), err)
		}
	}
	for _, f := range c.Files {
		f.dead = f.deleted.Cardinality()
	}
	return c, nil
}

// stored lists the files of a content whose deletes are all written.
func (c *Content) stored() (data, deletes []iceberg.DataFile) {
	for _, f := range c.Files {
		if data = append(data, f.stored); f.own != nil {
			deletes = append(deletes, f.own)
		}
	}
	return data, append(deletes, c.loose...)
}
