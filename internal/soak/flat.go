package soak

import (
	"fmt"
	"slices"
)

// A gauge is a quantity that must not grow with time. Late may exceed early by
// slack plus a share of early.
type gauge struct {
	name  string
	slack float64
	share float64
}

var (
	liveHeap    = gauge{"live heap, MiB", 3, 0.15}
	resident    = gauge{"anonymous memory, MiB", 12, 0.25}
	goroutines  = gauge{"goroutines", 8, 0}
	descriptors = gauge{"descriptors", 6, 0}
	mappings    = gauge{"mappings", 16, 0}
	diskSpace   = gauge{"data directory, MiB", 1, 0}
)

// fewestSamples leaves five in each third.
const fewestSamples = 15

// A trend is the verdict on one gauge.
type trend struct {
	early, late, limit, peak float64
}

func (t trend) flat() bool { return t.late <= t.limit }

// judge compares the last third of evenly spaced samples with the first.
//
// Each third counts by its lower quartile. A backlog or a large transaction
// rightly lifts many samples for a while, but only a leak lifts the floor.
func (g gauge) judge(samples []float64) (trend, error) {
	if len(samples) < fewestSamples {
		return trend{}, fmt.Errorf("%d samples are too few to judge; it takes %d", len(samples), fewestSamples)
	}
	third := len(samples) / 3
	early, late := lowerQuartile(samples[:third]), lowerQuartile(samples[len(samples)-third:])
	return trend{early: early, late: late, limit: early*(1+g.share) + g.slack, peak: slices.Max(samples)}, nil
}

func lowerQuartile(samples []float64) float64 {
	return slices.Sorted(slices.Values(samples))[len(samples)/4]
}
