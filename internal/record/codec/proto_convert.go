package codec

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"slices"
	"time"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/text/nocopy"
)

// Values that no kernel declares, such as kept fields, enter and leave protobuf by way of MessagePack.

// JSON returns a payload of this type as JSON, in the form that kept fields have.
func (m *ProtoMessage) JSON(payload []byte) ([]byte, error) {
	packed, err := new(protoScanner).packMessage(nil, m, payload, 0)
	if err != nil {
		return nil, err
	}
	text, _ := msgpackToJSON(nil, packed, 0)
	return text, nil
}

// FromJSON returns the payload for one JSON object, which must name only the message's fields.
func (m *ProtoMessage) FromJSON(text []byte) ([]byte, error) {
	text = bytes.TrimSpace(text)
	if !json.Valid(text) {
		return nil, refuse(Malformed, "%s is not one JSON value", excerpt(text))
	}
	enc := new(Encoder)
	enc.protoState().base64 = true
	packed, _ := enc.jsonToMsgPack(nil, text, 0)
	payload, _, err := enc.protoState().unpackMessage([]byte{}, m, packed, 0)
	if err != nil {
		return nil, err
	}
	return payload, nil
}

// maxPackedBytes bounds a converted value, in which two bytes of protobuf can become a map of many zeros, and one an enum's name.
const maxPackedBytes = 64 << 20

// packMessage appends a message as MessagePack. A field that is not set is left out, unless it has no presence.
func (s *protoScanner) packMessage(dst []byte, m *ProtoMessage, b []byte, depth int) ([]byte, *Error) {
	if depth*len(b) > maxPackedBytes { // each level may copy what it holds
		return nil, refuse(OverLimit, "its %d bytes are too many to keep from %d levels deep", len(b), depth)
	}
	frame, err := s.scan(m, b, depth)
	if err != nil {
		return nil, err
	}
	start, count := len(dst), 0
	for i := range m.fields {
		f := &m.fields[i]
		if value, set := frame.get(f.cell, f.index); set || !f.presence {
			if dst, err = s.packField(appendMsgPackText(dst, []byte(f.name)), f, value, depth); err != nil {
				return nil, err.in(f.name)
			}
			count++
		}
	}
	var room [maxBatchHeader]byte
	return slices.Insert(dst, start, appendMapHead(room[:0], count)...), nil
}

// packField appends all of a field of a message at this depth.
func (s *protoScanner) packField(dst []byte, f *protoField, value []byte, depth int) (_ []byte, err *Error) {
	switch {
	case !f.repeated:
		return s.packValue(dst, f, value, depth)
	case f.isMap:
		return s.packMap(dst, f, value, depth+1)
	}
	start, count, list := len(dst), 0, protoList{field: f, rest: value}
	for element, ok := list.next(); ok; element, ok = list.next() {
		if dst, err = s.packValue(dst, f, element, depth+1); err != nil {
			return nil, err.at(count)
		}
		count++
	}
	var room [maxBatchHeader]byte
	return slices.Insert(dst, start, appendArrayHead(room[:0], count)...), list.err
}

func (s *protoScanner) packMap(dst []byte, f *protoField, value []byte, depth int) ([]byte, *Error) {
	start, count, list := len(dst), 0, protoList{field: f, rest: value}
	for entry, ok := list.next(); ok; entry, ok = list.next() {
		frame, err := s.scan(f.message, entry, depth)
		for i := 0; i < 2 && err == nil; i++ {
			dst, err = s.packValue(dst, &f.message.fields[i], frame.valueOf(&f.message.fields[i]), depth)
		}
		if err != nil {
			return nil, err.at(count)
		}
		count++
	}
	var room [maxBatchHeader]byte
	return slices.Insert(dst, start, appendMapHead(room[:0], count)...), nil
}

