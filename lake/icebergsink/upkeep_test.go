package icebergsink

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	iceio "github.com/apache/iceberg-go/io"
	ice "github.com/apache/iceberg-go/table"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/event"
	"github.com/walrill/walrill/internal/testing/simbucket"
	"github.com/walrill/walrill/internal/testing/testenv"
	"github.com/walrill/walrill/lake/internal/catalog"
)

// another lets iceberg-go's own reader and writers use a rig's catalog.
type another struct{ *rig }

func (r *rig) open(name string) *ice.Table {
	return ice.New(ice.Identifier{"public", name}, r.load(name).Metadata, r.location(name), iceio.LoadFSFunc(nil, "file:///"), another{r})
}

func (a another) LoadTable(_ context.Context, id ice.Identifier) (*ice.Table, error) {
	return a.open(id[1]), nil
}

func (a another) CommitTable(ctx context.Context, id ice.Identifier, requirements []ice.Requirement, updates []ice.Update) (ice.Metadata, string, error) {
	metadata, err := a.lake().Catalog.Commit(ctx, catalog.Name{Namespace: id[0], Table: id[1]}, requirements, updates)
	return metadata, a.location(id[1]), err
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// inBubble runs a test on a fake clock. zstd's coders are shared and have channels, which
// may not leave the bubble that made them. So the encoder is made outside, and the pool of
// decoders is emptied, which takes two collections.
func inBubble(t *testing.T, test func(*testing.T)) {
	newRig(t, "").commit(items().insert(item(1, "a")))
	defer runtime.GC()
	defer runtime.GC()
	synctest.Test(t, test)
}

func (r *rig) appendAsAnother(name, rows string) {
	table := r.open(name)
	records := must(array.TableFromJSON(memory.DefaultAllocator, must(ice.SchemaToArrowSchema(table.Schema(), nil, false, false)), []string{rows}))
	must(table.AppendTable(r.t.Context(), records, 1000, nil))
}

// compactAsAnother also expires all snapshots but its own.
func (r *rig) compactAsAnother(name string) {
	ctx, table := r.t.Context(), r.open(name)
	tx := table.NewTransaction()
	must(tx.RewriteDataFiles(ctx, []ice.CompactionTaskGroup{{Tasks: must(table.Scan().PlanFiles(ctx))}}, ice.RewriteDataFilesOptions{}))
	table = must(tx.Commit(ctx))
	var old []int64
	for _, s := range table.Metadata().Snapshots() {
		if s.SnapshotID != table.CurrentSnapshot().SnapshotID {
			old = append(old, s.SnapshotID)
		}
	}
	r.foreign(name, ice.NewRemoveSnapshotsUpdate(old, false))
}

func TestOtherWriters(t *testing.T) {
	for _, params := range []string{"deletes=position", "deletes=vectors"} {
		t.Run(params, func(t *testing.T) {
			r, table := newRig(t, params), items()
			r.commit(table.insert(item(1, "a")), table.insert(item(2, "b")), table.insert(item(3, "c")))
			r.commit(table.update("", item(1, "a2")), table.insert(item(4, "d")))

			// While changes wait in memory, it costs no retry.
			r.record(table.update(`{"id":2}`, `{"id":5}`, "name"), table.delete(`{"id":3}`))
			if err := r.deliver(); err != nil {
				t.Fatal(err)
			}
			r.compactAsAnother("items")
			if err := r.sink.Flush(r.ctx()); err != nil {
				t.Fatal(err)
			}
			r.want("items", item(1, "a2"), item(4, "d"), item(5, "b"))

			// Once the positions of deletes are fixed, the commit must fail.
			r.sink.settings.bufferBytes = 1
			r.record(table.delete(`{"id":4}`))
			if err := r.deliver(); err != nil {
				t.Fatal(err)
			}
			r.compactAsAnother("items")
			r.appendAsAnother("items", `[{"id": 100, "name": "theirs"}]`)
			if err := r.sink.Flush(r.ctx()); err == nil || !strings.Contains(err.Error(), "another writer") {
				t.Fatalf("a commit on an old base got %v", err)
			}
			r.commit()
			r.want("items", item(1, "a2"), item(5, "b"), item(100, "theirs"))
			if rows := must(r.open("items").Scan().ToArrowTable(t.Context())).NumRows(); rows != 3 || len(r.refills) > 0 {
				t.Errorf("iceberg-go reads %d rows; refills: %v", rows, r.refills)
			}
		})
	}
}

func TestOnlyOurOwnGarbageGoes(t *testing.T) { inBubble(t, onlyOurOwnGarbageGoes) }

func onlyOurOwnGarbageGoes(t *testing.T) {
	r, table := newRig(t, ""), items()
	r.commit(table.insert(item(1, "a")))
	tagged := r.load("items").Metadata.CurrentSnapshot().SnapshotID
	r.foreign("items", ice.NewSetSnapshotRefUpdate("audit", tagged, ice.TagRef, 0, 0, 0))
	r.commit(table.mark(event.Truncate), table.insert(item(2, "b")))
	expired := strings.TrimPrefix(r.dataFiles("items")[0], "file://")
	r.kill()

	folder, id := filepath.Dir(expired), r.load("items").ID()
	stays := map[string]bool{
		expired: true,
		folder + "/walrill-" + id + "-3-crashed.parquet":                        false,
		folder + "/walrill-" + id + "-4-in-flight.parquet":                      true,
		folder + "/walrill-00000000-0000-0000-0000-000000000000-1-aaaa.parquet": true,
		folder + "/00000-0-theirs.parquet":                                      true,
		folder + "/../metadata/00001-theirs.metadata.json":                      true,
	}
	for path := range stays {
		if path != expired && os.WriteFile(path, nil, 0o600) != nil {
			t.Fatal("cannot write", path)
		}
	}
	check := func() {
		t.Helper()
		for path, want := range stays {
			if _, err := os.Stat(path); (err == nil) != want {
				t.Errorf("%s: %v; should it stay? %v", path, err, want)
			}
		}
	}
	time.Sleep(24 * time.Hour) // a snapshot's age counts from when it was replaced
	r.commit(table.mark(event.Truncate), table.insert(item(3, "c")))
	check()

	r.beat(2 * time.Hour)
	stays[expired] = false
	check()
	r.want("items", item(3, "c"))
	r.foreign("items", ice.NewSetSnapshotRefUpdate(ice.MainBranch, tagged, ice.BranchRef, 0, 0, 0))
	r.want("items", item(1, "a"))
}

// holders returns the files that have a value, be it as a row's or as a bound.
func (r *rig) holders(value string) (paths []string) {
	for _, path := range must(filepath.Glob(filepath.Join(r.dir, "public", "*", "*", "*"))) {
		content := must(os.ReadFile(path))
		if strings.HasSuffix(path, "-manifest.avro") {
			stub := iceberg.NewManifestFile(2, path, int64(len(content)), 0, 0).Build()
			entries, _ := iceberg.ReadManifest(stub, bytes.NewReader(content), false) // those of deletes are refused
			for _, entry := range entries {
				content = append(content, entry.DataFile().LowerBoundValues()[2]...)
			}
		}
		if bytes.Contains(content, []byte(value)) {
			paths = append(paths, filepath.Base(path))
		}
	}
	return paths
}

func TestAHiddenValueLeavesEveryFile(t *testing.T) {
	hide := items().altered(func(s *event.Schema) { s.Columns = s.Columns[:1] }).ddl(event.Step{Kind: event.ColumnHidden, Column: "name"})
	for name, act := range map[string]func(*rig){
		"hidden": func(r *rig) { r.commit(hide) },
		"masked": func(r *rig) { r.commit(items().reload(item(1, "***"))...) },
		"hidden just before a stop": func(r *rig) {
			r.record(hide)
			ctx, cancel := context.WithTimeout(r.ctx(), 5*time.Second)
			defer cancel()
			if err := errors.Join(r.deliver(), r.sink.Flush(ctx)); err != nil {
				r.t.Fatal(err)
			}
			r.kill()
			r.commit()
		},
		"killed between expiry and deletion": func(r *rig) {
			r.commit(hide)
			r.kill()
			var old []int64
			for _, s := range r.load("items").Metadata.Snapshots()[:2] {
				old = append(old, s.SnapshotID)
			}
			r.foreign("items", ice.NewRemoveSnapshotsUpdate(old, false))
			r.commit()
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				r := newRig(t, "")
				if r.commit(items().insert(item(1, "secret"))); len(r.holders("secret")) != 2 {
					t.Fatalf("at first it is in %v, and not in a data file and a manifest", r.holders("secret"))
				}
				act(r)
				if r.beat(2 * time.Hour); len(r.holders("secret")) > 0 {
					t.Errorf("it is still in %v", r.holders("secret"))
				}
			})
		})
	}
}

