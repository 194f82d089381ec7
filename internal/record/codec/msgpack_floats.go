package codec

import (
	"math"
	"slices"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// The functions here are the fast paths for floats, which are most of what models read and write.
// The readers leave to the general path whatever might be refused. The loops take several
// elements at a time, through array pointers, which need no bounds checks.

// The bytes of a float on the wire, with its code.
const float32Bytes, float64Bytes = 5, 9

// msgpackFloat stores the float or the small integer that starts src in a float of this kind.
// It returns the bytes that it took, or 0.
func msgpackFloat(dst []byte, kind schema.Kind, src []byte) (bytes int) {
	var f float64
	switch {
	case len(src) >= float64Bytes && src[0] == msgpcode.Double:
		if f, bytes = math.Float64frombits(be.Uint64(src[1:])), float64Bytes; kind == schema.Float32 && math.Abs(f) > math.MaxFloat32 {
			return 0
		}
	case len(src) >= float32Bytes && src[0] == msgpcode.Float:
		if kind == schema.Float32 {
			le.PutUint32(dst, be.Uint32(src[1:]))
			return float32Bytes
		}
		f, bytes = float64(math.Float32frombits(be.Uint32(src[1:]))), float32Bytes
	case len(src) >= 1 && src[0] <= msgpcode.PosFixedNumHigh:
		f, bytes = float64(src[0]), 1
	case len(src) >= 2 && src[0] == msgpcode.Uint8:
		f, bytes = float64(src[1]), 2
	case len(src) >= 3 && src[0] == msgpcode.Uint16:
		f, bytes = float64(be.Uint16(src[1:])), 3
	default:
		return 0
	}
	putFloat(dst, kind, f)
	return bytes
}

// msgpackFloats fills dst with as many of the elements in src as [msgpackFloat] takes. It returns their count and their bytes.
func msgpackFloats(dst []byte, kind schema.Kind, src []byte) (count, bytes int) {
	switch {
	case kind == schema.Float64:
		count, bytes = copyFloat64s(dst, src)
	case peek(src, 0) == msgpcode.Float:
		count, bytes = copyFloat32s(dst, src)
	default:
		count, bytes = narrowFloat64s(dst, src)
	}
	size := schema.Scalar(kind).Size
	for ; count*size < len(dst); count++ {
		taken := msgpackFloat(dst[count*size:], kind, src[bytes:])
		if taken == 0 {
			break
		}
		bytes += taken
	}
	return count, bytes
}

// floatMember is what [Decoder.msgpackFloatMembers] needs of a member. It is zero for a member that must take the general path.
type floatMember struct {
	words, masks [3]uint64 // its key
	keyBytes     uint8
	kind         schema.Kind
	slot, offset int
}

const maxFloatKey = 24

// floatMembers describes each member, or returns nil if too few are floats to pay for a loop of their own.
func floatMembers(members []member) []floatMember {
	const fewest = 8
	floats, found := make([]floatMember, len(members)), 0
	for i, m := range members {
		key := msgpackToken(m.name)
		if m.float == nil || len(key) > maxFloatKey {
			continue
		}
		f := floatMember{keyBytes: uint8(len(key)), kind: m.float.kind, slot: m.float.slot, offset: m.float.offset}
		for w := range f.words {
			p := newPrefix(key[min(8*w, len(key)):])
			f.words[w], f.masks[w] = p.word, p.mask
		}
		floats[i], found = f, found+1
	}
	if found < fewest {
		return nil
	}
	return floats
}

// msgpackFloatMembers reads up to most members of a map, while each is a float that needs no checks, and
// comes in the order that this decoder last saw. It returns their count and their bytes.
func (d *Decoder) msgpackFloatMembers(scan *objectScan, base int, src []byte, most int) (count, bytes int) {
	after, floats, states, order := scan.next, scan.floats, scan.states, d.order[scan.firstState:]
	for ; count < most && bytes+maxFloatKey+float64Bytes <= len(src); count++ {
		i := after + int(order[after])
		if uint(i) >= uint(len(floats)) || states[i] == seenExactly {
			break
		}
		f, in := &floats[i], (*[maxFloatKey + float64Bytes]byte)(src[bytes:bytes+maxFloatKey+float64Bytes])
		differs := (le.Uint64(in[0:])&f.masks[0] ^ f.words[0]) | (le.Uint64(in[8:])&f.masks[1] ^ f.words[1]) | (le.Uint64(in[16:])&f.masks[2] ^ f.words[2])
		keyBytes := int(f.keyBytes)
		if differs != 0 || keyBytes == 0 || keyBytes > maxFloatKey {
			break
		}
		value, dst := (*[float64Bytes]byte)(in[keyBytes:keyBytes+float64Bytes]), d.slots[f.slot][base+f.offset:]
		size := float64Bytes
		if wide := be.Uint64(value[1:]); value[0] == msgpcode.Double && f.kind == schema.Float32 && wide<<1 <= math.Float64bits(math.MaxFloat32)<<1 {
			le.PutUint32(dst, math.Float32bits(float32(math.Float64frombits(wide))))
		} else if size = msgpackFloat(dst, f.kind, value[:]); size == 0 {
			break
		}
		bytes += keyBytes + size
		states[i], after = seenExactly, i+1
	}
	if count > 0 {
		scan.next, scan.exact, scan.last = after, scan.exact+count, &scan.members[after-1]
	}
	return count, bytes
}

func fourFloat32s(in *[4 * float32Bytes]byte) bool {
	return in[0] == msgpcode.Float && in[5] == msgpcode.Float && in[10] == msgpcode.Float && in[15] == msgpcode.Float
}

func fourFloat64s(in *[4 * float64Bytes]byte) bool {
	return in[0] == msgpcode.Double && in[9] == msgpcode.Double && in[18] == msgpcode.Double && in[27] == msgpcode.Double
}

func copyFloat32s(dst, src []byte) (count, bytes int) {
	for most := min(len(dst)/4, len(src)/float32Bytes); count+4 <= most; count, bytes = count+4, bytes+4*float32Bytes {
		in, out := (*[20]byte)(src[bytes:bytes+20]), (*[16]byte)(dst[4*count:4*count+16])
		if !fourFloat32s(in) {
			break
		}
		le.PutUint32(out[0:], be.Uint32(in[1:]))
		le.PutUint32(out[4:], be.Uint32(in[6:]))
		le.PutUint32(out[8:], be.Uint32(in[11:]))
		le.PutUint32(out[12:], be.Uint32(in[16:]))
	}
	return count, bytes
}

func copyFloat64s(dst, src []byte) (count, bytes int) {
	for most := min(len(dst)/8, len(src)/float64Bytes); count+4 <= most; count, bytes = count+4, bytes+4*float64Bytes {
		in, out := (*[36]byte)(src[bytes:bytes+36]), (*[32]byte)(dst[8*count:8*count+32])
		if !fourFloat64s(in) {
			break
		}
		le.PutUint64(out[0:], be.Uint64(in[1:]))
		le.PutUint64(out[8:], be.Uint64(in[10:]))
		le.PutUint64(out[16:], be.Uint64(in[19:]))
		le.PutUint64(out[24:], be.Uint64(in[28:]))
	}
	return count, bytes
}

// narrowFloat64s reads float64s, which is what Python sends, into float32s.
func narrowFloat64s(dst, src []byte) (count, bytes int) {
	narrow := func(b []byte) uint32 { return math.Float32bits(float32(math.Float64frombits(be.Uint64(b)))) }
	for most := min(len(dst)/4, len(src)/float64Bytes); count+4 <= most; count, bytes = count+4, bytes+4*float64Bytes {
		in, out := (*[36]byte)(src[bytes:bytes+36]), (*[16]byte)(dst[4*count:4*count+16])
		if !fourFloat64s(in) {
			break
		}
		a, b, c, d := narrow(in[1:]), narrow(in[10:]), narrow(in[19:]), narrow(in[28:])
		// Adding one to an exponent changes the sign bit only if the exponent is that of an infinity or a NaN.
		const one = 1 << 23
		if int32((a+one^a)|(b+one^b)|(c+one^c)|(d+one^d)) < 0 {
			break
		}
		le.PutUint32(out[0:], a)
		le.PutUint32(out[4:], b)
		le.PutUint32(out[8:], c)
		le.PutUint32(out[12:], d)
	}
	return count, bytes
}

// skipMsgPackFloats passes up to most floats, four of one width at a time. It returns their count and their bytes.
func skipMsgPackFloats(src []byte, most int) (count, bytes int) {
	for ; count+4 <= most; count += 4 {
		switch rest := src[bytes:]; {
		case len(rest) >= 36 && fourFloat64s((*[36]byte)(rest)):
			bytes += 4 * float64Bytes
		case len(rest) >= 20 && fourFloat32s((*[20]byte)(rest)):
			bytes += 4 * float32Bytes
		default:
			return count, bytes
		}
	}
	return count, bytes
}

// appendMsgPackFloats writes the elements of an array of floats.
func appendMsgPackFloats(dst []byte, kind schema.Kind, data []byte, length int) []byte {
	start := len(dst)
	dst = slices.Grow(dst, len(data)+length)[:start+len(data)+length]
	out := dst[start:]
	if kind == schema.Float64 {
		for ; len(data) >= 8 && len(out) >= 9; data, out = data[8:], out[9:] {
			out[0] = msgpcode.Double
			be.PutUint64(out[1:], le.Uint64(data))
		}
		return dst
	}
	for ; len(data) >= 16 && len(out) >= 20; data, out = data[16:], out[20:] {
		out[0], out[5], out[10], out[15] = msgpcode.Float, msgpcode.Float, msgpcode.Float, msgpcode.Float
		be.PutUint32(out[1:], le.Uint32(data[0:]))
		be.PutUint32(out[6:], le.Uint32(data[4:]))
		be.PutUint32(out[11:], le.Uint32(data[8:]))
		be.PutUint32(out[16:], le.Uint32(data[12:]))
	}
	for ; len(data) >= 4 && len(out) >= 5; data, out = data[4:], out[5:] {
		out[0] = msgpcode.Float
		be.PutUint32(out[1:], le.Uint32(data))
	}
	return dst
}