// packValue appends a singular field, or one element of a repeated one.
func (s *protoScanner) packValue(dst []byte, f *protoField, value []byte, depth int) ([]byte, *Error) {
	if len(dst) > maxPackedBytes {
		return nil, refuse(OverLimit, "with the names of its fields and values, it has more than %d MiB", maxPackedBytes>>20)
	}
	switch f.kind {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return s.packInner(dst, f.message, value, depth+1)
	case protoreflect.StringKind:
		return appendMsgPackText(dst, value), f.checkText(value)
	case protoreflect.BytesKind:
		return append(appendWideHead(dst, len(value), msgpcode.Bin16), value...), nil
	case protoreflect.BoolKind:
		return appendMsgPackBool(dst, f.bitsOf(value) != 0), nil
	case protoreflect.FloatKind:
		return appendMsgPackFloat32(dst, uint32(f.bitsOf(value))), nil
	case protoreflect.DoubleKind:
		return appendMsgPackFloat64(dst, f.bitsOf(value)), nil
	case protoreflect.EnumKind:
		if name, known := f.enum.names[int32(f.bitsOf(value))]; known {
			return appendMsgPackText(dst, name), nil
		}
	}
	v, negative := f.integerOf(value)
	return appendMsgPackInteger(dst, v, negative), nil
}

func (s *protoScanner) packInner(dst []byte, m *ProtoMessage, b []byte, depth int) ([]byte, *Error) {
	switch m.form {
	case timestampMessage:
		seconds, nanos, err := s.secondsAndNanos(m, b, depth)
		return appendMsgPackTime(dst, time.Unix(seconds, nanos)), err
	case durationMessage:
		nanos, err := s.duration(m, b, depth)
		v, negative := magnitude(nanos)
		return appendMsgPackInteger(dst, v, negative), err
	case wrapperMessage:
		frame, err := s.scan(m, b, depth)
		if err != nil {
			return nil, err
		}
		return s.packValue(dst, &m.fields[0], frame.valueOf(&m.fields[0]), depth)
	default:
		return s.packMessage(dst, m, b, depth)
	}
}

// unpackMessage appends the fields of the MessagePack map at b[i], and returns its end.
func (p *protoEncoder) unpackMessage(dst []byte, m *ProtoMessage, b []byte, i int) (_ []byte, end int, err *Error) {
	tok := readToken(b, i)
	if tok.class != classMap {
		return nil, 0, refuse(WrongType, "a %s must be an object with named fields, not %s", m, tok.class)
	}
	end = tok.end
	for range tok.arg {
		key := readToken(b, end)
		if key.class != classString {
			return nil, 0, refuse(WrongType, "the name of a field of %s must be a string, not %s", m, key.class)
		}
		f := m.named(nocopy.String(key.body(b)))
		if f == nil {
			return nil, 0, refuse(WrongType, "%s has no field %s; it has %s", m, excerpt(key.body(b)), someOf(m.fieldNames()))
		}
		if dst, end, err = p.unpackField(dst, f, b, key.end); err != nil {
			return nil, 0, err.in(f.name)
		}
	}
	return dst, end, nil
}

// unpackField appends the MessagePack at b[i] as all of a field, and returns its end. A nil leaves the field out.
func (p *protoEncoder) unpackField(dst []byte, f *protoField, b []byte, i int) (_ []byte, end int, err *Error) {
	tok := readToken(b, i)
	switch end = tok.end; {
	case tok.class == classNil:
		return dst, end, nil
	case !f.repeated:
		return p.unpackValue(dst, f, b, i)
	case f.isMap && tok.class == classMap:
		return p.unpackMap(dst, f, b, tok)
	case tok.class != classArray:
		return nil, 0, refuseField(WrongType, "is %s, but %s", tok.class, f.declaration())
	}
	dst, start := f.openList(dst, tok.children())
	for n := range tok.children() {
		if dst, end, err = p.unpackValue(dst, f, b, end); err != nil {
			return nil, 0, err.at(n)
		}
	}
	return f.closeList(dst, start), end, nil
}

func (p *protoEncoder) unpackMap(dst []byte, f *protoField, b []byte, tok token) (_ []byte, end int, err *Error) {
	end = tok.end
	for n := range int(tok.arg) {
		var start int
		dst, start = f.open(dst)
		for i := range f.message.fields {
			if dst, end, err = p.unpackValue(dst, &f.message.fields[i], b, end); err != nil {
				return nil, 0, err.at(n)
			}
		}
		dst = f.close(dst, start)
	}
	return dst, end, nil
}

