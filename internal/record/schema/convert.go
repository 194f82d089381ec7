package schema

import (
	"encoding/binary"
	"math"
)

// Conversion is a part of a projection that is no mere copy, and may refuse a record.
// Numbers convert as they do from the wire: a float target rounds to the nearest, and an integer needs a whole value that fits.
//
// Its offsets are those in a record. Inside an array they are those of the first element.
type Conversion struct {
	Form   Form
	Number int    // its own among all of a projection's, with the inner ones
	Name   string // of what it reads, for errors: field "a.b"

	From, To         int
	FromType, ToType *Type // of one element
	Len              int

	// If CountType is set, the publisher's integer at CountAt says how many of the elements are in use.
	// The others may hold anything, so they are not converted.
	CountType *Type
	CountAt   int

	Inner  []Conversion // of EachElement and IfPresent
	Resets []Reset      // of IfPresent; nil if the subscriber requires the field
}

// Reset undoes the copy of an absent field: its Size bytes become Default, or zeros if that is nil.
type Reset struct {
	To, Size int
	Default  []byte
}

// Form says what a Conversion does.
type Form uint8

// The forms.
const (
	Numbers     Form = iota // converts numbers that lie side by side
	EachElement             // applies Inner to each element of an array of arrays or structs
	ExactCount              // only requires the count to be Len
	IfPresent               // takes a bool for a count: applies Inner if it is set, and else Resets
)

// Problem is why a conversion refuses a record.
type Problem uint8

// The problems. Zero is none.
const (
	NotWhole Problem = iota + 1 // a fraction, an infinity or NaN, for an integer
	OutOfRange
	WrongCount // also a required field that is absent
)

// Refusal is the first problem with a record, and the Number of the conversion that found it.
type Refusal struct {
	Problem    Problem
	Conversion int
}

// Conversion returns the conversion with this Number.
func (p *Projection) Conversion(number int) (found *Conversion) {
	visit(p.Conversions, func(c *Conversion) {
		if c.Number == number {
			found = c
		}
	})
	return found
}

func visit(conversions []Conversion, f func(*Conversion)) {
	for i := range conversions {
		f(&conversions[i])
		visit(conversions[i].Inner, f)
	}
}

// convert is the specification that the C++ of package cppgen must match.
func convert(conversions []Conversion, dst, src []byte) Refusal {
	for i := range conversions {
		c := &conversions[i]
		used := uint64(c.Len)
		if c.CountType != nil {
			used = unsignedOf(c.CountType, src[c.CountAt:])
			if c.CountType.Kind.Signed() && signedOf(c.CountType, src[c.CountAt:]) < 0 {
				used = 0
			}
		}
		switch {
		case c.Form == ExactCount && used != uint64(c.Len), c.Form == IfPresent && used == 0 && c.Resets == nil:
			return Refusal{WrongCount, c.Number}
		case c.Form == ExactCount:
			continue
		case c.Form == IfPresent && used == 0:
			for _, r := range c.Resets {
				field := dst[r.To:][:r.Size]
				clear(field[copy(field, r.Default):])
			}
		}
		for n := range int(min(used, uint64(c.Len))) {
			dst, src := dst, src
			if n > 0 {
				dst, src = dst[n*c.ToType.Size:], src[n*c.FromType.Size:]
			}
			var r Refusal
			if c.Form == Numbers {
				r = Refusal{ConvertNumber(dst[c.To:], c.ToType, src[c.From:], c.FromType), c.Number}
			} else {
				r = convert(c.Inner, dst, src)
			}
			if r.Problem != 0 {
				return r
			}
		}
	}
	return Refusal{}
}

// ConvertNumber writes the number at src to dst in another numeric type, or says why it cannot.
func ConvertNumber(dst []byte, to *Type, src []byte, from *Type) Problem {
	switch {
	case from.Kind.Unsigned():
		return putWhole(dst, to, unsignedOf(from, src), false)
	case from.Kind.Signed():
		v := signedOf(from, src)
		return putWhole(dst, to, uint64(max(v, -v)), v < 0) // the least int64 is its own magnitude
	}
	f := Number(from, src)
	switch size := math.Abs(f); {
	case to.Kind == Float32 && math.IsInf(float64(float32(f)), 0) && !math.IsInf(f, 0):
		return OutOfRange
	case to.Kind.Float():
		putFloat(dst, to, f)
		return 0
	case f != math.Trunc(f) || math.IsInf(f, 0):
		return NotWhole
	case size >= 1<<64:
		return OutOfRange
	default:
		return putWhole(dst, to, uint64(size), f < 0)
	}
}

// putWhole stores the integer with this magnitude, which is not zero if it is negative.
func putWhole(dst []byte, to *Type, magnitude uint64, negative bool) Problem {
	if to.Kind.Float() {
		f := float64(magnitude)
		if to.Kind == Float32 {
			f = float64(float32(magnitude)) // rounded once
		}
		if negative {
			f = -f
		}
		putFloat(dst, to, f)
		return 0
	}
	most, bits := uint64(math.MaxUint64)>>(64-8*to.Size), magnitude
	switch {
	case negative && to.Kind.Unsigned():
		return OutOfRange
	case negative:
		most, bits = most/2+1, -magnitude
	case to.Kind.Signed():
		most /= 2
	}
	if magnitude > most {
		return OutOfRange
	}
	var word [8]byte
	binary.LittleEndian.PutUint64(word[:], bits)
	copy(dst[:to.Size], word[:])
	return 0
}

func putFloat(dst []byte, to *Type, f float64) {
	if to.Kind == Float32 {
		binary.LittleEndian.PutUint32(dst, math.Float32bits(float32(f)))
	} else {
		binary.LittleEndian.PutUint64(dst, math.Float64bits(f))
	}
}

// FromFloat16 widens an IEEE 754 half-precision number, which is exact.
func FromFloat16(bits uint16) float32 {
	sign, rest := uint32(bits&0x8000)<<16, uint32(bits&0x7fff)<<13
	if bits&0x7c00 == 0x7c00 { // an infinity or NaN
		return math.Float32frombits(sign | rest | 0x7f800000)
	}
	return math.Float32frombits(sign|rest) * 0x1p112 // the difference between the exponents' biases
}
