package progress

import (
	"testing"

	"github.com/walrill/walrill"
)

func TestAConsumerThatGathersIsNotBehindUntilItsFlushIsDue(t *testing.T) {
	for lag, late := range map[float64]bool{600: false, 960: true} {
		seen := new(Tracker).ObserveConsumer(walrill.ConsumerStats{Mode: walrill.ModeOnline, LagBytes: 1, LagSeconds: lag, GatherSeconds: 900}, true)
		if (seen.Trouble != "") != late || (seen.Task != nil) != late {
			t.Errorf("%v s behind: %+v", lag, seen)
		}
	}
}
