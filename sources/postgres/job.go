package postgres

import (
	"fmt"
	"slices"
	"time"
)

// A job is a copy of one table's rows, pending or under way. A table's jobs run one at a time.
type job struct {
	Where []string `json:"where,omitempty"`
	For   string   `json:"for,omitempty"` // the consumer of a refill
	// Whole says that consumers lack rows until the job ends, in a Loaded.
	Whole       bool `json:"whole,omitempty"`
	Incremental bool `json:"incremental,omitempty"` // nobody waits for it, and it can be steered
	Paused      bool `json:"paused,omitempty"`
	Truncate    bool `json:"truncate,omitempty"` // a Truncate must precede the next row
	Begun       bool `json:"begun,omitempty"`    // a row is in the log
	// Order is set once the table is split by its key. Spans are the parts that are left.
	Order keyOrder `json:"order,omitempty"`
	Spans []span   `json:"spans,omitempty"`

	served  time.Time // when its last pass ended
	retryAt time.Time
	asked   time.Time // see outlast
	writers []writer

	rows, estimate int64 // for show
}

// Required implements [sourcekit.Job].
func (j *job) Required() bool { return !j.Incremental }

// SetPaused implements [sourcekit.Job].
func (j *job) SetPaused(paused bool) { j.Paused = paused }

func newRefill(consumer string) *job { return &job{For: consumer, Whole: true, Truncate: true} }

// nextJob returns the job whose turn it is, or nil.
func (t *tableState) nextJob() *job {
	if i := slices.IndexFunc(t.jobs, (*job).Required); i >= 0 {
		return t.jobs[i]
	}
	if len(t.jobs) == 0 || t.jobs[0].Paused {
		return nil
	}
	return t.jobs[0]
}

// load returns the job that gives every consumer all of t's rows, or nil.
func (t *tableState) load() *job {
	if len(t.jobs) > 0 && t.jobs[0].Whole && t.jobs[0].For == "" {
		return t.jobs[0]
	}
	return nil
}

// awaitsTruncate reports whether all that the log has of t is about to be replaced.
func (t *tableState) awaitsTruncate() bool {
	return t.Held || t.load() != nil && t.load().Truncate
}

// setJobs saves t's jobs.
func (s *state) setJobs(t *tableState, jobs []*job) {
	key := jobKeys.Key(fmt.Sprint(t.OID))
	if t.jobs = jobs; len(jobs) == 0 {
		t.jobs = nil
		key.Delete(&s.edits)
	} else {
		key.Put(&s.edits, jobs)
	}
	if delete(s.busy, t.OID); t.jobs != nil && !t.Held {
		s.busy[t.OID] = t
		signal(s.work)
	}
	if t.copy != nil && t.copy.job != t.nextJob() {
		t.copy = nil
	}
	if t.copy == nil && !t.halfCopied() {
		s.dropStrays(t)
	}
}

func (t *tableState) halfCopied() bool {
	return slices.ContainsFunc(t.jobs, func(j *job) bool { return j.Order != nil })
}

func (s *state) dropJob(t *tableState, done *job) {
	s.setJobs(t, slices.DeleteFunc(slices.Clone(t.jobs), func(j *job) bool { return j == done }))
}

// refills returns t's refills, to be done from their start.
func (t *tableState) refills() (jobs []*job) {
	for _, j := range t.jobs {
		if j.For != "" {
			jobs = append(jobs, newRefill(j.For))
		}
	}
	return jobs
}

// reload plans a Truncate and a copy of the whole table, ahead of its other jobs.
func (s *state) reload(t *tableState, where ...string) {
	t.Copied, t.Dropped, t.Loose, t.Held, t.Missed = true, nil, false, false, ""
	partial := slices.DeleteFunc(slices.Clone(t.jobs), func(j *job) bool { return j.Whole })
	s.setJobs(t, slices.Concat([]*job{{Where: where, Whole: true, Truncate: !t.bare}}, t.refills(), partial))
	s.dropStrays(t)
	s.save(t)
}

// refill plans a reload for one consumer. One that is under way for it starts over.
func (s *state) refill(t *tableState, consumer string) {
	others := slices.DeleteFunc(slices.Clone(t.jobs), func(j *job) bool { return j.For == consumer })
	s.setJobs(t, append(others, newRefill(consumer)))
	t.Copied = true
	s.save(t)
}

// copying reports whether a job is pending that WaitSource waits for.
func (s *state) copying() bool {
	for _, t := range s.busy {
		if slices.ContainsFunc(t.jobs, (*job).Required) {
			return true
		}
	}
	return false
}