// An appendOnly bucket refuses deletes, as under too narrow a policy.
type appendOnly struct {
	bucket.Bucket
	lifted bool
}

func (b *appendOnly) Delete(ctx context.Context, name string) error {
	if !b.lifted {
		return fmt.Errorf("%w: no deleting", bucket.ErrRefused)
	}
	return b.Bucket.Delete(ctx, name)
}

func TestAFailedUpkeepShowsUntilItWorks(t *testing.T) {
	inBubble(t, aFailedUpkeepShowsUntilItWorks)
}

func aFailedUpkeepShowsUntilItWorks(t *testing.T) {
	r, table, files := newRig(t, ""), items(), &appendOnly{Bucket: simbucket.New(1)}
	r.files = files
	r.commit(table.insert(item(1, "a")))
	r.commit(table.mark(event.Truncate), table.insert(item(2, "b")))
	for _, pause := range []time.Duration{2 * time.Hour, time.Second, time.Minute} {
		r.beat(pause)
		if notes := r.report.Untended; len(notes) == 0 || notes[0].Table != "public.items" || !strings.Contains(notes[0].Text, "no deleting") {
			t.Fatalf("report %+v", r.report)
		}
	}
	files.lifted = true
	r.beat(time.Minute)
	stored := 0
	for range files.List(t.Context(), "public/items/data/", "") {
		stored++
	}
	if r.want("items", item(2, "b")); len(r.report.Untended) > 0 || stored != 1 {
		t.Errorf("report %+v, and %d data files", r.report, stored)
	}
}

