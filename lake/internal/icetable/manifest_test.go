package icetable

import (
	"fmt"
	"slices"
	"testing"

	"github.com/apache/iceberg-go"

	"github.com/walrill/walrill/internal/testing/simbucket"
	"github.com/walrill/walrill/lake/internal/catalog"
	"github.com/walrill/walrill/lake/internal/store"
)

func TestFullManifestsStayAsTheyAre(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	lake := &Lake{Files: store.Local(dir, simbucket.New(1))}
	lake.Catalog = catalog.SQLite(dir, lake.Files)
	defer lake.Catalog.Close()
	fields := []iceberg.NestedField{{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64}}
	table, err := lake.Create(ctx, catalog.Name{Namespace: "a", Table: "b"}, iceberg.NewSchema(0, fields...), 3, iceberg.Properties{})
	must(err)

	content, serial := new(Content), 0
	// commit adds files, and returns how many manifests the table has, and how many are new.
	commit := func(files int) (all, written int) {
		for range files {
			serial++
			f := newDataFile(fmt.Sprint("file://", dir, "/", serial))
			b, err := iceberg.NewDataFileBuilder(*iceberg.UnpartitionedSpec, iceberg.EntryContentData, f.Location, iceberg.ParquetFile, nil, nil, nil, 1, 1)
			must(err)
			f.Rows, f.stored, content.Files = 1, b.Build(), append(content.Files, f)
		}
		must(table.Commit(ctx, Change{Branch: Main, Content: content, Fields: fields}))
		stored, err := table.Read(ctx, Main)
		must(err)
		locations := func(c *Content) (all []string) {
			for _, f := range c.Files {
				all = append(all, f.Location)
			}
			return slices.Sorted(slices.Values(all))
		}
		if !slices.Equal(locations(stored), locations(content)) {
			t.Fatalf("the table has %d files, and not the %d that were committed", len(stored.Files), len(content.Files))
		}
		manifests, err := table.manifestsOf(ctx, Main)
		must(err)
		for _, m := range manifests {
			if m.SnapshotID() == headOf(table.Metadata, Main) {
				written++
			}
		}
		return len(manifests), written
	}
	commit(2*manifestFiles + 1)
	if all, written := commit(1); all != 3 || written != 1 {
		t.Errorf("after an append, %d of %d manifests are new", written, all)
	}
	content.Files[0].Delete(0)
	if all, written := commit(0); all != 3 || written != 2 {
		t.Errorf("after a removal, %d of %d manifests are new", written, all)
	}
}
