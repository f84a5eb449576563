package myrow

import "time"

// This file writes the server's packed decimals and times as its text.

// appendDigits appends the last n digits of v.
func appendDigits(dst []byte, v uint64, n int) []byte {
	dst = append(dst, "000000000"[:n]...)
	for i := len(dst) - 1; i >= len(dst)-n; i-- {
		dst[i], v = byte('0'+v%10), v/10
	}
	return dst
}

// appendDecimal reads big-endian groups of nine digits, with a shorter group
// at each end. The first bit is set in a positive number, and a negative one
// has all bits inverted. Leading zeros stay, as in a ZEROFILL column's text.
func appendDecimal(dst []byte, in *cursor, precision, scale int) []byte {
	if !in.more() || precision < scale {
		in.short = true
		return dst
	}
	var invert uint64
	if in.rest[0]&0x80 == 0 {
		dst, invert = append(dst, '-'), ^invert
	}
	sign := uint64(0x80)
	group := func(digits int) {
		if size := [...]int{0, 1, 1, 2, 2, 3, 3, 4, 4, 4}[digits]; size > 0 {
			v := (in.big(size) ^ invert ^ sign<<(8*size-8)) & (1<<(8*size) - 1)
			dst, sign = appendDigits(dst, v, digits), 0
		}
	}
	dst = append(dst, '0')
	whole := precision - scale
	group(whole % 9)
	for range whole / 9 {
		group(9)
	}
	if scale > 0 {
		dst = append(dst, '.')
	}
	for range scale / 9 {
		group(9)
	}
	group(scale % 9)
	return dst
}

// appendNumber appends a decimal's text without its leading zeros.
func appendNumber(dst, text []byte) []byte {
	if len(text) > 0 && text[0] == '-' {
		dst, text = append(dst, '-'), text[1:]
	}
	for len(text) > 1 && text[0] == '0' && text[1] != '.' {
		text = text[1:]
	}
	return append(dst, text...)
}

func appendDate(dst []byte, year, month, day uint64) []byte {
	dst = append(appendDigits(dst, year, 4), '-')
	dst = append(appendDigits(dst, month, 2), '-')
	return appendDigits(dst, day, 2)
}

func appendClock(dst []byte, hour, minute, second, micros uint64, digits int) []byte {
	if hour >= 100 {
		dst = appendDigits(dst, hour/100, 1)
	}
	dst = append(appendDigits(dst, hour, 2), ':')
	dst = append(appendDigits(dst, minute, 2), ':')
	if dst = appendDigits(dst, second, 2); digits > 0 {
		dst = appendDigits(append(dst, '.'), micros, 6)
		dst = dst[:len(dst)-6+digits]
	}
	return dst
}

// A fraction is stored in a byte for every two digits.
func fractionSize(digits int) (bytes int, micros uint64) {
	bytes = (digits + 1) / 2
	return bytes, [...]uint64{0, 10000, 100, 1}[bytes]
}

func readMicros(in *cursor, digits int) uint64 {
	size, unit := fractionSize(digits)
	return in.big(size) * unit
}

// readTime returns a TIME packed as hour:10 minute:6 second:6 micros:24, and
// negated if it is negative. Stored, it is offset by half its range.
func readTime(in *cursor, digits int) int64 {
	size, unit := fractionSize(digits)
	n := int64(in.big(3+size)) - 1<<(23+8*size)
	sign := int64(1)
	if n < 0 {
		n, sign = -n, -1
	}
	return sign * (n>>(8*size)<<24 | n&(1<<(8*size)-1)*int64(unit))
}

func appendTime(dst []byte, packed int64, digits int) []byte {
	if packed < 0 {
		dst, packed = append(dst, '-'), -packed
	}
	n := uint64(packed)
	return appendClock(dst, n>>36&1023, n>>30&63, n>>24&63, n&(1<<24-1), digits)
}

// appendDatetime takes year*13+month:17 day:5 hour:5 minute:6 second:6 micros:24.
func appendDatetime(dst []byte, n uint64, digits int) []byte {
	dst = append(appendDate(dst, n>>46/13, n>>46%13, n>>41&31), ' ')
	return appendClock(dst, n>>36&31, n>>30&63, n>>24&63, n&(1<<24-1), digits)
}

func appendTimestamp(dst []byte, seconds, micros uint64, digits int) []byte {
	if seconds == 0 && micros == 0 {
		return appendDatetime(dst, 0, digits)
	}
	year, month, day := time.Unix(int64(seconds), 0).UTC().Date()
	dst = append(appendDate(dst, uint64(year), uint64(month), uint64(day)), ' ')
	return appendClock(dst, seconds/3600%24, seconds/60%60, seconds%60, micros, digits)
}
