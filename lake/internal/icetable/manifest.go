package icetable

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// manifestFiles is how many files a full manifest lists. One that is not full is merged
// into the next, so the number of manifests does not grow with that of the commits.
const manifestFiles = 256

// manifestsOf returns the manifests of a branch, and leaves their entries in t.manifests.
func (t *Table) manifestsOf(ctx context.Context, branch string) ([]iceberg.ManifestFile, error) {
	snapshot := t.Metadata.SnapshotByName(branch)
	if snapshot == nil {
		return nil, nil
	}
	manifests, err := t.readList(ctx, snapshot)
	if err != nil {
		return nil, err
	}
	used := make(map[string][]iceberg.ManifestEntry, len(manifests))
	for _, m := range manifests {
		if used[m.FilePath()], err = t.readManifest(ctx, m); err != nil {
			return nil, err
		}
	}
	t.manifests = used
	return manifests, nil
}

func (t *Table) readList(ctx context.Context, snapshot *table.Snapshot) ([]iceberg.ManifestFile, error) {
	content, err := t.lake.Files.Get(ctx, snapshot.ManifestList)
	if err != nil {
		return nil, err
	}
	manifests, err := iceberg.ReadManifestList(bytes.NewReader(content))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", snapshot.ManifestList, err)
	}
	return manifests, nil
}

// readManifest returns the live entries.
func (t *Table) readManifest(ctx context.Context, m iceberg.ManifestFile) ([]iceberg.ManifestEntry, error) {
	if entries, ok := t.manifests[m.FilePath()]; ok {
		return entries, nil
	}
	content, err := t.lake.Files.Get(ctx, m.FilePath())
	if err != nil {
		return nil, err
	}
	entries, err := iceberg.ReadManifest(m, bytes.NewReader(content), true)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", m.FilePath(), err)
	}
	// The Avro reader may take a file that is cut short for a whole one.
	if int64(len(content)) != m.Length() {
		return nil, fmt.Errorf("%s has %d bytes, and should have %d", m.FilePath(), len(content), m.Length())
	}
	return entries, nil
}

// A fileID tells apart the deletion vectors of one file too.
type fileID struct {
	location string
	offset   int64
}

func idOf(f iceberg.DataFile) fileID {
	if offset := f.ContentOffset(); offset != nil {
		return fileID{f.FilePath(), *offset}
	}
	return fileID{location: f.FilePath()}
}

// A difference leads from the parent's manifests of one kind to those of a new snapshot.
type difference struct {
	kind    iceberg.ManifestContent
	kept    []iceberg.ManifestFile
	carried []iceberg.ManifestEntry // from the manifests that are not kept
	removed []iceberg.ManifestEntry
	added   []iceberg.DataFile
}

func (t *Table) compare(parent []iceberg.ManifestFile, kind iceberg.ManifestContent, files []iceberg.DataFile) difference {
	d, isNew := difference{kind: kind}, make(map[fileID]bool, len(files))
	for _, f := range files {
		isNew[idOf(f)] = true
	}
	parent = slices.DeleteFunc(slices.Clone(parent), func(m iceberg.ManifestFile) bool {
		return m.ManifestContent() != kind || len(t.manifests[m.FilePath()]) == 0
	})
	for _, m := range parent {
		var staying []iceberg.ManifestEntry
		entries := t.manifests[m.FilePath()]
		for _, entry := range entries {
			if id := idOf(entry.DataFile()); isNew[id] {
				staying, isNew[id] = append(staying, entry), false
			} else {
				d.removed = append(d.removed, entry)
			}
		}
		if len(staying) == len(entries) && len(entries) >= manifestFiles {
			d.kept = append(d.kept, m)
		} else {
			d.carried = append(d.carried, staying...)
		}
	}
	d.added = slices.DeleteFunc(slices.Clone(files), func(f iceberg.DataFile) bool { return !isNew[idOf(f)] })
	if len(d.added)+len(d.removed) == 0 {
		return difference{kind: kind, kept: parent}
	}
	return d
}

