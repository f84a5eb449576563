package icetable

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go/table"
)

const (
	// maxSmall is how many files of under half the full size a table may have.
	maxSmall = 8
	// A file is written anew once this share of its rows is deleted, unless those are few.
	deadShare, fewDead = 0.25, 10_000
	// compactBytes bounds one compaction, and so the delay of the next commit.
	compactBytes = 4 * fileBytes
	// sweepCommits is the least number of commits between two sweeps.
	sweepCommits = 16
)

// Untidy returns the files whose live rows should be written anew, together.
func (c *Content) Untidy() (files []*DataFile) {
	var small, rotten []*DataFile
	for _, f := range c.Files {
		if f.dead >= fewDead && float64(f.dead) >= deadShare*float64(f.Rows) {
			rotten = append(rotten, f)
		} else if f.stored.FileSizeBytes() < fileBytes/2 {
			small = append(small, f)
		}
	}
	if len(small) > maxSmall {
		// The smaller half, and each that is not much larger than all before it. So a
		// row is copied into ever larger files, and seldom.
		slices.SortFunc(small, func(a, b *DataFile) int { return cmp.Compare(a.Live(), b.Live()) })
		var rows int64
		for i, f := range small {
			if i >= len(small)-maxSmall/2 && f.Live() > 2*rows {
				break
			}
			files, rows = append(files, f), rows+f.Live()
		}
	}
	files = append(files, rotten...)
	var size int64
	for i, f := range files {
		if size += f.stored.FileSizeBytes(); size >= compactBytes {
			return files[:i+1]
		}
	}
	return files
}

// tended is false if the table's owner has told all writers to delete nothing.
func (t *Table) tended() bool { return t.Metadata.Properties().GetBool("gc.enabled", true) }

// expiry removes the snapshots that no reader has begun with for as long as retention.
// Those that a branch or a tag names stay.
func (t *Table) expiry(retention time.Duration) (updates []table.Update) {
	snapshots := t.Metadata.Snapshots()
	ended := make(map[int64]int64, len(snapshots))
	for _, s := range snapshots {
		if ended[s.SnapshotID] = max(ended[s.SnapshotID], s.TimestampMs); s.ParentSnapshotID != nil {
			ended[*s.ParentSnapshotID] = max(ended[*s.ParentSnapshotID], s.TimestampMs)
		}
	}
	for _, ref := range t.Metadata.Refs() {
		delete(ended, ref.SnapshotID)
	}
	cutoff := time.Now().Add(-retention).UnixMilli()
	for _, s := range snapshots {
		if end, ok := ended[s.SnapshotID]; ok && end <= cutoff {
			// Older catalogs take only one in an update.
			updates = append(updates, table.NewRemoveSnapshotsUpdate([]int64{s.SnapshotID}, false))
		}
	}
	if !t.tended() {
		return nil
	}
	return updates
}

// Rest is the upkeep of a table that has had no commit for as long as retention.
func (t *Table) Rest(ctx context.Context, retention time.Duration) error {
	if time.Since(time.UnixMilli(t.Metadata.LastUpdatedMillis())) < retention {
		return nil
	}
	expiry := t.expiry(retention)
	if len(expiry) == 0 {
		return t.Sweep(ctx) // a crash may have come between the two
	}
	if err := t.swap(ctx, expiry); err != nil {
		return err
	}
	return t.sweep(ctx)
}

// Sweep deletes, at its first call and then now and again, the files
// of expired snapshots and of commits that failed. It reads every snapshot's manifests,
// so it lets as many commits pass as there are snapshots.
func (t *Table) Sweep(ctx context.Context) error {
	if t.commits() == 0 || t.swept > 0 && t.commits()-t.swept < max(sweepCommits, len(t.Metadata.Snapshots())) {
		return nil
	}
	return t.sweep(ctx)
}

func (t *Table) sweep(ctx context.Context) error {
	if t.swept = t.commits(); !t.tended() {
		return nil
	}
	reached, err := t.reachable(ctx)
	if err != nil {
		return err
	}
	for _, folder := range []string{dataFolder, metadataFolder} {
		prefix := t.filePrefix(folder)
		for location, err := range t.lake.Files.List(ctx, prefix) {
			if err != nil {
				return err
			}
			digits, _, _ := strings.Cut(strings.TrimPrefix(location, prefix), "-")
			if commit, err := strconv.Atoi(digits); err != nil || commit > t.commits() || reached[path.Base(location)] {
				continue
			}
			if err := t.lake.Files.Delete(ctx, location); err != nil {
				return err
			}
		}
	}
	return nil
}

// reachable returns the names of all snapshots' files. It leaves out their folders,
// which another writer may spell differently.
func (t *Table) reachable(ctx context.Context) (map[string]bool, error) {
	reached, read := map[string]bool{}, map[string]bool{}
	for _, s := range t.Metadata.Snapshots() {
		reached[path.Base(s.ManifestList)] = true
		manifests, err := t.readList(ctx, &s)
		if err != nil {
			return nil, err
		}
		for _, m := range manifests {
			if read[m.FilePath()] {
				continue
			}
			read[m.FilePath()], reached[path.Base(m.FilePath())] = true, true
			entries, err := t.readManifest(ctx, m)
			if err != nil {
				return nil, err
			}
			for _, entry := range entries {
				reached[path.Base(entry.DataFile().FilePath())] = true
			}
		}
	}
	return reached, nil
}
