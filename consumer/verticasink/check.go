package verticasink

import (
	"context"
	"fmt"

	"github.com/walrill/walrill/internal/verticadb"
	"github.com/walrill/walrill/sources"
)

// Check logs in and looks for the table of cursors. It changes nothing.
func (s *Sink) Check(ctx context.Context) (report sources.Report, err error) {
	if s.err != nil {
		return report, s.err
	}
	conn, err := s.settings.endpoint.Connect(ctx)
	if err != nil {
		return report, err
	}
	defer conn.Close()
	cursors := s.settings.cursors()
	columns, err := (&session{conn: conn}).readColumns(ctx, cursors)
	if err != nil {
		return report, err
	}
	f := sources.Finding{Text: fmt.Sprintf("the cursors are in %s", cursors)}
	if len(columns) == 0 && s.settings.NoCreate {
		f = sources.Finding{
			Severity: sources.Problem, Text: fmt.Sprintf("%s does not exist, and no_create is set", cursors),
			Remedy: fmt.Sprintf("CREATE SCHEMA IF NOT EXISTS %s; CREATE TABLE %s %s", verticadb.Name(cursors.schema), cursors.sql(), cursorColumns),
		}
	} else if len(columns) == 0 {
		f.Text = fmt.Sprintf("%s will be created, which needs the privilege CREATE", cursors)
	}
	return sources.Report{Findings: []sources.Finding{f}}, nil
}
