package health

import (
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/walrill/walrill"
)

func diagnoseArchive(s walrill.Stats, stuckAfter float64) Finding {
	a := s.Archive
	if a == nil || a.Error != "" && a.Error == s.Error { // the log's finding says that
		return Finding{}
	}
	lacks := fmt.Sprintf("it lacks the log's last %s, of up to %s ago", humanize.IBytes(uint64(a.LagBytes)), Seconds(a.LagSeconds))
	switch {
	case a.Error != "":
		return Finding{Stuck: true, Text: "it is failing: " + a.Error, Remedy: "It is retried. Until then nothing is delivered, and sources' databases keep their changes."}
	case a.LagBytes > 0 && !s.HostAlive:
		return Finding{Text: lacks, Remedy: "Start the host on this directory to upload that."}
	case a.LagBytes > 0 && a.LagSeconds >= stuckAfter:
		return Finding{Stuck: true, Text: lacks, Remedy: "Delivery waits for it. The store takes less than the log is given, or a first upload is under way."}
	}
	return Finding{}
}
