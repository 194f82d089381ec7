package codec

import (
	"bytes"
	"math"
	"math/bits"
	"strconv"

	"github.com/ringbus/ringbus/internal/text/nocopy"
)

// decimal is a number as it was written: digits × 10^exp.
type decimal struct {
	digits   uint64
	exp      int
	negative bool
	long     bool // it has too many digits to be held here, so only its text will do
}

const (
	maxDigits = 19      // as many as always fit in a uint64
	maxExp    = 1 << 30 // more than any payload has digits, so an exponent may be capped here

	eachByte = 0x0101010101010101
)

func isDigit(c byte) bool { return c-'0' <= 9 }

// scanDecimal reads a number in JSON's grammar at b[i], and returns its end, or -1 if there is none.
func scanDecimal(b []byte, i int) (n decimal, end int) {
	if i < len(b) && b[i] == '-' {
		n.negative = true
		i++
	}
	start := i
	for ; i < len(b) && isDigit(b[i]); i++ {
		n.digits = n.digits*10 + uint64(b[i]-'0')
	}
	count := i - start
	if count != 1 && (count == 0 || b[start] == '0') {
		return n, -1
	}
	if i < len(b) && b[i] == '.' {
		point := i + 1
		if n.digits, i = scanDigits(b, point, n.digits); i == point {
			return n, -1
		}
		n.exp = point - i
		count += i - point
	}
	if count > maxDigits {
		n.long = countSignificant(b[start:i]) > maxDigits
	}
	if i < len(b) && b[i]|0x20 == 'e' {
		var exp int
		exp, i = scanExponent(b, i+1)
		n.exp += exp
	}
	return n, i
}

// scanPlainFloat is a short cut for scanDecimal and fastFloat together. It returns
// an end of -1 unless b[i] starts a number with few enough digits and no exponent.
func scanPlainFloat(b []byte, i int) (f float64, end int) {
	var sign uint64
	if peek(b, i) == '-' {
		sign = 1
	}
	start := i + int(sign)
	var digits uint64
	for i = start; uint(i) < uint(len(b)) && isDigit(b[i]); i++ {
		digits = digits*10 + uint64(b[i]-'0')
	}
	count, places := i-start, 0
	if count != 1 && (count == 0 || b[start] == '0') {
		return 0, -1
	}
	if peek(b, i) == '.' {
		point := i + 1
		digits, i = scanDigits(b, point, digits)
		if places = i - point; places == 0 {
			return 0, -1
		}
	}
	switch {
	case count+places > maxDigits || peek(b, i)|0x20 == 'e':
		return 0, -1
	case digits <= 1<<53:
		f = float64(int64(digits)) / exactTens[places]
	default:
		f = wideFloat(digits, -places)
	}
	return math.Float64frombits(math.Float64bits(f) | sign<<63), i
}

var tens = [...]uint64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8}

// scanDigits appends the run of digits at b[i] to v, eight at a time. v may wrap around.
func scanDigits(b []byte, i int, v uint64) (uint64, int) {
	for i+8 <= len(b) {
		word := le.Uint64(b[i:]) ^ ('0' * eachByte)
		others := (word + 0x76*eachByte | word) & (0x80 * eachByte) // the lowest bit set is in the first byte above 9
		if others == 0 {
			v = v*1e8 + eightDigits(word)
			i += 8
			continue
		}
		n := bits.TrailingZeros64(others) >> 3
		return v*tens[n] + eightDigits(word<<8<<((56-8*n)&63)), i + n
	}
	for ; i < len(b) && isDigit(b[i]); i++ {
		v = v*10 + uint64(b[i]-'0')
	}
	return v, i
}

// eightDigits joins the digits in a word's bytes, the lowest byte first, in pairs, then fours, then all.
func eightDigits(word uint64) uint64 {
	word = word * (10<<8 + 1) >> 8 & 0x00ff00ff00ff00ff
	word = word * (100<<16 + 1) >> 16 & 0x0000ffff0000ffff
	return word * (10000<<32 + 1) >> 32
}

func countSignificant(mantissa []byte) int {
	for len(mantissa) > 0 && (mantissa[0] == '0' || mantissa[0] == '.') {
		mantissa = mantissa[1:]
	}
	if bytes.IndexByte(mantissa, '.') >= 0 {
		return len(mantissa) - 1
	}
	return len(mantissa)
}

func scanExponent(b []byte, i int) (exp, end int) {
	sign := 1
	if i < len(b) && (b[i] == '-' || b[i] == '+') {
		if b[i] == '-' {
			sign = -1
		}
		i++
	}
	start := i
	for ; i < len(b) && isDigit(b[i]); i++ {
		exp = min(exp*10+int(b[i]-'0'), maxExp)
	}
	if i == start {
		return 0, -1
	}
	return sign * exp, i
}

