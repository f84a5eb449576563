package icetable

import (
	"context"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	iceio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table/dv"
	"github.com/parquet-go/parquet-go"

	"github.com/walrill/walrill/internal/codec/lakerow"
	"github.com/walrill/walrill/lake/internal/store"
)

// maxLoose bounds the delete files that a reader has to open for a data file, besides its own.
const maxLoose = 8

// The fields of a file of position deletes, with the ids that Iceberg reserves for them.
const pathField, positionField = 2147483546, 2147483545

var deleteFields = []lakerow.Field{
	{ID: pathField, Name: "file_path", Type: lakerow.Type{Kind: lakerow.String}, Required: true},
	{ID: positionField, Name: "pos", Type: lakerow.Type{Kind: lakerow.Long}, Required: true},
}

// readDeletes applies a delete file to the data files of c. Those that it names may be gone.
func (t *Table) readDeletes(ctx context.Context, c *Content, files map[string]*DataFile, stored iceberg.DataFile) error {
	owner := files[subjectOf(stored)]
	if owner != nil && owner.own == nil {
		owner.own = stored
	} else {
		c.loose = append(c.loose, stored)
	}
	if stored.FileFormat() == iceberg.PuffinFile {
		return t.readVector(ctx, owner, stored)
	}
	r, err := t.open(ctx, stored, deleteFields)
	if err != nil {
		return err
	}
	row := make(parquet.Row, len(deleteFields))
	for i := range stored.Count() {
		if err := r.Read(row, i); err != nil {
			return err
		}
		if f := files[string(row[0].ByteArray())]; f != nil {
			f.deleted.Set(uint64(row[1].Int64()))
			f.scattered = f.scattered || f.own != stored
		}
	}
	return nil
}

// subjectOf returns the one data file that a delete file is about, or "".
func subjectOf(stored iceberg.DataFile) string {
	if location := stored.ReferencedDataFile(); location != nil {
		return *location
	}
	if first := string(stored.LowerBoundValues()[pathField]); first == string(stored.UpperBoundValues()[pathField]) {
		return first
	}
	return ""
}

func (t *Table) readVector(ctx context.Context, f *DataFile, stored iceberg.DataFile) error {
	offset, size := stored.ContentOffset(), stored.ContentSizeInBytes()
	if offset == nil || size == nil {
		return dv.ErrInvalidDeletionVector
	} else if f == nil {
		return nil
	}
	blob := make([]byte, *size)
	if _, err := t.lake.Files.Section(ctx, stored.FilePath(), *offset+*size).ReadAt(blob, *offset); err != nil {
		return err
	}
	vector, err := dv.DeserializeDV(blob, stored.Count())
	if err == nil {
		f.deleted.Or(vector)
		f.scattered = f.scattered || f.own != stored
	}
	return err
}

// writeDeletes stores the fresh deletes. In version 2 a commit's go into one loose file,
// until there are too many of those; then each data file that they concern gets all its
// deletes in one file of its own. Version 3 allows only the latter.
func (t *Table) writeDeletes(ctx context.Context, c *Content) error {
	c.Files = slices.DeleteFunc(c.Files, func(f *DataFile) bool { return f.Live() == 0 })
	concerned := slices.DeleteFunc(slices.Clone(c.Files), func(f *DataFile) bool { return !f.scattered && f.fresh == nil })
	if len(concerned) > 0 && t.Metadata.Version() == 2 && len(c.loose) < maxLoose {
		return t.writeLoose(ctx, c, slices.DeleteFunc(concerned, func(f *DataFile) bool { return f.fresh == nil }))
	}
	if t.Metadata.Version() > 2 {
		if err := t.writeVectors(ctx, concerned); err != nil {
			return err
		}
	}
	for _, f := range concerned {
		if f.scattered, f.fresh = false, nil; t.Metadata.Version() == 2 {
			var err error
			if f.own, err = t.writePositions(ctx, []*DataFile{f}, func(f *DataFile) *dv.RoaringPositionBitmap { return f.deleted }); err != nil {
				return err
			}
		}
	}
	c.loose = nil
	return nil
}

func (t *Table) writeLoose(ctx context.Context, c *Content, files []*DataFile) error {
	if len(files) == 0 {
		return nil
	}
	slices.SortFunc(files, func(a, b *DataFile) int { return strings.Compare(a.Location, b.Location) })
	stored, err := t.writePositions(ctx, files, func(f *DataFile) *dv.RoaringPositionBitmap { return f.fresh })
	if err != nil {
		return err
	}
	for _, f := range files {
		f.scattered, f.fresh = true, nil
	}
	c.loose = append(c.loose, stored)
	return nil
}

// writePositions needs the files in the order of their locations.
func (t *Table) writePositions(ctx context.Context, files []*DataFile, rowsOf func(*DataFile) *dv.RoaringPositionBitmap) (iceberg.DataFile, error) {
	w, err := t.newWriter("-deletes.parquet", deleteFields, parquet.DefaultEncodingFor(parquet.ByteArray, &parquet.RLEDictionary))
	if err != nil {
		return nil, err
	}
	defer w.Close()
	for _, f := range files {
		path := parquet.ByteArrayValue([]byte(f.Location)).Level(0, 0, 0)
		for row := range rowsOf(f).Positions() {
			if err := w.Write(parquet.Row{path, parquet.Int64Value(int64(row)).Level(0, 0, 1)}); err != nil {
				return nil, err
			}
		}
	}
	b, err := w.upload(ctx, iceberg.EntryContentPosDeletes)
	if err != nil {
		return nil, err
	}
	if len(files) == 1 {
		b.ReferencedDataFile(files[0].Location)
	}
	return b.LowerBoundValues(map[int][]byte{pathField: []byte(files[0].Location)}).
		UpperBoundValues(map[int][]byte{pathField: []byte(files[len(files)-1].Location)}).Build(), nil
}

func (t *Table) writeVectors(ctx context.Context, files []*DataFile) error {
	spec := t.Metadata.PartitionSpec()
	w := dv.NewDVWriter(putter{ctx: ctx, files: t.lake.Files}, func(int32) *iceberg.PartitionSpec { return &spec })
	for _, f := range files {
		w.Load(f.Location, f.deleted, int32(spec.ID()), nil)
	}
	vectors, err := w.Flush(ctx, t.newLocation(dataFolder, "-deletes.puffin"))
	for i, stored := range vectors { // in the order of the loads
		files[i].own = stored
	}
	return err
}

// A putter is as much of iceberg-go's file system as a writer of vectors uses.
type putter struct {
	iceio.WriteFileIO
	ctx   context.Context
	files *store.Store
}

func (p putter) WriteFile(location string, content []byte) error {
	return p.files.PutBytes(p.ctx, location, content)
}
