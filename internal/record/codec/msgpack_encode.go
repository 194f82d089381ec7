package codec

import (
	"slices"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/ringbus/ringbus/internal/record/schema"
)

func (*msgpackCodec) appendBatchHeader(dst []byte, records int) []byte {
	return appendArrayHead(dst, records)
}

type msgpackWriter struct{ root source }

func (*msgpackCodec) newWriter(spec OutputSpec) (writer, error) {
	root, err := compileSources(spec)
	return &msgpackWriter{root}, err
}

func (w *msgpackWriter) write(enc *Encoder, dst, record []byte, kept *Kept) ([]byte, *Error) {
	return enc.appendMsgPackMap(dst, &w.root, record, kept)
}

// appendMsgPackMap writes the struct that starts at record[0].
func (enc *Encoder) appendMsgPackMap(dst []byte, s *source, record []byte, kept *Kept) (_ []byte, err *Error) {
	present := len(s.entries)
	for _, field := range s.kept {
		if kept.find(field) < 0 {
			present--
		}
	}
	dst = appendMapHead(dst, present)
	for i := range s.entries {
		e := &s.entries[i]
		if e.kind != keepKind {
			dst, err = enc.appendMsgPackValue(append(dst, e.msgpackToken...), &e.source, record, kept)
		} else if k := kept.find(e.field); k >= 0 {
			dst, err = kept.append(enc, append(dst, e.msgpackToken...), k, MsgPack)
		}
		if err != nil {
			return nil, err.in(e.name)
		}
	}
	return dst, nil
}

// appendMsgPackValue writes s, of the struct or element that starts at parent[0].
func (enc *Encoder) appendMsgPackValue(dst []byte, s *source, parent []byte, kept *Kept) ([]byte, *Error) {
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

func (enc *Encoder) appendMsgPackArray(dst []byte, s *source, parent []byte) ([]byte, *Error) {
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

// appendMsgPackFloats is the inner loop for long arrays.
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
	for ; len(data) >= 4 && len(out) >= 5; data, out = data[4:], out[5:] {
		out[0] = msgpcode.Float
		be.PutUint32(out[1:], le.Uint32(data))
	}
	return dst
}