// exactTens are the powers of ten that a float64 holds exactly.
var exactTens = [...]float64{
	1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11,
	1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22,
}

// fives are the powers of five that fit in a uint64.
var fives = func() (powers [28]uint64) {
	powers[0] = 1
	for i := 1; i < len(powers); i++ {
		powers[i] = 5 * powers[i-1]
	}
	return powers
}()

// fastFloat returns the float64 nearest to n, if one exact operation and one rounding give it.
func (n decimal) fastFloat() (f float64, ok bool) {
	switch {
	case n.long:
		return 0, false
	case n.digits <= 1<<53 && uint(-n.exp) < uint(len(exactTens)):
		f = float64(int64(n.digits)) / exactTens[-n.exp]
	case n.digits != 0 && -len(fives) < n.exp && n.exp < len(fives):
		f = wideFloat(n.digits, n.exp)
	default:
		return 0, false
	}
	var sign uint64
	if n.negative {
		sign = 1 << 63
	}
	return math.Float64frombits(math.Float64bits(f) | sign), true
}

// wideFloat rounds digits × 5^exp × 2^exp. It works out the top 62 bits or more
// exactly and sets the lowest if any bit below them is set, which rounds as the whole would.
func wideFloat(digits uint64, exp int) float64 {
	power := fives[max(exp, -exp)]
	digitsShift, powerShift := bits.LeadingZeros64(digits), bits.LeadingZeros64(power)
	digits <<= digitsShift & 63
	power <<= powerShift & 63

	var top, rest uint64
	scale := exp - digitsShift
	if exp < 0 {
		top, rest = bits.Div64(digits>>1, digits<<63, power)
		scale += powerShift - 63
	} else {
		top, rest = bits.Mul64(digits, power)
		scale += 64 - powerShift
	}
	if rest != 0 {
		top |= 1
	}
	half := float64(int64(top>>1 | top&1)) // a signed conversion is one instruction
	return half * math.Float64frombits(uint64(1023+scale+1)<<52)
}

// roundsToFloat32 reports whether rounding f to a float32 gives the same as rounding the decimal that f was parsed from.
// It does if f is in range, and is not halfway between two float32 values.
func roundsToFloat32(f float64) bool {
	const dropped = 1<<29 - 1
	return math.Float64bits(f)&dropped != (dropped+1)/2 && math.Abs(f) <= math.MaxFloat32
}

// slowFloat parses any number in JSON's grammar, and reports whether it is in range.
func slowFloat(text []byte, size int) (float64, bool) {
	f, err := strconv.ParseFloat(nocopy.String(text), 8*size)
	return f, err == nil
}

// scaled returns the integer part of |text| × 10^shift, for a number in JSON's grammar,
// whether it fits, and whether there was no fraction to drop. It never goes through a float.
func scaled(text []byte, shift int) (v uint64, fits, whole bool) {
	text = bytes.TrimPrefix(text, []byte("-"))
	places := -1 // how many more digits stand before the point
	for i, c := range text {
		if !isDigit(c) && places < 0 {
			places = i
		}
		if c|0x20 == 'e' {
			exp, _ := scanExponent(text, i+1)
			text, shift = text[:i], shift+exp
			break
		}
	}
	if places < 0 {
		places = len(text)
	}
	places += shift
	fits, whole = true, true
	for _, c := range text {
		switch {
		case c == '.':
		case places > 0 && fits:
			v, fits = pushDigit(v, c-'0')
			places--
		case c != '0':
			whole = false
		}
	}
	for ; places > 0 && v != 0 && fits; places-- {
		v, fits = pushDigit(v, 0)
	}
	return v, fits, whole
}

func pushDigit(v uint64, digit byte) (uint64, bool) {
	over, v := bits.Mul64(v, 10)
	v, carry := bits.Add64(v, uint64(digit), 0)
	return v, over|carry == 0
}

// normalizeNumber appends text to dst without what people add to a number in quotes and JSON
// forbids: space around it, a plus sign, leading zeros, or no digit before the point.
func normalizeNumber(dst, text []byte) []byte {
	text = bytes.TrimSpace(text)
	if len(text) > 1 && (text[0] == '-' || text[0] == '+') && (isDigit(text[1]) || text[1] == '.') {
		if text[0] == '-' {
			dst = append(dst, '-')
		}
		text = text[1:]
	}
	for len(text) > 1 && text[0] == '0' && isDigit(text[1]) {
		text = text[1:]
	}
	if len(text) > 0 && text[0] == '.' {
		dst = append(dst, '0')
	}
	return append(dst, text...)
}

// commaAt reports whether b[i] is a comma between two digits.
func commaAt(b []byte, i int) bool {
	return 0 < i && i+1 < len(b) && b[i] == ',' && isDigit(b[i-1]) && isDigit(b[i+1])
}

const decimalComma = "a number has a decimal comma or a thousands separator; write it like 1234.5"
