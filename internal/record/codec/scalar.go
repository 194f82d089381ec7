package codec

import (
	"bytes"
	"math"
	"strconv"
	"time"

	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/text/nocopy"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

func mismatch(t *target, found string) *Error {
	return refuseField(WrongType, "is %s, but must be %s", found, t.wanted())
}

func overflow(text []byte, typ *schema.Type) *Error {
	return refuse(OutOfRange, "%s does not fit in %s", excerpt(text), schema.Scalar(typ.Kind))
}

// setNumber stores n, which was written as text in JSON's grammar.
func (d *Decoder) setNumber(dst []byte, t *target, n decimal, text []byte) *Error {
	switch k := t.kind; {
	case k.Float():
		return setDecimalFloat(dst, t.typ, n, text)
	case k == schema.Time && (n.exp != 0 || n.long):
		return d.setUnixText(dst, t, n.negative, text)
	case !t.takesIntegers() && k != schema.Bool:
		return mismatch(t, "a number")
	case n.exp == 0 && !n.long:
		return d.setWhole(dst, t, n.digits, n.negative)
	}
	v, fits, whole := scaled(text, 0)
	switch {
	case fits && whole:
		return d.setWhole(dst, t, v, n.negative)
	case fits || t.kind == schema.Bool:
		return mismatch(t, excerpt(text))
	case t.kind != keyKind:
		return overflow(text, t.typ)
	case bytes.ContainsAny(text, ".eE"):
		return refuse(OutOfRange, "%s is too large for a key unless written in plain digits", excerpt(text))
	}
	return setKey(dst, text)
}

func (t *target) takesIntegers() bool {
	k := t.kind
	return k.Signed() || k.Unsigned() || k == schema.Time || k == schema.Duration || k == keyKind
}

func setDecimalFloat(dst []byte, typ *schema.Type, n decimal, text []byte) *Error {
	f, ok := n.fastFloat()
	if !ok || typ.Kind == schema.Float32 && !roundsToFloat32(f) {
		if f, ok = slowFloat(text, typ.Size); !ok {
			return overflow(text, typ)
		}
	}
	putFloat(dst, typ.Kind, f)
	return nil
}

func putFloat(dst []byte, kind schema.Kind, f float64) {
	if kind == schema.Float64 {
		le.PutUint64(dst, math.Float64bits(f))
	} else {
		le.PutUint32(dst, math.Float32bits(float32(f)))
	}
}

// setWhole stores the integer with magnitude v.
func (d *Decoder) setWhole(dst []byte, t *target, v uint64, negative bool) *Error {
	switch k := t.kind; {
	case k == schema.Time:
		return d.setUnix(dst, t, v, negative)
	case k == keyKind:
		setIntegerKey(dst, v, negative)
	case k.Float():
		f := float64(v)
		if k == schema.Float32 {
			f = float64(float32(v)) // rounded once
		}
		if negative {
			f = -f
		}
		putFloat(dst, k, f)
	case t.takesIntegers():
		return setInteger(dst, t.typ, v, negative)
	case k != schema.Bool:
		return mismatch(t, "a number")
	case v > 1 || negative && v != 0:
		return mismatch(t, string(appendInteger(nil, v, negative)))
	default:
		dst[0], d.readsOtherwise = byte(v), true
	}
	return nil
}

func setKey(dst, key []byte) *Error {
	if len(key) > ring.MaxKey {
		return refuse(WrongLength, "%s has %d bytes, but a key has at most %d", excerpt(key), len(key), ring.MaxKey)
	}
	dst[0] = byte(copy(dst[1:], key))
	return nil
}

func setIntegerKey(dst []byte, v uint64, negative bool) {
	dst[0] = byte(len(appendInteger(dst[1:1], v, negative)))
}

func appendInteger(dst []byte, v uint64, negative bool) []byte {
	if negative && v != 0 {
		dst = append(dst, '-')
	}
	return strconv.AppendUint(dst, v, 10)
}

// setInteger stores the integer with magnitude v in an integer, a Duration or a Time.
func setInteger(dst []byte, typ *schema.Type, v uint64, negative bool) *Error {
	most := uint64(math.MaxUint64) >> ((64 - 8*typ.Size) & 63)
	switch {
	case typ.Kind.Unsigned() && negative:
		most = 0
	case negative:
		most = most/2 + 1
	case !typ.Kind.Unsigned():
		most /= 2
	}
	if v > most {
		return overflow(appendInteger(nil, v, negative), typ)
	}
	if negative {
		v = -v
	}
	switch typ.Size {
	case 1:
		dst[0] = byte(v)
	case 2:
		le.PutUint16(dst, uint16(v))
	case 4:
		le.PutUint32(dst, uint32(v))
	default:
		le.PutUint64(dst, v)
	}
	return nil
}

// integerIn returns the integer of a record that starts at src[0], as its magnitude and sign.
func integerIn(src []byte, typ *schema.Type) (v uint64, negative bool) {
	switch typ.Size {
	case 1:
		v = uint64(src[0])
	case 2:
		v = uint64(le.Uint16(src))
	case 4:
		v = uint64(le.Uint32(src))
	default:
		v = le.Uint64(src)
	}
	if typ.Kind.Unsigned() {
		return v, false
	}
	spare := (64 - 8*typ.Size) & 63
	return magnitude(int64(v) << spare >> spare)
}

func magnitude(v int64) (uint64, bool) {
	if v < 0 {
		return -uint64(v), true
	}
	return uint64(v), false
}

func setBool(dst []byte, t *target, v bool) *Error {
	switch isNumber := t.tensor && t.kind != schema.Array; {
	case t.kind != schema.Bool && !isNumber:
		return mismatch(t, strconv.FormatBool(v))
	case !v: // a slot starts as zeros
	case t.kind.Float():
		putFloat(dst, t.kind, 1)
	default:
		dst[0] = 1
	}
	return nil
}

func (t *target) takesText() bool { return t.kind == schema.Text || t.kind == keyKind }

func setText(dst, text []byte) *Error {
	if len(text) > ring.MaxText {
		return refuse(WrongLength, "%s has %d bytes, but at most %d fit", excerpt(text), len(text), ring.MaxText)
	}
	dst[0] = byte(copy(dst[1:], text))
	return nil
}

// textIn returns the bytes of the Text that starts at src[0].
func textIn(src []byte) []byte { return src[1:][:min(src[0], ring.MaxText)] }

// setString stores a string: as text, or as the time, duration, bool or number that it spells.
func (d *Decoder) setString(dst []byte, t *target, text []byte) *Error {
	switch {
	case t.kind == keyKind:
		return setKey(dst, text)
	case t.kind == schema.Text:
		return setText(dst, text)
	case t.kind == schema.Time:
		if done, err := d.setTimeText(dst, t, bytes.TrimSpace(text)); done {
			return err
		}
	case t.kind == schema.Bool:
		if v, ok := ParseBool(nocopy.String(bytes.TrimSpace(text))); ok {
			d.readsOtherwise = true
			return setBool(dst, t, v)
		}
		return mismatch(t, excerpt(text))
	case t.nullIsNaN && bytes.EqualFold(text, []byte("NaN")):
		putFloat(dst, t.kind, math.NaN())
		return nil
	case !t.kind.Float() && !t.takesIntegers():
		return mismatch(t, "a string")
	}
	d.digits = normalizeNumber(d.digits[:0], text)
	n, end := scanDecimal(d.digits, 0)
	switch {
	case end == len(d.digits):
		return d.setNumber(dst, t, n, d.digits)
	case t.kind == schema.Time:
		return d.notATime(t, text)
	case commaAt(d.digits, end):
		return refuseField(WrongType, "is %s: %s", excerpt(text), decimalComma)
	case t.kind == schema.Duration:
		if span, err := time.ParseDuration(nocopy.String(bytes.TrimSpace(text))); err == nil {
			le.PutUint64(dst, uint64(span))
			return nil
		}
	}
	if number, named := t.enumNumbers[string(text)]; named {
		v, negative := magnitude(int64(number))
		return d.setWhole(dst, t, v, negative)
	}
	return mismatch(t, excerpt(text))
}
