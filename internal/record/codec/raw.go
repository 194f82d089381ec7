package codec

import (
	"bytes"
	"slices"

	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// rawCodec is the codec whose payloads are records as they lie in memory.
type rawCodec struct{}

func (*rawCodec) appendBatchHeader(dst []byte, _ int) []byte { return dst }

// rawLayout is the steps that copy and check the meaningful bytes of a record. Decoding and encoding
// both use it, so neither a sender's padding nor a ring slot's gets through.
type rawLayout []rawStep

type rawStep struct {
	name         string // the path to it, for errors
	offset, size int
	typ          *schema.Type  // a Bool, a Text or an Array; nil for a run of bytes that may hold anything
	elem         rawLayout     // of an Array
	count        *schema.Field // of an Array, if its length varies
	countOffset  int
}

func newRawLayout(t *schema.Type) rawLayout {
	var l rawLayout
	l.add("", t, 0)
	return l
}

// plain reports whether l is a mere copy of size bytes.
func (l rawLayout) plain(size int) bool { return len(l) == 1 && l[0].typ == nil && l[0].size == size }

func (l *rawLayout) add(name string, t *schema.Type, offset int) {
	step := rawStep{name: name, offset: offset, size: t.Size}
	switch t.Kind {
	case schema.Struct:
		l.addFields(name, t, offset)
		return
	case schema.Array:
		if elem := newRawLayout(t.Elem); !elem.plain(t.Elem.Size) {
			step.typ, step.elem = t, elem
		}
	case schema.Bool, schema.Text:
		step.typ = t
	}
	if n := len(*l); n > 0 && step.typ == nil {
		if last := &(*l)[n-1]; last.typ == nil && last.offset+last.size == offset {
			last.size += step.size
			return
		}
	}
	*l = append(*l, step)
}

func (l *rawLayout) addFields(prefix string, t *schema.Type, base int) {
	if prefix != "" {
		prefix += "."
	}
	for _, f := range t.WireFields() {
		if f.Present != nil {
			l.add(prefix+f.Present.GoName, f.Present.Type, base+f.Present.Offset)
		}
		if f.Count == nil {
			l.add(prefix+f.Name, f.Type, base+f.Offset)
			continue
		}
		*l = append(*l, rawStep{
			name: prefix + f.Name, offset: base + f.Offset, size: f.Type.Size,
			typ: f.Type, elem: newRawLayout(f.Type.Elem),
			count: f.Count, countOffset: base + f.Count.Offset,
		})
	}
}

// copy fills dst, which must be all zeros, from the record src.
func (l rawLayout) copy(dst, src []byte) *Error {
	for i := range l {
		s := &l[i]
		var err *Error
		if s.typ != nil && s.typ.Kind == schema.Array {
			err = s.copyArray(dst, src)
		} else {
			value := src[s.offset:][:s.size]
			copy(dst[s.offset:], value)
			if s.typ != nil {
				err = checkRawScalar(value, s.typ.Kind)
			}
		}
		if err != nil {
			return err.in(s.name)
		}
	}
	return nil
}

func (s *rawStep) copyArray(dst, src []byte) (err *Error) {
	length, size := s.typ.Len, s.typ.Elem.Size
	if s.count != nil {
		count := src[s.countOffset:][:s.count.Type.Size]
		if length, err = lengthIn(count, s.count, length); err != nil {
			return err
		}
		copy(dst[s.countOffset:], count)
	}
	dst, src = dst[s.offset:], src[s.offset:]
	if s.elem.plain(size) {
		copy(dst, src[:length*size])
		return nil
	}
	for n := range length {
		if err := s.elem.copy(dst[n*size:], src[n*size:]); err != nil {
			return err.at(n)
		}
	}
	return nil
}

// lengthIn returns the value of the count field that starts at src[0], if it suits an array of this capacity.
func lengthIn(src []byte, count *schema.Field, capacity int) (int, *Error) {
	n, negative := integerIn(src, count.Type)
	if negative || n > uint64(capacity) {
		return 0, refuse(WrongLength, "its count %s is %s, but must be from 0 to %d", count.GoName, appendInteger(nil, n, negative), capacity)
	}
	return int(n), nil
}

var zeroText [ring.MaxText]byte

func checkRawScalar(value []byte, kind schema.Kind) *Error {
	switch first := value[0]; {
	case kind == schema.Bool && first > 1:
		return refuseField(OutOfRange, "is %d, but a bool is 0 or 1", first)
	case kind == schema.Bool:
		return nil
	case first > ring.MaxText:
		return refuseField(WrongLength, "has a length of %d, but at most %d bytes fit", first, ring.MaxText)
	case !bytes.Equal(value[1+first:], zeroText[first:]):
		return refuseField(Malformed, "has bytes that are not zero after its length of %d", first)
	}
	return nil
}

var errRawPaths = badSpec("fields", "", "fields cannot be used with the raw codec, whose payloads have no names; remove it, or use json or msgpack")

type rawWriter struct {
	size   int
	layout rawLayout
}

func (*rawCodec) newWriter(spec OutputSpec) (writer, error) {
	switch {
	case len(spec.Fields) > 0:
		return nil, errRawPaths
	case len(spec.Keep) > 0:
		return nil, badSpec("keep", "", "keep cannot be used with the raw codec, whose payloads hold only %s; remove it, or use json or msgpack", spec.Type)
	}
	return &rawWriter{spec.Type.Size, newRawLayout(spec.Type)}, nil
}

func (w *rawWriter) write(_ *Encoder, dst, record []byte, _ *Kept) ([]byte, *Error) {
	out := slices.Grow(dst, w.size)[:len(dst)+w.size]
	clear(out[len(dst):])
	return out, w.layout.copy(out[len(dst):], record)
}

// rawReader reads records that have the one layout which all views share.
type rawReader struct {
	size   int
	layout rawLayout
	key    *schema.Field
	keep   []outputField // for each of Input.keep
}

func (*rawCodec) newReader(in *Input, spec InputSpec) (reader, error) {
	if len(spec.Fields) > 0 {
		return nil, errRawPaths
	}
	if len(spec.Views) == 0 {
		return nil, badSpec("codec", "", "a raw input takes its layout from its subscribers, and it has none")
	}
	view := spec.Views[0]
	for _, other := range spec.Views[1:] {
		if !sameLayout(view, other) {
			return nil, badSpec("codec", "", "the subscribers of a raw input must declare the same fields in the same order, but %s and %s differ; let one kernel read it and publish what the others need", view.Type, other.Type)
		}
	}
	r := &rawReader{size: view.Type.Size, layout: newRawLayout(view.Type)}
	if spec.Key != "" {
		var err error
		if r.key, err = rawField(view, "key", spec.Key); err != nil {
			return nil, err
		}
		if k := r.key.Type.Kind; k != schema.Text && !k.Signed() && !k.Unsigned() {
			return nil, badSpec("key", spec.Key, "a key is a ring.Text or an integer, but field %q is declared as %s", spec.Key, r.key.Type)
		}
	}
	if spec.Time != "" {
		f, err := rawField(view, "event_time", spec.Time)
		if err != nil {
			return nil, err
		}
		if !holdsTime(f.Type.Kind) {
			return nil, badSpec("event_time", spec.Time, "the event time of a raw input is a ring.Time or an integer, but field %q is declared as %s", spec.Time, f.Type)
		}
		in.timeField = &timeField{path: spec.Time, offset: f.Offset, typ: f.Type}
	}
	for _, name := range in.keep {
		f, err := rawField(view, "keep", name)
		if err != nil {
			return nil, err
		}
		r.keep = append(r.keep, outputFieldOf(f))
	}
	return r, nil
}

func rawField(view View, option, name string) (*schema.Field, error) {
	var known []string
	for _, f := range view.Type.WireFields() {
		if view.nameOf(f) == name {
			return f, nil
		}
		known = append(known, view.nameOf(f))
	}
	return nil, badSpec(option, name, "%s names %q, but a raw input holds only the fields of %s: %s", option, name, view.Type, listNames(known))
}

// sameLayout reports whether two views give each byte the same meaning.
func sameLayout(a, b View) bool {
	x, y := a.Type, b.Type
	if x.Kind != y.Kind || x.Size != y.Size || x.Len != y.Len {
		return false
	}
	if x.Kind == schema.Array {
		return sameLayout(View{Type: x.Elem}, View{Type: y.Elem})
	}
	return slices.EqualFunc(x.WireFields(), y.WireFields(), func(f, g *schema.Field) bool {
		return a.nameOf(f) == b.nameOf(g) && f.Offset == g.Offset &&
			sameCount(f.Count, g.Count) && sameCount(f.Present, g.Present) && sameLayout(View{Type: f.Type}, View{Type: g.Type})
	})
}

func sameCount(f, g *schema.Field) bool {
	if f == nil || g == nil {
		return f == g
	}
	return f.Offset == g.Offset && f.Type.Kind == g.Type.Kind
}

func (r *rawReader) convertKept(enc *Encoder, dst, record []byte, i int, to Format) ([]byte, *Error) {
	if to == JSON {
		return appendJSONValue(dst, &r.keep[i], record, nil)
	}
	return enc.appendMsgPackValue(dst, &r.keep[i], record, nil)
}

func (*rawReader) start(*Decoder) {}

func (r *rawReader) next(d *Decoder) *Error {
	b := d.buf
	if d.pos == 0 && len(b) != r.size && (len(b) == 0 || r.size == 0 || len(b)%r.size != 0) {
		// The sender probably has another layout, so no part of the message can be trusted.
		return d.refuseRest(refuse(Malformed, "the message has %d bytes, but a raw record has %d", len(b), r.size))
	}
	d.end = d.pos + r.size
	record := b[d.pos:d.end]
	d.pos, d.more = d.end, d.end < len(b)
	if err := r.layout.copy(d.slots[0], record); err != nil {
		return err
	}
	views := len(d.in.sizes)
	for _, slot := range d.slots[1:views] {
		copy(slot, d.slots[0])
	}
	for i := range d.kept {
		if !r.keep[i].absentIn(record) {
			d.kept[i] = record
		}
	}
	switch key := d.slots[views]; {
	case r.key == nil:
	case r.key.Type.Kind == schema.Text:
		copy(key[:1+ring.MaxText], record[r.key.Offset:])
	default:
		v, negative := integerIn(record[r.key.Offset:], r.key.Type)
		setIntegerKey(key, v, negative)
	}
	return nil
}
