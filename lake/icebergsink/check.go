package icebergsink

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/walrill/walrill/sources"
)

// Check tests that the catalog answers, that the local directories may be written, and that
// the tables which this consumer has made can be read and kept up to date. It changes nothing.
func (s *Sink) Check(ctx context.Context) (report sources.Report, err error) {
	if err := s.connect(ctx); err != nil {
		return report, explain(ctx, err)
	}
	add := func(severity sources.Severity, remedy, format string, args ...any) {
		report.Findings = append(report.Findings, sources.Finding{Severity: severity, Text: fmt.Sprintf(format, args...), Remedy: remedy})
	}
	if dir := s.settings.dir; dir == "" {
		add(sources.OK, "", "the catalog at %s answers", s.settings.rest.URL)
		if _, err := s.settings.openBucket("warehouse"); err != nil {
			add(sources.Problem, "", "the tables' files cannot be reached: %v", err)
		}
	} else if err := mayWrite(dir); err != nil {
		add(sources.Problem, "name a directory that this user may write or create", "%s cannot be written: %v", dir, err)
		return report, nil
	} else {
		add(sources.OK, "", "%s may be written", dir)
	}
	if err := mayWrite(s.settings.IndexDir); err != nil {
		add(sources.Problem, "name another directory with the parameter index_dir", "%s, for the indexes of keys, cannot be written: %v", s.settings.IndexDir, err)
	}

	v, err := loadInventory(ctx, s.lake, s.settings.inventoryName())
	if err != nil {
		return report, explain(ctx, err)
	}
	history, _, _ := v.Cursor.Split()
	sound := 0
	for _, e := range v.Tables {
		if e.Dropped || e.UUID == "" {
			continue
		}
		t := &table{entry: e, settings: s.settings, lake: s.lake}
		err := t.locate(ctx, history.Log())
		if err == nil && t.loss != "" {
			err = lossError(t.loss)
		} else if err == nil {
			err = t.readBase(ctx, false) // with no second look, since its writer may be at work
		}
		if err := t.holdFor(err, mark{}); err != nil {
			add(sources.Problem, "", "%v", err)
		} else if t.Hold != nil {
			add(sources.Caution, "", "%s %s, so it will be loaded again", t.Want, t.Hold.Cause)
		} else {
			sound++
		}
	}
	if sound > 0 {
		add(sources.OK, "", "tables that can be read and kept up to date: %d", sound)
	}
	return report, explain(ctx, ctx.Err())
}

// mayWrite looks at the nearest directory that exists.
func mayWrite(dir string) error {
	err := unix.Access(dir+"/.", unix.W_OK)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		return mayWrite(parent)
	}
	return err
}