// unpackValue appends a singular field, or one element of a repeated one.
func (p *protoEncoder) unpackValue(dst []byte, f *protoField, b []byte, i int) (_ []byte, end int, err *Error) {
	tok := readToken(b, i)
	switch isText := tok.class == classString || tok.class == classBinary; {
	case f.message != nil:
		dst, start := f.open(dst)
		if dst, end, err = p.unpackInner(dst, f.message, b, i); err != nil {
			return nil, 0, err
		}
		return f.close(dst, start), end, nil
	case f.kind == protoreflect.BytesKind && tok.class == classString && p.base64:
		return unpackBase64(dst, f, tok.body(b), tok.end)
	case f.kind == protoreflect.BytesKind && tok.class == classArray:
		return p.unpackByteArray(dst, f, b, tok)
	case isText && (f.scalar.kind == schema.Text || f.enum != nil):
		dst, err = f.appendText(dst, tok.body(b))
		return dst, tok.end, err
	case f.kind == protoreflect.StringKind && tok.isInteger():
		v, negative := tok.integer()
		dst, start := f.open(dst)
		return f.close(appendInteger(dst, v, negative), start), tok.end, nil
	case tok.class == classExt && f.takes(schema.Time):
		if err = p.convert(&timestampTarget, b, tok); err == nil {
			dst, err = p.appendTime(dst, f, p.number[:])
		}
		return dst, tok.end, err
	}
	if err = p.convert(&f.scalar, b, tok); err != nil {
		return nil, 0, err
	}
	dst, err = f.appendNumber(dst, p.number[:])
	return dst, tok.end, err
}

// unpackBase64 reads a string as protobuf's own JSON does, since that is how JSON holds bytes.
func unpackBase64(dst []byte, f *protoField, text []byte, end int) ([]byte, int, *Error) {
	dst, start := f.open(dst)
	dst, err := base64.StdEncoding.AppendDecode(dst, text)
	if err != nil {
		return nil, 0, refuseField(WrongType, "is %s, but must be base64, since %s", excerpt(text), f.declaration())
	}
	return f.close(dst, start), end, nil
}

func (p *protoEncoder) unpackByteArray(dst []byte, f *protoField, b []byte, tok token) ([]byte, int, *Error) {
	dst, start := f.open(dst)
	for n := range tok.children() {
		tok = readToken(b, tok.end)
		if err := p.convert(&byteTarget, b, tok); err != nil {
			return nil, 0, err.at(n)
		}
		dst = append(dst, p.number[0])
	}
	return f.close(dst, start), tok.end, nil
}

var (
	byteTarget      = fieldTarget(&schema.Field{Type: schema.Scalar(schema.Uint8)}, 0)
	timestampTarget = fieldTarget(&schema.Field{Type: schema.Scalar(schema.Time)}, 0)
	durationTarget  = fieldTarget(&schema.Field{Type: schema.Scalar(schema.Duration)}, 0)
)

func (p *protoEncoder) unpackInner(dst []byte, m *ProtoMessage, b []byte, i int) (_ []byte, end int, err *Error) {
	tok, t := readToken(b, i), &timestampTarget
	switch {
	case m.form == plainMessage || tok.class == classMap:
		return p.unpackMessage(dst, m, b, i)
	case m.form == wrapperMessage:
		return p.unpackValue(dst, &m.fields[0], b, i)
	case m.form == durationMessage:
		t = &durationTarget
	case tok.class == classExt: // it may be outside the range of a ring.Time
		if when, ok := timestamp(tok.body(b)); ok {
			return m.appendSecondsAndNanos(dst, when.Unix(), int64(when.Nanosecond())), tok.end, nil
		}
	}
	err = p.convert(t, b, tok)
	return m.appendNanoseconds(dst, int64(le.Uint64(p.number[:]))), tok.end, err
}

// convert leaves a MessagePack value in p.number, by the rules of an input.
func (p *protoEncoder) convert(t *target, b []byte, tok token) *Error {
	p.number, p.numbers.buf = [8]byte{}, b
	return p.numbers.msgpackScalar(t, 0, tok)
}
