package rowstruct

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var timeLayouts = [...]string{"2006-01-02T15:04:05", time.DateOnly, time.RFC3339, time.DateTime, time.DateTime + "Z07"}

// parseTime reads a date, a timestamp or a time of day. One with no zone is in UTC, a
// time of day is in the year 2000, and MySQL's zero date is the zero Time, as with drivers.
func parseTime(text string) (time.Time, bool) {
	for _, layout := range timeLayouts {
		if t, err := time.Parse(layout, text); err == nil {
			return t.UTC(), true
		}
	}
	if t, err := time.Parse(time.TimeOnly, text); err == nil {
		return t.AddDate(2000, 0, 0), true
	}
	if strings.HasPrefix(text, "0000-00-00") && strings.Trim(text, "0-: .") == "" {
		return time.Time{}, true
	}
	return parseFarTime(text)
}

// parseFarTime reads PostgreSQL's text for a year before 1 or after 9999.
func parseFarTime(text string) (time.Time, bool) {
	text, bc := strings.CutSuffix(text, " BC")
	digits, rest, _ := strings.Cut(text, "-")
	year, err := strconv.Atoi(digits)
	if err != nil || !bc && year <= 9999 {
		return time.Time{}, false
	}
	if bc {
		year = 1 - year
	}
	t, ok := parseTime("2000-" + rest) // a leap year, which has every day
	return t.AddDate(year-2000, 0, 0), ok
}

// An interval has the three parts that PostgreSQL keeps apart.
type interval struct{ months, days, micros int64 }

var isoInterval = regexp.MustCompile(`^P(?:(-?\d+)Y)?(?:(-?\d+)M)?(?:(-?\d+)D)?(?:T(?:(-?\d+)H)?(?:(-?\d+)M)?(?:(-?[\d.]+)S)?)?$`)

func parseInterval(text string) (interval, bool) {
	parts := isoInterval.FindStringSubmatch(text)
	if parts == nil {
		return interval{}, false
	}
	var n [5]int64
	for i := range n {
		n[i], _ = strconv.ParseInt(parts[i+1], 10, 64) // 0 if it is left out
	}
	seconds, _ := strconv.ParseFloat(parts[6], 64) // below 60, so no digit is lost
	return interval{12*n[0] + n[1], n[2], (60*n[3]+n[4])*60e6 + int64(math.Round(seconds*1e6))}, true
}

// duration counts a month as 30 days, as pgx does. It reports false if that is too long.
func (i interval) duration() (time.Duration, bool) {
	days := 30*i.months + i.days
	fits := math.Abs(float64(days)*86400e9+float64(i.micros)*1e3) < math.MaxInt64
	return time.Duration(days)*24*time.Hour + time.Duration(i.micros)*time.Microsecond, fits
}

// String is in PostgreSQL's default style, which is the one that a Scan reads.
func (i interval) String() string {
	var parts []string
	plus := "" // what follows a negative part has its sign
	for _, p := range [...]struct {
		n    int64
		unit string
	}{{i.months / 12, "year"}, {i.months % 12, "mon"}, {i.days, "day"}} {
		if p.n == 0 {
			continue
		}
		if p.n != 1 {
			p.unit += "s"
		}
		if p.n < 0 {
			parts, plus = append(parts, fmt.Sprint(p.n, " ", p.unit)), "+"
		} else {
			parts, plus = append(parts, fmt.Sprint(plus, p.n, " ", p.unit)), ""
		}
	}
	if micros, sign := i.micros, plus; micros != 0 || parts == nil {
		if micros < 0 {
			micros, sign = -micros, "-"
		}
		clock := fmt.Sprintf("%s%02d:%02d:%02d", sign, micros/3600e6, micros/60e6%60, micros/1e6%60)
		parts = append(parts, clock+strings.TrimRight(fmt.Sprintf(".%06d", micros%1e6), ".0"))
	}
	return strings.Join(parts, " ")
}
