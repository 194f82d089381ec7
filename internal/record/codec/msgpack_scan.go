package codec

import (
	"math"
	"time"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// class is the sort of a MessagePack value, whatever its width.
type class uint8

const (
	classInvalid class = iota
	classNil
	classBool
	classUint
	classInt
	classFloat32
	classFloat64
	classArray
	classMap
	classString // this and the rest have a body of bytes
	classBinary
	classExt
)

func (c class) String() string {
	return [...]string{
		classNil: "nil", classBool: "a boolean",
		classUint: "a number", classInt: "a number", classFloat32: "a number", classFloat64: "a number",
		classArray: "an array", classMap: "a map",
		classString: "a string", classBinary: "binary data", classExt: "an extension",
	}[c]
}

// head is what a value's first byte says.
type head struct {
	class class
	width uint8 // of the big-endian argument that follows
	arg   int8  // the argument, if the byte holds it itself
}

var heads = func() (table [256]head) {
	fixed := func(c class, low, high byte) {
		for code := int(low); code <= int(high); code++ {
			table[code] = head{class: c, arg: int8(code - int(low))}
		}
	}
	sized := func(c class, width uint8, codes ...byte) {
		for i, code := range codes {
			table[code] = head{class: c, width: width << i}
		}
	}
	fixed(classUint, 0, msgpcode.PosFixedNumHigh)
	fixed(classMap, msgpcode.FixedMapLow, msgpcode.FixedMapHigh)
	fixed(classArray, msgpcode.FixedArrayLow, msgpcode.FixedArrayHigh)
	fixed(classString, msgpcode.FixedStrLow, msgpcode.FixedStrHigh)
	fixed(classNil, msgpcode.Nil, msgpcode.Nil)
	fixed(classBool, msgpcode.False, msgpcode.True)
	for code := int(msgpcode.NegFixedNumLow); code < len(table); code++ {
		table[code] = head{class: classInt, arg: int8(code)}
	}
	for code := msgpcode.FixExt1; code <= msgpcode.FixExt16; code++ {
		table[code] = head{class: classExt, arg: 1 << (code - msgpcode.FixExt1)}
	}
	sized(classUint, 1, msgpcode.Uint8, msgpcode.Uint16, msgpcode.Uint32, msgpcode.Uint64)
	sized(classInt, 1, msgpcode.Int8, msgpcode.Int16, msgpcode.Int32, msgpcode.Int64)
	sized(classFloat32, 4, msgpcode.Float)
	sized(classFloat64, 8, msgpcode.Double)
	sized(classArray, 2, msgpcode.Array16, msgpcode.Array32)
	sized(classMap, 2, msgpcode.Map16, msgpcode.Map32)
	sized(classString, 1, msgpcode.Str8, msgpcode.Str16, msgpcode.Str32)
	sized(classBinary, 1, msgpcode.Bin8, msgpcode.Bin16, msgpcode.Bin32)
	sized(classExt, 1, msgpcode.Ext8, msgpcode.Ext16, msgpcode.Ext32)
	return table
}()

// token is the header of one MessagePack value: all of it but the elements of an array or a map.
type token struct {
	class class
	arg   uint64 // a number's bits, a container's count, or a body's length with an extension's type byte
	end   int
}

// readToken reads the token at b[i]. Its class is classInvalid if there is none.
func readToken(b []byte, i int) token {
	if i >= len(b) {
		return token{}
	}
	h := heads[b[i]]
	t := token{class: h.class, arg: uint64(h.arg), end: i + 1 + int(h.width)}
	if t.end > len(b) {
		return token{}
	}
	if h.width > 0 {
		t.arg = bigEndian(b[i+1 : t.end])
		if spare := (64 - 8*h.width) & 63; h.class == classInt {
			t.arg = uint64(int64(t.arg) << spare >> spare)
		}
	}
	if t.class >= classString {
		if t.class == classExt {
			t.arg++
		}
		if t.arg > uint64(len(b)-t.end) {
			return token{}
		}
		t.end += int(t.arg)
	}
	return t
}

func bigEndian(b []byte) uint64 {
	switch len(b) {
	case 1:
		return uint64(b[0])
	case 2:
		return uint64(be.Uint16(b))
	case 4:
		return uint64(be.Uint32(b))
	}
	return be.Uint64(b)
}

// badToken says why there is no token at b[i].
func badToken(b []byte, i int) *Error {
	if i < len(b) && heads[b[i]].class == classInvalid {
		return refuse(Malformed, "invalid MessagePack at byte %d: no value starts with %#x", i, b[i])
	}
	return refuse(Malformed, "the MessagePack ends before its value does")
}

// body returns the bytes of a string, binary data or an extension.
func (t token) body(b []byte) []byte { return b[t.end-int(t.arg) : t.end] }

// children returns how many values follow as the token's own.
func (t token) children() int {
	switch t.class {
	case classArray:
		return int(t.arg)
	case classMap:
		return 2 * int(t.arg)
	default:
		return 0
	}
}

func (t token) float() float64 {
	if t.class == classFloat32 {
		return float64(math.Float32frombits(uint32(t.arg)))
	}
	return math.Float64frombits(t.arg)
}

// integer returns an integer's magnitude and sign.
func (t token) integer() (uint64, bool) {
	if t.class == classInt {
		return magnitude(int64(t.arg))
	}
	return t.arg, false
}

// timestamp reads an extension's body, and reports whether it is a valid timestamp.
func timestamp(body []byte) (time.Time, bool) {
	var seconds, nanos int64
	switch data := body[1:]; len(data) {
	case 4:
		seconds = int64(be.Uint32(data))
	case 8:
		both := be.Uint64(data)
		seconds, nanos = int64(both&(1<<34-1)), int64(both>>34)
	case 12:
		seconds, nanos = int64(be.Uint64(data[4:])), int64(be.Uint32(data))
	default:
		return time.Time{}, false
	}
	return time.Unix(seconds, nanos), body[0] == timestampExt && nanos < 1e9
}

// skipMsgPack checks any value that lies inside depth maps and arrays, and returns its end.
func skipMsgPack(b []byte, i, depth int) (end int, err *Error) {
	t := readToken(b, i)
	if t.class == classInvalid {
		return 0, badToken(b, i)
	}
	if depth >= maxDepth && (t.class == classArray || t.class == classMap) {
		return 0, tooDeep()
	}
	end = t.end
	for n := t.children(); n > 0 && err == nil; n-- {
		if floats, bytes := skipMsgPackFloats(b[end:], n); floats > 0 {
			end, n = end+bytes, n+1-floats
		} else {
			end, err = skipMsgPack(b, end, depth+1)
		}
	}
	return end, err
}

// endOfMsgPack returns the end of the value at i, however deep it is.
func endOfMsgPack(b []byte, i int) (int, *Error) {
	for remaining := 1; remaining > 0; remaining-- {
		t := readToken(b, i)
		if t.class == classInvalid {
			return 0, badToken(b, i)
		}
		i, remaining = t.end, remaining+t.children()
	}
	return i, nil
}
