package hlc

import (
	"errors"
	"time"
)

// Stamp is a clock value: Unix nanoseconds, with the low 16 bits used as a
// counter. Stamps compare as integers.
type Stamp uint64

const (
	counterMask = 1<<16 - 1
	textLen     = 16
	hexDigits   = "0123456789abcdef"
)

var errSyntax = errors.New("a stamp is 16 hexadecimal digits")

// earliest returns the lowest stamp of a physical time. Times before 1970 count
// as 1970, since a negative one would wrap to the far future.
func earliest(unixNanos int64) Stamp {
	return Stamp(max(unixNanos, 0)) &^ counterMask
}

// Time returns the stamp without its counter.
func (s Stamp) Time() time.Time {
	const nanosPerSecond = Stamp(time.Second)
	s &^= counterMask
	return time.Unix(int64(s/nanosPerSecond), int64(s%nanosPerSecond))
}

// Append appends the stamp as 16 lowercase hex digits, the form of the Ring-Hlc
// header. These sort as the stamps do. It allocates only to grow dst.
func (s Stamp) Append(dst []byte) []byte {
	var text [textLen]byte
	for i := textLen - 1; i >= 0; i-- {
		text[i] = hexDigits[s&0xf]
		s >>= 4
	}
	return append(dst, text[:]...)
}

// String returns what [Stamp.Append] writes.
func (s Stamp) String() string {
	return string(s.Append(make([]byte, 0, textLen)))
}

// Parse reads exactly 16 hex digits, in either case, or returns an error. It
// does not allocate.
func Parse[Text string | []byte](text Text) (Stamp, error) {
	if len(text) != textLen {
		return 0, errSyntax
	}
	var s Stamp
	for i := range textLen {
		digit := text[i]
		switch {
		case '0' <= digit && digit <= '9':
			digit -= '0'
		case 'a' <= digit && digit <= 'f':
			digit -= 'a' - 10
		case 'A' <= digit && digit <= 'F':
			digit -= 'A' - 10
		default:
			return 0, errSyntax
		}
		s = s<<4 | Stamp(digit)
	}
	return s, nil
}
