package lakerow

import (
	"encoding/binary"
	"math"
	"math/big"
	"math/bits"
	"strings"

	"github.com/parquet-go/parquet-go"
)

// The most digits that Iceberg stores in an int32, and in an int64.
const int32Digits, int64Digits = 9, 18

func decimalStorage(precision int) parquet.Type {
	switch {
	case precision <= int32Digits:
		return parquet.Int32Type
	case precision <= int64Digits:
		return parquet.Int64Type
	default:
		return parquet.FixedLenByteArrayType(decimalBytes(precision))
	}
}

// decimalBytes returns the fewest bytes that hold so many digits and a sign.
func decimalBytes(precision int) int {
	return int(math.Ceil((float64(precision)*(math.Ln10/math.Ln2) + 1) / 8))
}

// An int128 is in two's complement.
type int128 struct{ hi, lo uint64 }

func (n int128) withDigit(digit byte) int128 {
	hi, lo := bits.Mul64(n.lo, 10)
	lo, carry := bits.Add64(lo, uint64(digit), 0)
	return int128{n.hi*10 + hi + carry, lo}
}

// appendLow appends the size lowest bytes, most significant first.
func (n int128) appendLow(dst []byte, size int) []byte {
	var b [16]byte
	binary.BigEndian.PutUint64(b[:], n.hi)
	binary.BigEndian.PutUint64(b[8:], n.lo)
	return append(dst, b[len(b)-size:]...)
}

// parseDecimal returns text times ten to the scale, if t holds it exactly.
func parseDecimal(text []byte, t Type) (n int128, ok bool) {
	negative := text[0] == '-'
	if negative {
		text = text[1:]
	}
	digits, places := 0, -1 // that count; after the point
	for _, c := range text {
		switch {
		case c == '.' && places < 0:
			places = 0
			continue
		case c-'0' > 9, places == t.Scale && c != '0':
			return n, false
		case places == t.Scale:
			continue
		case places >= 0:
			places++
		}
		if n = n.withDigit(c - '0'); digits > 0 || c != '0' {
			digits++
		}
	}
	for range t.Scale - max(places, 0) {
		if n = n.withDigit(0); digits > 0 {
			digits++
		}
	}
	if negative {
		lo, borrow := bits.Sub64(0, n.lo, 0)
		n = int128{-n.hi - borrow, lo}
	}
	return n, len(text) > 0 && digits <= t.Precision
}

// appendDecimal appends v with all the digits of its scale.
func appendDecimal(dst []byte, v parquet.Value, scale int) []byte {
	var n big.Int
	if v.Kind() != parquet.FixedLenByteArray {
		n.SetInt64(integer(v))
	} else if b := v.ByteArray(); n.SetBytes(b).Bit(8*len(b)-1) == 1 {
		n.Sub(&n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(b))))
	}
	digits, negative := strings.CutPrefix(n.String(), "-")
	if negative {
		dst = append(dst, '-')
	}
	digits = strings.Repeat("0", max(scale+1-len(digits), 0)) + digits
	if dst = append(dst, digits[:len(digits)-scale]...); scale > 0 {
		dst = append(append(dst, '.'), digits[len(digits)-scale:]...)
	}
	return dst
}

// integer reads either width, since a file may be older than its field's type.
func integer(v parquet.Value) int64 {
	if v.Kind() == parquet.Int32 {
		return int64(v.Int32())
	}
	return v.Int64()
}

func parseInteger(text []byte) (n int64, ok bool) {
	negative := text[0] == '-'
	if negative {
		text = text[1:]
	}
	if len(text) == 0 || len(text) > len("9223372036854775808") {
		return 0, false
	}
	var u uint64
	for _, c := range text {
		if c-'0' > 9 {
			return 0, false
		}
		u = u*10 + uint64(c-'0')
	}
	if negative {
		return -int64(u), u <= 1<<63
	}
	return int64(u), u < 1<<63
}
