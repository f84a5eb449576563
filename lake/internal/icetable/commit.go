package icetable

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/walrill/walrill/lake/internal/catalog"
)

// A Change is all that a commit makes of a table.
type Change struct {
	// Branch takes the snapshot. A commit to Main ends Stage.
	Branch  string
	Content *Content // its files are finished
	// Fields are the snapshot's schema. On Main that becomes the table's.
	Fields []iceberg.NestedField
	// Compacts says that the rows are the same as before.
	Compacts bool
	// Properties are set on the table, and Summary on the snapshot.
	Properties, Summary iceberg.Properties
	// Retention is how long a snapshot stays after another has taken its place.
	Retention time.Duration
}

// Commit makes a snapshot, and expires old ones.
func (t *Table) Commit(ctx context.Context, c Change) error {
	schema, updates := t.schemaFor(c)
	snapshot, err := t.writeSnapshot(ctx, c, schema)
	if err != nil {
		return fmt.Errorf("writing a snapshot of %s: %w", t.Name, err)
	}
	properties := iceberg.Properties{commitsProperty: strconv.Itoa(t.commits() + 1)}
	maps.Copy(properties, c.Properties)
	updates = append(updates, table.NewAddSnapshotUpdate(snapshot), table.NewSetSnapshotRefUpdate(c.Branch, snapshot.SnapshotID, table.BranchRef, 0, 0, 0))
	if c.Branch == Main {
		if properties[headProperty] = fmt.Sprint(snapshot.SnapshotID, snapshot.SequenceNumber); t.Has(Stage) {
			updates = append(updates, table.NewRemoveSnapshotRefUpdate(Stage))
		}
	}
	updates = append(updates, table.NewSetPropertiesUpdate(properties))
	return t.swap(ctx, append(updates, t.expiry(c.Retention)...))
}

// swap applies updates to the table as it was last seen, or not at all.
func (t *Table) swap(ctx context.Context, updates []table.Update) error {
	requirements := []table.Requirement{
		table.AssertTableUUID(t.Metadata.TableUUID()),
		table.AssertCurrentSchemaID(t.Metadata.CurrentSchema().ID),
		table.AssertLastAssignedFieldID(t.Metadata.LastColumnID()),
		table.AssertDefaultSpecID(t.Metadata.DefaultPartitionSpec()),
	}
	for _, branch := range []string{Main, Stage} {
		var head *int64
		if t.Has(branch) {
			head = new(headOf(t.Metadata, branch))
		}
		requirements = append(requirements, table.AssertRefSnapshotID(branch, head))
	}
	metadata, err := t.lake.Catalog.Commit(ctx, t.Name, requirements, updates)
	if errors.Is(err, catalog.ErrConflict) {
		return fmt.Errorf("another writer has committed to %s meanwhile: %w", t.Name, err)
	} else if err != nil {
		return fmt.Errorf("committing to %s: %w", t.Name, err)
	}
	t.Metadata = metadata
	return nil
}

// schemaFor returns the schema of c's snapshot, and the updates that it takes.
func (t *Table) schemaFor(c Change) (schema *iceberg.Schema, updates []table.Update) {
	current := t.Metadata.CurrentSchema()
	for i, f := range c.Fields {
		if was, ok := current.FindFieldByID(f.ID); ok {
			c.Fields[i].Doc = was.Doc
		}
	}
	schema = iceberg.NewSchema(0, c.Fields...)
	if schema.Equals(current) {
		return current, nil
	}
	for _, known := range t.Metadata.Schemas() {
		if schema.Equals(known) {
			if c.Branch == Main {
				updates = append(updates, table.NewSetCurrentSchemaUpdate(known.ID))
			}
			return known, updates
		}
		schema.ID = max(schema.ID, known.ID+1)
	}
	if updates = append(updates, table.NewAddSchemaUpdate(schema)); c.Branch == Main {
		const lastAdded = -1
		updates = append(updates, table.NewSetCurrentSchemaUpdate(lastAdded))
	}
	return schema, updates
}

func (t *Table) writeSnapshot(ctx context.Context, c Change, schema *iceberg.Schema) (*table.Snapshot, error) {
	if err := t.writeDeletes(ctx, c.Content); err != nil {
		return nil, err
	}
	parent, err := t.manifestsOf(ctx, c.Branch)
	if err != nil {
		return nil, err
	}
	dataFiles, deleteFiles := c.Content.stored()
	data, deletes := t.compare(parent, iceberg.ManifestContentData, dataFiles), t.compare(parent, iceberg.ManifestContentDeletes, deleteFiles)
	s := &table.Snapshot{
		SnapshotID: rand.Int64(), SequenceNumber: t.Metadata.LastSequenceNumber() + 1, SchemaID: new(schema.ID),
		Summary: summarize(c, data, deletes),
	}
	if t.Has(c.Branch) {
		s.ParentSnapshotID = new(headOf(t.Metadata, c.Branch))
	}
	var manifests []iceberg.ManifestFile
	for _, d := range []difference{data, deletes} {
		written, err := t.writeManifests(ctx, d, s.SnapshotID, schema)
		if err != nil {
			return nil, err
		}
		manifests = append(manifests, written...)
	}
	// Catalogs refuse a snapshot from before the last change, as after a clock was set back.
	s.TimestampMs = max(time.Now().UnixMilli(), t.Metadata.LastUpdatedMillis())
	return s, t.writeList(ctx, s, manifests)
}

func summarize(c Change, data, deletes difference) *table.Summary {
	s := &table.Summary{Operation: table.OpOverwrite, Properties: iceberg.Properties{}}
	switch {
	case c.Compacts:
		s.Operation = table.OpReplace
	case len(data.removed)+len(deletes.added)+len(deletes.removed) == 0:
		s.Operation = table.OpAppend
	case len(data.added) == 0:
		s.Operation = table.OpDelete
	}
	count := func(filesKey, rowsKey string, files []iceberg.DataFile) (bytes int64) {
		var rows int64
		for _, f := range files {
			rows, bytes = rows+f.Count(), bytes+f.FileSizeBytes()
		}
		s.Properties[filesKey], s.Properties[rowsKey] = strconv.Itoa(len(files)), fmt.Sprint(rows)
		return bytes
	}
	dataFiles, deleteFiles := c.Content.stored()
	s.Properties["total-files-size"] = fmt.Sprint(count("total-data-files", "total-records", dataFiles) + count("total-delete-files", "total-position-deletes", deleteFiles))
	s.Properties["added-files-size"] = fmt.Sprint(count("added-data-files", "added-records", data.added) + count("added-delete-files", "added-position-deletes", deletes.added))
	s.Properties["removed-files-size"] = fmt.Sprint(count("deleted-data-files", "deleted-records", filesOf(data.removed)) + count("removed-delete-files", "removed-position-deletes", filesOf(deletes.removed)))
	s.Properties["total-equality-deletes"] = "0"
	maps.Copy(s.Properties, c.Summary)
	return s
}

func filesOf(entries []iceberg.ManifestEntry) (files []iceberg.DataFile) {
	for _, entry := range entries {
		files = append(files, entry.DataFile())
	}
	return files
}
