package lakerow

import (
	"bytes"
	"time"
)

const (
	microsPerDay = 86_400_000_000
	// Every reader knows the years 1 to 9999. These are their ends, in days since 1970.
	firstDay, lastDay = -719_162, 2_932_896

	dateLayout, clockLayout = "2006-01-02", "15:04:05.999999"
)

// pair reads two digits, or returns a number that is too large for any of their uses.
func pair(b []byte) int {
	if b[0]-'0' > 9 || b[1]-'0' > 9 {
		return 10_000
	}
	return int(b[0]-'0')*10 + int(b[1]-'0')
}

// parseDate returns the days since 1970.
func parseDate(b []byte) (days int64, ok bool) {
	if len(b) != len(dateLayout) || b[4] != '-' || b[7] != '-' {
		return 0, false
	}
	year, month, day := pair(b)*100+pair(b[2:]), pair(b[5:]), pair(b[8:])
	t := time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC)
	ok = 1 <= year && year <= 9999 && 1 <= month && month <= 12 && 1 <= day && day <= 31 && (day <= 28 || t.Day() == day)
	return t.Unix() / 86_400, ok
}

// parseClock returns the microseconds since midnight.
func parseClock(b []byte) (micros int64, ok bool) {
	const whole = len("15:04:05")
	if len(b) < whole || len(b) > len(clockLayout) || b[2] != ':' || b[5] != ':' || len(b) > whole && b[whole] != '.' {
		return 0, false
	}
	hour, minute, second := pair(b), pair(b[3:]), pair(b[6:])
	micros = int64(hour*3600 + minute*60 + second)
	for i := whole + 1; i < len(clockLayout); i++ {
		if micros *= 10; i < len(b) {
			if b[i]-'0' > 9 {
				return 0, false
			}
			micros += int64(b[i] - '0')
		}
	}
	return micros, hour < 24 && minute < 60 && second < 60
}

// parseTimestamp returns the microseconds since 1970.
func parseTimestamp(b []byte, zoned bool) (micros int64, ok bool) {
	const date = len(dateLayout)
	b, utc := bytes.CutSuffix(b, []byte("Z"))
	if len(b) <= date || b[date] != 'T' || utc != zoned {
		return 0, false
	}
	days, dated := parseDate(b[:date])
	micros, ok = parseClock(b[date+1:])
	return days*microsPerDay + micros, ok && dated
}

// beyond returns the first or the last microsecond of the years 1 to 9999, if text
// is a date or a timestamp that lies beyond it.
func beyond(text []byte) (micros int64, ok bool) {
	switch year, _, dated := bytes.Cut(text, []byte("-")); {
	case string(text) == "-infinity", bytes.HasSuffix(text, []byte(" BC")):
		return firstDay * microsPerDay, true
	case string(text) == "infinity", dated && len(year) > 4 && len(bytes.Trim(year, "0123456789")) == 0:
		return (lastDay+1)*microsPerDay - 1, true
	}
	return 0, false
}

func appendTime(dst []byte, micros int64, layout string) []byte {
	return append(time.UnixMicro(micros).UTC().AppendFormat(append(dst, '"'), layout), '"')
}
