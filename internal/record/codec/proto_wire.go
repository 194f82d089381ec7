package codec

import (
	"math"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// In the protobuf files, a field's "value" is its bytes on the wire without the tag, a length or a group's end.
// An empty value is zero, whatever the type. The value of a repeated field is all its occurrences with their tags.

// nextProtoField splits off the field that b starts with. Its size is negative if there is none, as in protowire.
func nextProtoField(b []byte) (number protowire.Number, wire protowire.Type, value []byte, size int) {
	tag, i := uint64(b[0]), 1
	if tag >= 0x80 {
		if tag, i = protowire.ConsumeVarint(b); i < 0 {
			return 0, 0, nil, i
		}
	}
	if tag < 8 || tag>>3 > uint64(protowire.MaxValidNumber) {
		return 0, 0, nil, -1
	}
	number, wire, b = protowire.Number(tag>>3), protowire.Type(tag&7), b[i:]
	switch {
	case wire == protowire.Fixed64Type && len(b) >= 8:
		return number, wire, b[:8], i + 8
	case wire == protowire.BytesType && len(b) > 0 && int(b[0]) < min(len(b), 0x80):
		return number, wire, b[1 : 1+b[0]], i + 1 + int(b[0])
	case wire == protowire.VarintType && len(b) > 0 && b[0] < 0x80:
		return number, wire, b[:1], i + 1
	case wire == protowire.Fixed32Type && len(b) >= 4:
		return number, wire, b[:4], i + 4
	case wire == protowire.VarintType:
		_, size = protowire.ConsumeVarint(b)
		value = b[:max(size, 0)]
	case wire == protowire.BytesType:
		value, size = protowire.ConsumeBytes(b)
	case wire == protowire.StartGroupType:
		value, size = protowire.ConsumeGroup(number, b)
	default:
		size = protowire.ConsumeFieldValue(number, wire, b)
		value = b[:max(size, 0)]
	}
	if size < 0 {
		return 0, 0, nil, size
	}
	return number, wire, value, i + size
}

func badProto(m *ProtoMessage, rest []byte) *Error {
	return refuse(Malformed, "found %s where a whole field of %s should be; is the codec right?", excerpt(rest), m)
}

// bitsOf returns the number in a value: a float's bits, 0 or 1 for a bool, or an integer widened to 64 bits.
func (f *protoField) bitsOf(value []byte) (bits uint64) {
	switch {
	case len(value) == 0:
		return 0
	case f.wire == protowire.Fixed64Type:
		return le.Uint64(value)
	case f.wire == protowire.Fixed32Type:
		bits = uint64(le.Uint32(value))
	default:
		for i, c := range value { // the scan has checked it
			bits |= uint64(c&0x7f) << (7 * i & 63)
		}
	}
	switch f.kind {
	case protoreflect.Int32Kind, protoreflect.Sfixed32Kind, protoreflect.EnumKind:
		return uint64(int32(bits))
	case protoreflect.Uint32Kind:
		return uint64(uint32(bits))
	case protoreflect.Sint32Kind:
		return uint64(protowire.DecodeZigZag(bits & math.MaxUint32))
	case protoreflect.Sint64Kind:
		return uint64(protowire.DecodeZigZag(bits))
	case protoreflect.BoolKind:
		return min(bits, 1)
	default:
		return bits
	}
}

func (f *protoField) isZero(value []byte) bool {
	return len(value) == 0 || !f.repeated && f.wire != protowire.BytesType && f.bitsOf(value) == 0
}

// appendBits is the inverse of bitsOf.
func (f *protoField) appendBits(dst []byte, bits uint64) []byte {
	switch {
	case f.wire == protowire.Fixed64Type:
		return le.AppendUint64(dst, bits)
	case f.wire == protowire.Fixed32Type:
		return le.AppendUint32(dst, uint32(bits))
	case f.kind == protoreflect.Sint32Kind || f.kind == protoreflect.Sint64Kind:
		bits = protowire.EncodeZigZag(int64(bits))
	}
	return appendVarint(dst, bits)
}

// appendVarint can be inlined, as the library's cannot.
func appendVarint(dst []byte, bits uint64) []byte {
	if bits < 0x80 {
		return append(dst, byte(bits))
	}
	return protowire.AppendVarint(dst, bits)
}

func (f *protoField) floatOf(value []byte) float64 {
	if f.kind == protoreflect.FloatKind {
		return float64(math.Float32frombits(uint32(f.bitsOf(value))))
	}
	return math.Float64frombits(f.bitsOf(value))
}

// integerOf returns an integer's magnitude and sign.
func (f *protoField) integerOf(value []byte) (uint64, bool) {
	if f.scalar.kind.Signed() {
		return magnitude(int64(f.bitsOf(value)))
	}
	return f.bitsOf(value), false
}

func (f *protoField) checkText(value []byte) *Error {
	if f.kind == protoreflect.StringKind && !utf8.Valid(value) {
		return refuseField(Malformed, "is %s, which is not UTF-8", excerpt(value))
	}
	return nil
}

// open appends what goes before a message, a text or packed numbers. It returns where the value starts.
func (f *protoField) open(dst []byte) (_ []byte, start int) {
	if dst = appendVarint(dst, f.tag); f.wire != protowire.StartGroupType {
		dst = append(dst, 0)
	}
	return dst, len(dst)
}

// close ends the value dst[start:]. Open left one byte for the length, so a longer value moves.
func (f *protoField) close(dst []byte, start int) []byte {
	if f.wire == protowire.StartGroupType {
		return protowire.AppendTag(dst, f.number, protowire.EndGroupType)
	}
	size := len(dst) - start
	if size < 0x80 {
		dst[start-1] = byte(size)
		return dst
	}
	more := protowire.SizeVarint(uint64(size)) - 1
	dst = slices.Grow(dst, more)[:len(dst)+more]
	copy(dst[start+more:], dst[start:])
	protowire.AppendVarint(dst[:start-1], uint64(size))
	return dst
}

// protoList reads the elements of a repeated field, packed or not, from a value that a scan has found.
type protoList struct {
	field        *protoField
	rest, packed []byte
	err          *Error // set if next stopped early
}

func (l *protoList) next() (value []byte, ok bool) {
	for len(l.packed) == 0 {
		if len(l.rest) == 0 {
			return nil, false
		}
		_, wire, value, size := nextProtoField(l.rest)
		if l.rest = l.rest[size:]; wire == l.field.wire {
			return value, true
		}
		l.packed = value
	}
	size := protowire.ConsumeFieldValue(l.field.number, l.field.wire, l.packed)
	if size < 0 {
		l.err = refuseField(Malformed, "ends in the middle of a packed %s", l.field.typeName())
		return nil, false
	}
	value, l.packed = l.packed[:size], l.packed[size:]
	return value, true
}
