package latency

import "time"

// lagScale is how many times as wide the buckets of a LagRecorder are.
const lagScale = 1000

// A LagRecorder is a Recorder for longer times. Its first bucket ends at a millisecond.
type LagRecorder struct{ scaled Recorder }

// Observe counts d.
func (r *LagRecorder) Observe(d time.Duration) { r.scaled.Observe((d + lagScale - 1) / lagScale) }

// Histogram returns the counts so far.
func (r *LagRecorder) Histogram() Histogram {
	h := r.scaled.Histogram()
	h.Sum *= lagScale
	return h
}