// writeManifests returns all manifests of d's kind that a snapshot has.
func (t *Table) writeManifests(ctx context.Context, d difference, snapshotID int64, schema *iceberg.Schema) ([]iceberg.ManifestFile, error) {
	var entries []func(*iceberg.ManifestWriter) error
	for _, entry := range d.carried {
		entries = append(entries, func(w *iceberg.ManifestWriter) error { return w.Existing(entry) })
	}
	for _, f := range d.added {
		entry := iceberg.NewManifestEntry(iceberg.EntryStatusADDED, &snapshotID, nil, nil, f)
		entries = append(entries, func(w *iceberg.ManifestWriter) error { return w.Add(entry) })
	}
	for _, entry := range d.removed {
		entry, err := t.unbounded(entry)
		if err != nil {
			return nil, err
		}
		entries = append(entries, func(w *iceberg.ManifestWriter) error { return w.Delete(entry) })
	}
	manifests := d.kept
	for chunk := range slices.Chunk(entries, manifestFiles) {
		var content bytes.Buffer
		w, err := iceberg.NewManifestWriter(t.Metadata.Version(), &content, t.Metadata.PartitionSpec(), schema, snapshotID, iceberg.WithManifestWriterContent(d.kind))
		for i := 0; i < len(chunk) && err == nil; i++ {
			err = chunk[i](w)
		}
		if err == nil {
			err = w.Close()
		}
		if err != nil {
			return nil, err
		}
		m, err := w.ToManifestFile(t.newLocation(metadataFolder, "-manifest.avro"), int64(content.Len()))
		if err == nil {
			err = t.lake.Files.PutBytes(ctx, m.FilePath(), content.Bytes())
		}
		if err != nil {
			return nil, err
		}
		manifests = append(manifests, m)
	}
	return manifests, nil
}

// unbounded returns the entry of a data file without its columns' least and greatest
// values. Those may be hidden by now, and the entry stays until the next commit.
func (t *Table) unbounded(entry iceberg.ManifestEntry) (iceberg.ManifestEntry, error) {
	f := entry.DataFile()
	if f.ContentType() != iceberg.EntryContentData || len(f.LowerBoundValues())+len(f.UpperBoundValues()) == 0 {
		return entry, nil
	}
	b, err := iceberg.NewDataFileBuilder(t.Metadata.PartitionSpec(), f.ContentType(), f.FilePath(), f.FileFormat(), nil, nil, nil, f.Count(), f.FileSizeBytes())
	if err != nil {
		return nil, err
	}
	if id := f.FirstRowID(); id != nil {
		b.FirstRowID(*id)
	}
	return iceberg.NewManifestEntry(entry.Status(), new(entry.SnapshotID()), new(entry.SequenceNum()), entry.FileSequenceNum(), b.Build()), nil
}

// writeList gives s its list of manifests.
func (t *Table) writeList(ctx context.Context, s *table.Snapshot, manifests []iceberg.ManifestFile) (err error) {
	var content bytes.Buffer
	var w *iceberg.ManifestListWriter
	if t.Metadata.Version() == 2 {
		w, err = iceberg.NewManifestListWriterV2(&content, s.SnapshotID, s.SequenceNumber, s.ParentSnapshotID)
	} else {
		s.FirstRowID = new(t.Metadata.NextRowID())
		w, err = iceberg.NewManifestListWriterV3(&content, s.SnapshotID, s.SequenceNumber, *s.FirstRowID, s.ParentSnapshotID)
	}
	if err == nil {
		err = w.AddManifests(manifests)
	}
	if err == nil {
		err = w.Close()
	}
	if err != nil {
		return err
	}
	if s.FirstRowID != nil {
		s.AddedRows = new(*w.NextRowID() - *s.FirstRowID)
	}
	s.ManifestList = t.newLocation(metadataFolder, "-list.avro")
	return t.lake.Files.PutBytes(ctx, s.ManifestList, content.Bytes())
}
