package codec

import (
	"math"
	"strconv"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/text/nocopy"
)

// protoWriter writes each record as one message.
type protoWriter struct {
	message *ProtoMessage // of a payload
	members []protoWrite
	path    []*protoField // to the record from its envelope, if it has one
	rules   *Input        // for protoEncoder.numbers; it has nothing but the output's time_format
}

// protoEncoder is what an Encoder needs for protobuf, whether it writes that or keeps fields of it.
type protoEncoder struct {
	enc     *Encoder
	scanner protoScanner
	packed  []byte  // a kept field, as MessagePack
	base64  bool    // it was JSON, so a string for bytes is base64
	numbers Decoder // converts values by the rules of an input; its one slot is number
	number  [8]byte
}

func (enc *Encoder) protoState() *protoEncoder {
	if enc.proto == nil {
		enc.proto = &protoEncoder{enc: enc}
		enc.proto.numbers.in, enc.proto.numbers.slots = &Input{}, [][]byte{enc.proto.number[:]}
	}
	return enc.proto
}

func (w *protoWriter) write(enc *Encoder, dst, record []byte, kept *Kept) ([]byte, *Error) {
	p := enc.protoState()
	p.numbers.in = w.rules
	return p.appendEnvelope(dst, w.path, w.members, record, kept)
}

func (p *protoEncoder) appendEnvelope(dst []byte, path []*protoField, members []protoWrite, record []byte, kept *Kept) ([]byte, *Error) {
	if len(path) == 0 {
		return p.appendMembers(dst, members, record, kept)
	}
	dst, start := path[0].open(dst)
	dst, err := p.appendEnvelope(dst, path[1:], members, record, kept)
	if err != nil {
		return nil, err
	}
	return path[0].close(dst, start), nil
}

// isSet reports whether the struct that starts at parent[0] has a value for w.
func (w *protoWrite) isSet(parent []byte, kept *Kept) bool {
	if w.shape == shapeKept {
		return kept.find(w.from.field) >= 0
	}
	return !w.from.absentIn(parent)
}

// appendMembers writes the struct that starts at record[0].
func (p *protoEncoder) appendMembers(dst []byte, members []protoWrite, record []byte, kept *Kept) (_ []byte, err *Error) {
	for i := range members {
		w := &members[i]
		switch {
		case w.shape == shapeDouble && w.from.present == nil:
			dst = w.field.appendScalar(dst, le.Uint64(record[w.from.offset:]))
		case w.shape == shapeInteger && w.from.present == nil:
			dst = w.field.appendScalar(dst, widened(record[w.from.offset:], w.from.typ))
		case w.isSet(record, kept):
			if err = w.checkRivals(record, kept); err == nil {
				dst, err = p.appendValue(dst, w, record, kept)
			}
		case w.field.desc.Cardinality() == protoreflect.Required:
			err = refuseField(MissingField, "is absent, but %s is required", w.field.desc.FullName())
		}
		if err != nil {
			return nil, err.in(w.name)
		}
	}
	return dst, nil
}

func (w *protoWrite) checkRivals(parent []byte, kept *Kept) *Error {
	for i := range w.rivals {
		if w.rivals[i].isSet(parent, kept) {
			return refuseField(RepeatedField, "and %q are both present, but the oneof %s holds only one", w.rivals[i].name, w.field.desc.ContainingOneof().FullName())
		}
	}
	return nil
}

