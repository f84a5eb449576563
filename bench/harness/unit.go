package harness

import (
	"math"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
)

// A Unit says how a figure is printed, and which way is better.
type Unit struct {
	Format       func(float64) string
	LessIsBetter bool
}

// Rate is so many things a second.
func Rate(things string) Unit {
	return Unit{Format: func(v float64) string { return scaled(v) + things + "/s" }}
}

// Cost is a plain number that should be small, such as "% of a core".
func Cost(label string) Unit {
	return Unit{Format: func(v float64) string { return digits(v) + " " + label }, LessIsBetter: true}
}

// Seconds is a length of time that should be short.
func Seconds() Unit {
	return Unit{LessIsBetter: true, Format: func(v float64) string {
		return time.Duration(math.Round(rounded(v) * float64(time.Second))).String()
	}}
}

// Bytes is a size that should be small.
func Bytes() Unit {
	return Unit{LessIsBetter: true, Format: func(v float64) string { return humanize.IBytes(uint64(max(v, 0))) }}
}

func (u Unit) better(a, b float64) bool {
	if u.LessIsBetter {
		return a < b
	}
	return a > b
}

// scaled returns v with a space and its SI prefix, if it needs one.
func scaled(v float64) string {
	switch v = rounded(v); {
	case v >= 1e9:
		return digits(v/1e9) + " G "
	case v >= 1e6:
		return digits(v/1e6) + " M "
	case v >= 1e3:
		return digits(v/1e3) + " k "
	}
	return digits(v) + " "
}

func digits(v float64) string { return strconv.FormatFloat(rounded(v), 'f', -1, 64) }

// rounded keeps three significant digits, which is more than repeats agree on.
func rounded(v float64) float64 {
	r, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'e', 2, 64), 64)
	return r
}
