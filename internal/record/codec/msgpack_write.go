package codec

import (
	"math"
	"time"
	"unicode/utf8"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// timestampExt is the extension type of a timestamp: -1.
const timestampExt = 0xff

func appendArrayHead(dst []byte, n int) []byte {
	return appendContainerHead(dst, n, msgpcode.FixedArrayLow, msgpcode.Array16)
}

func appendMapHead(dst []byte, n int) []byte {
	return appendContainerHead(dst, n, msgpcode.FixedMapLow, msgpcode.Map16)
}

func appendContainerHead(dst []byte, n int, fixed, code16 byte) []byte {
	if n < 16 {
		return append(dst, fixed|byte(n))
	}
	return appendWideHead(dst, n, code16)
}

// appendWideHead writes a length of 16 bits or 32. The code for 32 always follows that for 16.
func appendWideHead(dst []byte, n int, code16 byte) []byte {
	if n <= math.MaxUint16 {
		return be.AppendUint16(append(dst, code16), uint16(n))
	}
	return be.AppendUint32(append(dst, code16+1), uint32(n))
}

// appendMsgPackText writes a string, or binary if text is not UTF-8, since strict readers refuse such a string.
func appendMsgPackText(dst, text []byte) []byte {
	code8 := msgpcode.Bin8
	if utf8.Valid(text) {
		if len(text) < 32 {
			return append(append(dst, msgpcode.FixedStrLow|byte(len(text))), text...)
		}
		code8 = msgpcode.Str8
	}
	if len(text) <= math.MaxUint8 {
		return append(append(dst, code8, byte(len(text))), text...)
	}
	return append(appendWideHead(dst, len(text), code8+1), text...)
}

func appendMsgPackBool(dst []byte, v bool) []byte {
	if v {
		return append(dst, msgpcode.True)
	}
	return append(dst, msgpcode.False)
}

func appendMsgPackUint(dst []byte, v uint64) []byte {
	switch {
	case v <= math.MaxInt8:
		return append(dst, byte(v))
	case v <= math.MaxUint8:
		return append(dst, msgpcode.Uint8, byte(v))
	case v <= math.MaxUint16:
		return be.AppendUint16(append(dst, msgpcode.Uint16), uint16(v))
	case v <= math.MaxUint32:
		return be.AppendUint32(append(dst, msgpcode.Uint32), uint32(v))
	}
	return be.AppendUint64(append(dst, msgpcode.Uint64), v)
}

// appendMsgPackInteger writes the integer with this magnitude in its shortest form.
func appendMsgPackInteger(dst []byte, size uint64, negative bool) []byte {
	v := -int64(size)
	switch {
	case !negative:
		return appendMsgPackUint(dst, size)
	case v >= -32:
		return append(dst, byte(v))
	case v >= math.MinInt8:
		return append(dst, msgpcode.Int8, byte(v))
	case v >= math.MinInt16:
		return be.AppendUint16(append(dst, msgpcode.Int16), uint16(v))
	case v >= math.MinInt32:
		return be.AppendUint32(append(dst, msgpcode.Int32), uint32(v))
	}
	return be.AppendUint64(append(dst, msgpcode.Int64), uint64(v))
}

func appendMsgPackFloat32(dst []byte, bits uint32) []byte {
	return be.AppendUint32(append(dst, msgpcode.Float), bits)
}

func appendMsgPackFloat64(dst []byte, bits uint64) []byte {
	return be.AppendUint64(append(dst, msgpcode.Double), bits)
}

// appendMsgPackTime writes the shortest timestamp. The 64-bit one holds every record's time from 1970 on.
func appendMsgPackTime(dst []byte, t time.Time) []byte {
	seconds, nanos := t.Unix(), uint32(t.Nanosecond())
	switch {
	case seconds < 0:
		dst = be.AppendUint32(append(dst, msgpcode.Ext8, 12, timestampExt), nanos)
		return be.AppendUint64(dst, uint64(seconds))
	case nanos == 0 && seconds <= math.MaxUint32:
		return be.AppendUint32(append(dst, msgpcode.FixExt4, timestampExt), uint32(seconds))
	}
	return be.AppendUint64(append(dst, msgpcode.FixExt8, timestampExt), uint64(nanos)<<34|uint64(seconds))
}