// appendValue writes w, of the struct or element that starts at parent[0].
func (p *protoEncoder) appendValue(dst []byte, w *protoWrite, parent []byte, kept *Kept) (_ []byte, err *Error) {
	f, src := w.field, parent[w.from.offset:]
	switch w.shape {
	case shapeDouble:
		return f.appendScalar(dst, le.Uint64(src)), nil
	case shapeInteger:
		return f.appendScalar(dst, widened(src, w.from.typ)), nil
	case shapeScalar:
		return p.appendConverted(dst, w, src)
	case shapeList:
		return p.appendElements(dst, w, parent)
	case shapeEntries:
		return p.appendEntries(dst, w, src, kept)
	case shapeKept:
		p.base64 = kept.from.format == JSON
		if p.packed, err = kept.append(p.enc, p.packed[:0], kept.find(w.from.field), MsgPack, true); err == nil {
			dst, _, err = p.unpackField(dst, f, p.packed, 0)
		}
		return dst, err
	case shapeBytes:
		data, _, err := w.from.elements(parent)
		if err != nil {
			return nil, err
		}
		return f.appendText(dst, data)
	}
	dst, start := f.open(dst)
	switch w.shape {
	case shapeTime:
		dst = f.message.appendNanoseconds(dst, int64(le.Uint64(src)))
	case shapeWrapper:
		dst, err = p.appendValue(dst, w.inner, parent, nil)
	default:
		dst, err = p.appendMembers(dst, w.members, src, kept)
	}
	if err != nil {
		return nil, err
	}
	return f.close(dst, start), nil
}

// widened returns the integer at src[0] in 64 bits.
func widened(src []byte, typ *schema.Type) uint64 {
	v, negative := integerIn(src, typ)
	if negative {
		return -v
	}
	return v
}

func (p *protoEncoder) appendElements(dst []byte, w *protoWrite, parent []byte) ([]byte, *Error) {
	data, length, err := w.from.elements(parent)
	if err != nil {
		return nil, err
	}
	f, elem := w.field, w.from.elem
	dst, start := f.openList(dst, length)
	if f.packed && f.sameBytesAs(elem.kind) {
		return f.closeList(append(dst, data...), start), nil
	}
	for n := range length {
		if dst, err = p.appendValue(dst, w.inner, data[n*elem.typ.Size:], nil); err != nil {
			return nil, err.at(n)
		}
	}
	return f.closeList(dst, start), nil
}

func (p *protoEncoder) appendEntries(dst []byte, w *protoWrite, record []byte, kept *Kept) (_ []byte, err *Error) {
	for i := range w.members {
		if entry := &w.members[i]; entry.isSet(record, kept) {
			var start int
			dst, start = w.field.open(dst)
			if dst, err = p.appendValue(append(dst, entry.key...), entry, record, kept); err != nil {
				return nil, err.in(entry.name)
			}
			dst = w.field.close(dst, start)
		}
	}
	return dst, nil
}

// appendConverted writes the scalar at src[0]. A number must fit its field as it must on an input.
func (p *protoEncoder) appendConverted(dst []byte, w *protoWrite, src []byte) (_ []byte, err *Error) {
	f, number := w.field, p.number[:]
	switch k := w.from.kind; k {
	case schema.Text:
		return f.appendText(dst, textIn(src))
	case f.scalar.kind:
		number = src
	case schema.Time:
		return p.appendTime(dst, f, src)
	case schema.Float64:
		err = p.numbers.setFloat(number, &f.scalar, math.Float64frombits(le.Uint64(src)))
	case schema.Float32:
		err = p.numbers.setFloat(number, &f.scalar, float64(math.Float32frombits(le.Uint32(src))))
	default:
		v, negative := integerIn(src, w.from.typ)
		err = p.numbers.setWhole(number, &f.scalar, v, negative)
	}
	if err != nil {
		return nil, err
	}
	return f.appendNumber(dst, number)
}

// appendTime writes the Time at src[0] as the topic's time_format says: as text, or as a number of its unit.
func (p *protoEncoder) appendTime(dst []byte, f *protoField, src []byte) ([]byte, *Error) {
	times := &p.numbers.in.times
	switch {
	case f.kind == protoreflect.StringKind:
		dst, start := f.open(dst)
		return f.close(times.appendText(dst, timeIn(src)), start), nil
	case times.unit == 0: // lint knows no kept field's type
		return nil, refuseField(WrongType, "is a time, but %s, and the topic's time_format has no unit", f.declaration())
	case f.kind == protoreflect.DoubleKind:
		nanos, unit := time.Duration(le.Uint64(src)), times.unit
		return f.appendScalar(dst, math.Float64bits(float64(nanos/unit)+float64(nanos%unit)/float64(unit))), nil
	}
	v, negative := times.count(src)
	if err := p.numbers.setWhole(p.number[:], &f.scalar, v, negative); err != nil {
		return nil, err
	}
	return f.appendNumber(dst, p.number[:])
}

