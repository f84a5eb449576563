package runner

import (
	"errors"
	"testing"
	"time"

	"github.com/walrill/walrill"
)

func TestOnlyAnEarlyFailureOfAnOperatorsStartKeepsTheProcess(t *testing.T) {
	refused, done := errors.New("refused"), make(chan struct{})
	close(done)
	for name, c := range map[string]struct {
		asked bool
		ran   time.Duration
		err   error
		want  bool
	}{
		"after a reload":      {true, time.Second, refused, true},
		"at the first start":  {false, time.Second, refused, false},
		"long after a reload": {true, time.Hour, refused, false},
		"at its until":        {true, time.Second, nil, false},
		"the log has failed":  {true, time.Second, walrill.ErrFailed, false},
	} {
		j := &job{asked: c.asked, ended: time.Time{}.Add(c.ran), err: c.err, done: done}
		if j.misfired() != c.want {
			t.Errorf("%s: want %v", name, c.want)
		}
	}
}
