package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/walrill/walrill"
	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/internal/cli/endpoint"
	"github.com/walrill/walrill/internal/cli/pipeline"
	"github.com/walrill/walrill/sources"
)

func checkArchive(ctx context.Context, p *pipeline.Pipeline) (sources.Report, error) {
	archive := p.Options.Archive
	if err := bucket.Probe(ctx, archive.Bucket); err != nil {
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
	if folder := p.ArchiveFolder(); folder != "" && p.Dir != "" && device(folder) == device(endpoint.Absolute(p.Dir)) {
		report.Findings = append(report.Findings, sources.Finding{
			Severity: sources.Caution, Text: "it is on the data directory's file system, and would be lost with that", Remedy: "name a folder on another volume, and see that it is mounted",
		})
	}
	return report, nil
}

// device names the file system that has an absolute path, or would have it.
func device(path string) uint64 {
	var info unix.Stat_t
	for unix.Stat(path, &info) != nil && path != "/" {
		path = filepath.Dir(path)
	}
	return uint64(info.Dev) //nolint:unconvert // it has 32 bits on macOS
}