// appendNumber writes a bool or a number that has f's own Go type, and starts at src[0].
func (f *protoField) appendNumber(dst, src []byte) ([]byte, *Error) {
	var bits uint64
	switch f.scalar.kind {
	case schema.Bool:
		bits = uint64(min(src[0], 1))
	case schema.Int32:
		bits = uint64(int32(le.Uint32(src)))
	case schema.Uint32, schema.Float32:
		bits = uint64(le.Uint32(src))
	default:
		bits = le.Uint64(src)
	}
	if f.enum != nil && f.enum.closed && f.enum.names[int32(bits)] == nil {
		return nil, refuseField(OutOfRange, "is %d, which is not a value of %s", int32(bits), f.enum.name)
	}
	return f.appendScalar(dst, bits), nil
}

func (f *protoField) omitsZero() bool { return !f.presence && !f.repeated }

// appendScalar writes a number as [protoField.bitsOf] gives it, with its tag unless f is packed.
func (f *protoField) appendScalar(dst []byte, bits uint64) []byte {
	if bits == 0 && f.omitsZero() {
		return dst
	}
	if !f.packed {
		dst = appendVarint(dst, f.tag)
	}
	return f.appendBits(dst, bits)
}

// appendText writes a string, bytes, or an enum by its name. As in JSON, a string gets U+FFFD for each byte that is not UTF-8.
func (f *protoField) appendText(dst, text []byte) ([]byte, *Error) {
	switch {
	case f.enum != nil:
		return f.appendEnum(dst, text)
	case len(text) == 0 && f.omitsZero():
		return dst, nil
	}
	dst, start := f.open(dst)
	if f.kind == protoreflect.BytesKind {
		return f.close(append(dst, text...), start), nil
	}
	return f.close(appendValidUTF8(dst, text), start), nil
}

func (f *protoField) appendEnum(dst, name []byte) ([]byte, *Error) {
	if number, known := f.enum.numbers[string(name)]; known {
		return f.appendScalar(dst, uint64(number)), nil
	}
	// This is how an input gives a number that its .proto file lacks.
	if number, err := strconv.ParseInt(nocopy.String(name), 10, 32); err == nil && !f.enum.closed {
		return f.appendScalar(dst, uint64(number)), nil
	}
	return nil, refuseField(WrongType, "is %s, which is not a value of %s", excerpt(name), f.enum.name)
}

// openList and closeList go round the n elements of a repeated field.
func (f *protoField) openList(dst []byte, n int) (_ []byte, start int) {
	if !f.packed || n == 0 {
		return dst, -1
	}
	return f.open(dst)
}

func (f *protoField) closeList(dst []byte, start int) []byte {
	if start < 0 {
		return dst
	}
	return f.close(dst, start)
}

// appendNanoseconds writes the fields of a Timestamp or a Duration.
func (m *ProtoMessage) appendNanoseconds(dst []byte, total int64) []byte {
	seconds, nanos := total/1e9, total%1e9
	if nanos < 0 && m.form == timestampMessage {
		seconds, nanos = seconds-1, nanos+1e9
	}
	return m.appendSecondsAndNanos(dst, seconds, nanos)
}

func (m *ProtoMessage) appendSecondsAndNanos(dst []byte, seconds, nanos int64) []byte {
	return m.fields[1].appendScalar(m.fields[0].appendScalar(dst, uint64(seconds)), uint64(nanos))
}
