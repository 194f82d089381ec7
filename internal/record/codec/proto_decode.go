package codec

import (
	"strconv"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// protoReader reads payloads that are one message each.
type protoReader struct {
	message *ProtoMessage
	members []protoRead
	kept    []protoKept // for each of Input.keep
}

func (*protoReader) start(*Decoder) {}

func (r *protoReader) next(d *Decoder) *Error {
	d.end, d.more = len(d.buf), false
	return d.protoMessage(r.message, r.members, 0, d.buf, 0)
}

func (r *protoReader) convertKept(enc *Encoder, dst, value []byte, i int, to Format) (_ []byte, err *Error) {
	if enc == nil { // JSON gives none
		enc = spareEncoders.Get().(*Encoder)
		defer spareEncoders.Put(enc)
	}
	p := enc.protoState()
	if to == MsgPack {
		return p.scanner.packKept(dst, r.kept[i], value, 0)
	}
	if p.packed, err = p.scanner.packKept(p.packed[:0], r.kept[i], value, 0); err == nil {
		dst, _ = msgpackToJSON(dst, p.packed, 0)
	}
	return dst, err
}

var spareEncoders = sync.Pool{New: func() any { return new(Encoder) }}

func (s *protoScanner) packKept(dst []byte, from protoKept, value []byte, depth int) ([]byte, *Error) {
	if from.element {
		return s.packValue(dst, from.field, value, depth)
	}
	return s.packField(dst, from.field, value, depth)
}

// protoMessage decodes the message b, which lies inside depth others, into the struct at offset base.
func (d *Decoder) protoMessage(m *ProtoMessage, members []protoRead, base int, b []byte, depth int) *Error {
	frame, err := d.proto.scan(m, b, depth)
	if err != nil {
		return err
	}
	return d.protoMembers(frame, members, base, depth)
}

func (d *Decoder) protoMembers(frame *protoFrame, members []protoRead, base, depth int) (err *Error) {
	for i := range members {
		read := &members[i]
		switch value, set := frame.get(read.cell, read.index); {
		case !set || read.field == nil || read.zeroIsNone && read.field.isZero(value): // some writers send zeros
			err = d.protoUnset(read, base, depth)
		case read.shape == shapeScalar:
			d.markPresent(read.target, base)
			err = d.protoScalar(d.place(read.target, base), read.target, read.field, value)
		default:
			d.markPresent(read.target, base)
			err = d.protoValue(read, base, value, depth)
		}
		if err != nil {
			return err.in(read.name)
		}
	}
	return nil
}

// protoUnset deals with a field that is not on the wire.
func (d *Decoder) protoUnset(read *protoRead, base, depth int) *Error {
	t := read.target
	switch {
	case d.inEnvelope(t) && !read.zeroIfUnset:
		return d.inherit(t)
	case read.field != nil && read.field.fallback != nil && t.kind != keepKind:
		return d.protoValue(read, base, read.field.fallback, depth)
	case read.zeroIfUnset:
		d.markPresent(t, base)
		return d.protoValue(read, base, []byte{}, depth)
	case t.anyOf:
		d.absences[t.slot]++
	case t.nullIsNaN:
		return d.null(t, base)
	}
	return d.absent(t, base, "is not set")
}

// protoValue decodes a value that a message at this depth holds.
func (d *Decoder) protoValue(read *protoRead, base int, value []byte, depth int) *Error {
	t, f := read.target, read.field
	switch read.shape {
	case shapeKept:
		return d.protoKeep(read, value, depth)
	case shapeMessage:
		return d.protoMessage(f.message, read.members, base+t.offset, value, depth+1)
	case shapeEntries:
		return d.protoEntries(read, base+t.offset, value, depth+1)
	case shapeList:
		return d.protoElements(read, base, value, depth)
	case shapeTime:
		return d.protoTime(d.place(t, base), t, f.message, value, depth+1)
	case shapeBytes:
		copy(d.place(t, base)[:t.typ.Size], value)
		return d.setLength(t, base, len(value))
	case shapeWrapper:
		frame, err := d.proto.scan(f.message, value, depth+1)
		if err != nil {
			return err
		}
		return d.protoValue(read.inner, base, frame.valueOf(read.inner.field), depth+1)
	default:
		return d.protoScalar(d.place(t, base), t, f, value)
	}
}

func (d *Decoder) protoScalar(dst []byte, t *target, f *protoField, value []byte) *Error {
	if t.kind == f.scalar.kind && t.kind.Numeric() { // it always fits
		if t.typ.Size == 8 {
			le.PutUint64(dst, f.bitsOf(value))
		} else {
			le.PutUint32(dst, uint32(f.bitsOf(value)))
		}
		return nil
	}
	switch f.kind {
	case protoreflect.StringKind, protoreflect.BytesKind:
		if err := f.checkText(value); err != nil {
			return err
		}
		return d.setString(dst, t, value)
	case protoreflect.FloatKind, protoreflect.DoubleKind:
		return d.setFloat(dst, t, f.floatOf(value))
	case protoreflect.BoolKind:
		return setBool(dst, t, f.bitsOf(value) != 0)
	case protoreflect.EnumKind:
		if t.takesText() {
			name, known := f.enum.names[int32(f.bitsOf(value))]
			if !known { // a newer sender's
				d.digits = strconv.AppendInt(d.digits[:0], int64(f.bitsOf(value)), 10)
				name = d.digits
			}
			return d.setString(dst, t, name)
		}
	}
	v, negative := f.integerOf(value)
	return d.setWhole(dst, t, v, negative)
}

func (d *Decoder) protoTime(dst []byte, t *target, m *ProtoMessage, b []byte, depth int) *Error {
	if m.form == durationMessage {
		nanos, err := d.proto.duration(m, b, depth)
		le.PutUint64(dst, uint64(nanos))
		return err
	}
	seconds, nanos, err := d.proto.secondsAndNanos(m, b, depth)
	if err != nil {
		return err
	}
	return d.setTime(dst, t, time.Unix(seconds, nanos))
}

func (d *Decoder) protoElements(read *protoRead, base int, value []byte, depth int) *Error {
	t, f, n := read.target, read.field, 0
	size, list := t.elem.typ.Size, protoList{field: f, rest: value}
	if f.sameBytesAs(t.elem.kind) && len(value) > 0 {
		if _, wire, packed, end := nextProtoField(value); wire == protowire.BytesType && len(packed)%size == 0 && len(packed) <= t.typ.Size {
			n, list.rest = copy(d.place(t, base), packed)/size, value[end:]
		}
	}
	for element, ok := list.next(); ok; element, ok = list.next() {
		if n == t.length {
			return tooLong(t)
		}
		if err := d.protoValue(read.inner, base+t.offset+n*size, element, depth); err != nil {
			return err.at(n)
		}
		n++
	}
	if list.err != nil {
		return list.err
	}
	return d.setLength(t, base, n)
}

// protoEntries picks the wanted keys of a map, or indexes of a list, in one pass. The last entry of a key wins.
func (d *Decoder) protoEntries(read *protoRead, base int, value []byte, depth int) *Error {
	f, n := read.field, 0
	picked, list := d.proto.frame(depth, len(read.keys)), protoList{field: f, rest: value}
	for element, ok := list.next(); ok; element, ok = list.next() {
		key := strconv.AppendInt(d.digits[:0], int64(n), 10)
		if d.digits = key; f.isMap {
			entry, err := d.proto.scan(f.message, element, depth+1)
			if err != nil {
				return err.at(n)
			}
			keyField := &f.message.fields[0]
			key, element = entry.valueOf(keyField), entry.valueOf(&f.message.fields[1])
			if keyField.kind != protoreflect.StringKind {
				v, negative := keyField.integerOf(key)
				d.digits = appendInteger(d.digits[:0], v, negative)
				key = d.digits
			}
		}
		if cell, wanted := read.keys[string(key)]; wanted {
			picked.put(cell, cell, element)
		}
		n++
	}
	if list.err != nil {
		return list.err
	}
	return d.protoMembers(picked, read.members, base, depth)
}

// protoKeep stores a kept field. It tries the conversion now, so that a broken value reaches no kernel.
func (d *Decoder) protoKeep(read *protoRead, value []byte, depth int) (err *Error) {
	if f := read.field; f.message != nil || f.repeated {
		d.scratch, err = d.proto.packKept(d.scratch[:0], protoKept{f, read.element}, value, depth)
	} else {
		err = f.checkText(value)
	}
	if value == nil { // which would stand for a field that is absent
		value = []byte{}
	}
	d.kept[read.target.offset] = value
	return err
}

// sameBytesAs reports whether f's packed values are an array of kind k as it lies in a record.
func (f *protoField) sameBytesAs(k schema.Kind) bool {
	return f.scalar.kind == k && (f.wire == protowire.Fixed32Type || f.wire == protowire.Fixed64Type)
}
