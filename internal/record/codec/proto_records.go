package codec

import (
	"strings"
)

// With records, a payload is one envelope, and its records are the elements of a repeated message inside it.
// Protobuf merges messages that are joined, so an envelope is the same as its other fields and then one envelope for each record.

// recordsPath returns the fields that lead from m to its records.
func (m *ProtoMessage) recordsPath(records string) (path []*protoField, _ error) {
	names, err := splitPath("records", "", records)
	for i, name := range names {
		f := m.named(name)
		switch {
		case f == nil:
			return nil, badSpec("records", "", "%s has no field %q, only %s; name a repeated field of messages", m, name, listNames(m.fieldNames()))
		case f.message == nil || f.repeated != (i == len(names)-1):
			return nil, badSpec("records", "", "%s, so %q does not hold records; name a repeated field of messages", f.declaration(), records)
		}
		path, m = append(path, f), f.message
	}
	return path, err
}

// protoRecordsReader is the reader of an input with InputSpec.Records.
type protoRecordsReader struct {
	*protoReader // of one record
	envelope     *ProtoMessage
	path         []*protoField
	inherited    [][]protoRead // for each of recordsSpec.fields, how the envelope gives it; nil if it cannot
}

func (b *protoBinder) recordsReader(in *Input, spec InputSpec) (_ reader, err error) {
	r := &protoRecordsReader{envelope: spec.Proto, inherited: make([][]protoRead, len(in.records.fields))}
	if r.path, err = r.envelope.recordsPath(spec.Records); err != nil {
		return nil, err
	}
	record := r.path[len(r.path)-1].message
	for i := range in.records.fields {
		if r.inherited[i], err = b.inherited(r, record, in, &in.records.fields[i]); err != nil {
			return nil, err
		}
	}
	b.fromEnvelope, in.fill = r.inherited, r.fill
	r.protoReader, err = b.reader(in, record)
	return r, err
}

// inherited returns the reads that take a field from the envelope, or nil if that does not have it.
func (b *protoBinder) inherited(r *protoRecordsReader, record *ProtoMessage, in *Input, f *envelopeField) ([]protoRead, error) {
	t, path := f.member.targets[0], f.names
	own := record.fieldAt(path)
	if path[0] == envelopeRoot {
		path = path[1:]
	}
	outer := r.envelope.fieldAt(path)
	switch {
	case outer == nil && len(path) < len(f.names):
		return nil, noProtoField(r.envelope, t.option(), strings.Join(path, "."))
	case outer == nil, outer == r.path[len(r.path)-1] && own != nil:
		return nil, nil
	case own != nil && t.kind == keepKind && (own.repeated || outer.repeated || own.typeName() != outer.typeName()): // a kept field has one type
		return nil, nil
	}
	if t.anyOf { // it counts as present, as a null does
		t.anyOf, b.matched[t.slot] = false, true
	}
	o := &object{}
	o.add(path, t)
	in.members = o.finish(in.members)
	reads, err := b.message(o, r.envelope, "")
	if err != nil && own != nil { // the two merely share a name
		reads, err = nil, nil
	}
	return reads, err
}

// fill is the [fillFunc] that [Decoder.inherit] calls in the middle of a record, so it borrows another scanner.
func (r *protoRecordsReader) fill(d *Decoder, m *member, _, _, _ int) (int, *Error) {
	record := d.proto
	d.proto = d.envelopes.proto
	err := d.protoMessage(r.envelope, r.inherited[m.targets[0].inherits-1], 0, d.buf, 0)
	d.proto, d.envelopes.proto = record, d.proto
	if err != nil {
		err.Field = "" // the record's reader names it
	}
	return 0, err
}

func (r *protoRecordsReader) start(d *Decoder) {
	s := d.envelopes
	records, err := r.recordsIn(&d.proto, d.buf)
	if s.refused = err; err != nil {
		return
	}
	if d.more = len(records) > 0; !d.more {
		return
	}
	if end := d.proto.frames[0].cells[r.path[0].cell].end; len(r.path) == 1 && end >= 0 {
		s.from, s.to = end-len(records), end
	} else { // the records must lie in one run
		d.buf = appendWithoutRecords(make([]byte, 0, len(d.buf)), r.path, d.buf)
		s.from = len(d.buf)
		for list := (protoList{field: r.path[len(r.path)-1], rest: records}); len(list.rest) > 0; {
			record, _ := list.next()
			d.buf = appendInEnvelope(d.buf, r.path, record)
		}
		s.to = len(d.buf)
	}
	d.pos, d.inArray = s.from, true
	clear(s.inherited)
	for i, reads := range r.inherited {
		if reads != nil {
			s.kept[i] = d.buf
		}
	}
}

// recordsIn returns the value of the repeated field in the envelope b.
func (r *protoRecordsReader) recordsIn(s *protoScanner, b []byte) ([]byte, *Error) {
	m := r.envelope
	for depth, f := range r.path {
		frame, err := s.scan(m, b, depth)
		if err != nil {
			return nil, err
		}
		value, set := frame.get(f.cell, f.index)
		if !set && !f.repeated {
			return nil, refuseField(MissingField, "is not set, and should hold the records").in(f.name)
		}
		m, b = f.message, value
	}
	return b, nil
}

// appendWithoutRecords copies the message b, which has been scanned, but for the field at the end of path.
func appendWithoutRecords(dst []byte, path []*protoField, b []byte) []byte {
	for len(b) > 0 {
		number, _, value, size := nextProtoField(b)
		switch {
		case size < 0: // in a member of a oneof that another has replaced
			return dst
		case number != path[0].number:
			dst = append(dst, b[:size]...)
		case len(path) > 1:
			inner, start := path[0].open(dst)
			dst = path[0].close(appendWithoutRecords(inner, path[1:], value), start)
		}
		b = b[size:]
	}
	return dst
}

func appendInEnvelope(dst []byte, path []*protoField, record []byte) []byte {
	if len(path) == 0 {
		return append(dst, record...)
	}
	dst, start := path[0].open(dst)
	return path[0].close(appendInEnvelope(dst, path[1:], record), start)
}

// next leaves as the record's bytes an envelope with nothing else in it, so that records can be joined.
func (r *protoRecordsReader) next(d *Decoder) *Error {
	s := d.envelopes
	if s.refused != nil {
		return d.refuseRest(s.refused)
	}
	_, _, record, size := nextProtoField(d.buf[d.pos:])
	for range r.path[1:] {
		_, _, record, _ = nextProtoField(record)
	}
	d.pos += size
	d.end, d.more = d.pos, d.pos < s.to
	d.enclosure = enclosure{true, 0, int32(s.from), int32(s.to), int32(len(d.buf))}
	return d.protoMessage(r.message, r.members, 0, record, 0)
}
