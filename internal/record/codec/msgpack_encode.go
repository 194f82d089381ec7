package codec

import (
	"math"
	"time"
	"unicode/utf8"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/ringbus/ringbus/internal/record/schema"
)

func (*msgpackCodec) appendBatchHeader(dst []byte, records int) []byte {
	return appendArrayHead(dst, records)
}

type msgpackWriter struct{ root outputField }

func (*msgpackCodec) newWriter(spec OutputSpec) (writer, error) {
	root, err := compileOutputFields(spec)
	return &msgpackWriter{root}, err
}

func (w *msgpackWriter) write(enc *Encoder, dst, record []byte, kept *Kept) ([]byte, *Error) {
	return enc.appendMsgPackMap(dst, &w.root, record, kept)
}

// appendMsgPackMap writes the struct that starts at record[0].
func (enc *Encoder) appendMsgPackMap(dst []byte, s *outputField, record []byte, kept *Kept) (_ []byte, err *Error) {
	present := len(s.entries)
	for _, field := range s.kept {
		if kept.find(field) < 0 {
			present--
		}
	}
	for i := 0; s.optional && i < len(s.entries); i++ {
		if s.entries[i].absentIn(record) {
			present--
		}
	}
	dst = appendMapHead(dst, present)
	for i := range s.entries {
		e := &s.entries[i]
		if e.absentIn(record) {
			continue
		}
		if e.kind != keepKind {
			dst, err = enc.appendMsgPackValue(append(dst, e.msgpackToken...), &e.outputField, record, kept)
		} else if k := kept.find(e.field); k >= 0 {
			dst, err = kept.append(enc, append(dst, e.msgpackToken...), k, MsgPack, true)
		}
		if err != nil {
			return nil, err.in(e.name)
		}
	}
	return dst, nil
}

// appendMsgPackValue writes s, of the struct or element that starts at parent[0].
func (enc *Encoder) appendMsgPackValue(dst []byte, s *outputField, parent []byte, kept *Kept) ([]byte, *Error) {
	switch src := parent[s.offset:]; s.kind {
	case schema.Float64:
		return appendMsgPackFloat64(dst, le.Uint64(src)), nil
	case schema.Float32:
		return appendMsgPackFloat32(dst, le.Uint32(src)), nil
	case schema.Bool:
		return appendMsgPackBool(dst, src[0] != 0), nil
	case schema.Text:
		return appendMsgPackText(dst, textIn(src)), nil
	case schema.Time:
		if s.times != nil {
			return s.times.appendMsgPack(dst, src), nil
		}
		return appendMsgPackTime(dst, timeIn(src)), nil
	case schema.Struct:
		return enc.appendMsgPackMap(dst, s, src, kept)
	case schema.Array:
		return enc.appendMsgPackArray(dst, s, parent)
	default:
		v, negative := integerIn(src, s.typ)
		return appendMsgPackInteger(dst, v, negative), nil
	}
}

func (enc *Encoder) appendMsgPackArray(dst []byte, s *outputField, parent []byte) ([]byte, *Error) {
	data, length, err := s.elements(parent)
	if err != nil {
		return nil, err
	}
	dst = appendArrayHead(dst, length)
	if s.elem.kind.Float() {
		return appendMsgPackFloats(dst, s.elem.kind, data, length), nil
	}
	for n := range length {
		if dst, err = enc.appendMsgPackValue(dst, s.elem, data[n*s.elem.typ.Size:], nil); err != nil {
			return nil, err.at(n)
		}
	}
	return dst, nil
}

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

// appendMsgPackTime writes the shortest timestamp.
func appendMsgPackTime(dst []byte, t time.Time) []byte {
	seconds, nanos := t.Unix(), uint32(t.Nanosecond())
	switch {
	case seconds>>34 != 0:
		dst = be.AppendUint32(append(dst, msgpcode.Ext8, 12, timestampExt), nanos)
		return be.AppendUint64(dst, uint64(seconds))
	case nanos == 0 && seconds <= math.MaxUint32:
		return be.AppendUint32(append(dst, msgpcode.FixExt4, timestampExt), uint32(seconds))
	}
	return be.AppendUint64(append(dst, msgpcode.FixExt8, timestampExt), uint64(nanos)<<34|uint64(seconds))
}
