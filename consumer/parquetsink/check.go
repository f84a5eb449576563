package parquetsink

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/walrill/walrill/bucket"
	"github.com/walrill/walrill/sources"
)

// place says where the files go, with no secret.
func (s *Sink) place() string { return strings.TrimPrefix(s.config.Bucket.String(), "file:") }

func (s *Sink) isFolder() bool { return strings.HasPrefix(s.config.Bucket.String(), "file:") }

// probe makes sure, once, that a store lets only one writer create a name.
func (s *Sink) probe(ctx context.Context) error {
	if s.probed || s.isFolder() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := bucket.Probe(ctx, s.config.Bucket)
	s.probed = err == nil
	return err
}

// Check reports whether files can be written, and who has written some. It fences nobody.
func (s *Sink) Check(ctx context.Context) (sources.Report, error) {
	if s.invalid != nil {
		return sources.Report{}, s.invalid
	}
	err := s.probe(ctx)
	if s.isFolder() {
		err = writable(s.place())
	}
	var last record
	if err == nil {
		last, err = s.ledger.peek(ctx)
	}
	if err != nil {
		return sources.Report{}, fmt.Errorf("parquet %s: %w", s.place(), err)
	}
	findings := []sources.Finding{{Text: s.place() + " can be written"}}
	if history, position, err := last.Cursor.Split(); err == nil {
		findings = append(findings, sources.Finding{Text: fmt.Sprintf("it holds the history of log %s up to position %d", history.Log(), position)})
	}
	if err := s.ledger.admit(last, ""); err != nil {
		findings = append(findings, sources.Finding{Severity: sources.Problem, Text: err.Error()})
	}
	return sources.Report{Findings: findings}, nil
}

// writable makes nothing, where a probe would leave the folder behind.
func writable(dir string) error {
	info, err := os.Stat(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir):
		return writable(filepath.Dir(dir))
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s is not a folder", dir)
	}
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return fmt.Errorf("%s: %w; name a folder that this user may write", dir, err)
	}
	return nil
}
