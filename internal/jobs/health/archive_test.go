package health

import (
	"strings"
	"testing"

	"github.com/walrill/walrill"
)

func TestAnArchiveThatFailsOrFallsBehindIsNotReady(t *testing.T) {
	for want, a := range map[string]walrill.ArchiveStats{
		"":                               {LagBytes: 100, LagSeconds: 1},
		"STUCK: archive: it is failing":  {Error: "s3://key:secret@bucket is down"},
		"STUCK: archive: it lacks the l": {LagBytes: 100, LagSeconds: 100},
	} {
		r := Diagnose(walrill.Stats{HostAlive: true, Archive: &a}, StuckAfter, nil)
		var got string
		for _, f := range r.Findings {
			got += f.String()
		}
		if r.Ready != (want == "") || !strings.HasPrefix(got, want) || strings.Contains(got+r.Archive.Error, "secret") {
			t.Errorf("%+v reads as %q; ready: %t", a, got, r.Ready)
		}
	}
}
