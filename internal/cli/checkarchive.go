package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/sources"
)

func checkArchive(ctx context.Context, p *pipeline.Pipeline) (sources.Report, error) {
	archive, folder := p.Options.Archive, p.ArchiveFolder()
	store := archive.Bucket
	if above := nearest(folder); above != folder { // try its file system, and leave no folder behind
		scratch, err := os.MkdirTemp(above, ".walrill-check-")
		if err != nil {
			return sources.Report{}, fmt.Errorf("the folder cannot be made: %w; mount its volume, or name one that this user may write", err)
		}
		defer os.RemoveAll(scratch)
		store = bucket.Dir(scratch)
	}
	if err := bucket.Probe(ctx, store); err != nil {
		return sources.Report{}, err
	}
	report := reportOK("the store lets only one writer create an object, also in a race")
	switch stats, err := archive.Stats(ctx); {
	case errors.Is(err, walrill.ErrNotLog):
		report.Findings = append(report.Findings, sources.Finding{Text: "it holds no log yet"})
	case err != nil:
		return report, err
	default:
		report.Findings = append(report.Findings, sources.Finding{
			Text: fmt.Sprintf("it holds a log from position %d to %d, last written in epoch %d", stats.Oldest, stats.Position, stats.Epoch),
		})
	}
	if folder != "" && p.Dir != "" && device(folder) == device(endpoint.Absolute(p.Dir)) {
		report.Findings = append(report.Findings, sources.Finding{
			Severity: sources.Caution, Text: "it is on the data directory's file system, and would be lost with that", Remedy: "name a folder on another volume, and see that it is mounted",
		})
	}
	return report, nil
}

// nearest returns an absolute path if it exists, and else the closest folder above it that does.
func nearest(path string) string {
	if _, err := os.Stat(path); err == nil || !filepath.IsAbs(path) || path == "/" {
		return path
	}
	return nearest(filepath.Dir(path))
}

// device names the file system that has an absolute path, or would have it.
func device(path string) uint64 {
	var info unix.Stat_t
	_ = unix.Stat(nearest(path), &info) // at worst a caution is missed
	return uint64(info.Dev)             //nolint:unconvert // it has 32 bits on macOS
}