// A program may give its consumer a deadline.
func TestADistantDeadlineLeavesTimeForUpkeep(t *testing.T) {
	r := newRig(t, "")
	ctx, cancel := context.WithTimeout(r.ctx(), time.Hour)
	defer cancel()
	for id := range 9 {
		r.record(items().insert(item(id, "a")))
		if err := errors.Join(r.deliver(), r.sink.Flush(ctx)); err != nil {
			t.Fatal(err)
		}
	}
	if files := r.dataFiles("items"); len(files) > 8 {
		t.Errorf("it has %d files", len(files))
	}
}

func TestAParkedTableIsLetGo(t *testing.T) { inBubble(t, aParkedTableIsLetGo) }

func aParkedTableIsLetGo(t *testing.T) {
	r := newRig(t, "")
	r.commit(items().insert(item(1, "a")))
	r.commit(items().ddl(event.Step{Kind: event.TableDropped}))
	r.beat(time.Minute)
	if indexes := must(filepath.Glob(filepath.Join(r.dir, ".index", "*"))); len(indexes) > 0 || len(r.report.Parked) != 1 {
		t.Errorf("indexes %v, report %+v", indexes, r.report)
	}
	r.sql("DELETE FROM iceberg_tables WHERE table_namespace = 'public'")
	if r.beat(time.Minute); len(r.report.Parked)+len(r.report.Untended) > 0 {
		t.Errorf("once it is dropped: %+v", r.report)
	}
}

// What a reader opens, and what the store holds, must not grow with the number of commits.
func TestCommitsLeaveNoTrail(t *testing.T) { inBubble(t, commitsLeaveNoTrail) }

func commitsLeaveNoTrail(t *testing.T) {
	const retention = 10 // commits
	r, table, files := newRig(t, fmt.Sprintf("snapshot_retention=%dm", retention)), items(), simbucket.New(1)
	r.files = files
	rows := map[int]string{}
	var mostRequests, mostFiles, mostMetadata int64
	for minute := range testenv.Rounds(120, 5000) {
		time.Sleep(time.Minute)
		old := 7919 % (minute + 1)
		rows[minute], rows[old/2] = item(minute, "new"), item(old/2, fmt.Sprint(minute))
		r.commit(table.insert(item(minute, "new")), table.update("", rows[old/2]))
		if minute%7 != 0 {
			continue
		}
		var stored int64
		for object := range files.List(t.Context(), "", "") {
			if stored++; strings.HasSuffix(object.Name, ".json") {
				mostMetadata = max(mostMetadata, object.Size)
			}
		}
		snapshot := r.load("items").Metadata.CurrentSnapshot()
		summary := snapshot.Summary.Properties
		manifests := must(iceberg.ReadManifestList(bytes.NewReader(must(r.lake().Files.Get(t.Context(), snapshot.ManifestList)))))
		mostFiles = max(mostFiles, stored)
		mostRequests = max(mostRequests, int64(len(manifests)+summary.GetInt("total-data-files", 0)+summary.GetInt("total-delete-files", 0)))
	}
	r.want("items", slices.Collect(maps.Values(rows))...)
	indexes := must(filepath.Glob(filepath.Join(r.dir, ".index", "*", "*")))
	t.Logf("at most: a reader opens %d files, the store has %d, and a metadata file %d bytes; %d indexes", mostRequests, mostFiles, mostMetadata, len(indexes))
	if mostRequests > 2+8+8+8 || mostFiles > 25*retention || mostMetadata > 2000*retention || len(indexes) > 8 {
		t.Error("that is too much")
	}
}
