package codec

import (
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// With InputSpec.Records, a message holds envelopes in place of records, and each envelope has its records at a path.
//
// A second decoder reads the envelopes. It only locates values: the records, and each field that a record may lack.
// Such a field is decoded when the first record needs it and copied for the rest, so the work stays linear.

// envelopeRoot starts a path that is read from the envelope only.
const envelopeRoot = "$"

// recordsSpec is a compiled InputSpec.Records.
type recordsSpec struct {
	path       string
	format     nestedReader
	envelopes  *Input          // it keeps the value of each of fields, and then the records
	fields     []envelopeField // see target.inherits
	besideBare []int           // those of fields that a record which is a bare value does not fill
}

// envelopeField is a field, key, time or kept field that an envelope can give to its records.
type envelopeField struct {
	path    string
	names   []string // of path
	byIndex bool     // the path starts with an index
	member  member   // with the one target
	regions []region // of the target's slot, which decoding sets
}

type region struct{ offset, size int }

// compileRecords lets uses fall back on the envelope. It must come before they are added to in.root.
func (in *Input) compileRecords(spec InputSpec, uses []fieldUse) error {
	path, err := splitPath("records", "", spec.Records)
	if err != nil {
		return err
	}
	r := &recordsSpec{path: spec.Records, envelopes: &Input{format: in.format, root: &object{}, fill: in.fill, locates: true}}
	locate := func(path []string, slot int) {
		r.envelopes.root.add(path, target{kind: keepKind, slot: slot, offset: len(r.envelopes.keep)})
		r.envelopes.keep = append(r.envelopes.keep, "")
	}
	var own []fieldUse // the views' fields that a record can have
	for i := range uses {
		use := &uses[i]
		if use.target.eventTime && in.timeField != nil {
			continue
		}
		outer := use.path
		if outer[0] == envelopeRoot && len(outer) > 1 {
			outer = outer[1:]
		} else if use.target.slot != keptSlot && use.target.slot < len(spec.Views) {
			own = append(own, *use)
		}
		if len(outer) < len(path) || !slices.Equal(outer[:len(path)], path) { // the records are no part of their envelope
			locate(outer, use.target.slot)
		} else {
			r.envelopes.keep = append(r.envelopes.keep, "")
		}
		use.target.inherits = len(r.fields) + 1
		r.fields = append(r.fields, envelopeField{strings.Join(use.path, "."), use.path, isIndex(use.path[0]), member{targets: []target{use.target}}, regionsOf(&use.target)})
	}
	locate(path, keptSlot)
	r.envelopes.members = r.envelopes.root.finish(0)
	in.records, in.bare = r, bareMember(own)
	for i, f := range r.fields {
		if in.bare != nil && f.path != strings.Join(own[0].path, ".") {
			r.besideBare = append(r.besideBare, i)
		} else if t := f.member.targets[0]; in.bare != nil && (t.slot == keptSlot || t.slot == len(spec.Views)) {
			in.bare.targets = append(in.bare.targets, t)
		}
	}
	return nil
}

func regionsOf(t *target) []region {
	switch t.kind {
	case keepKind:
		return nil
	case keyKind:
		return []region{{0, keySize}}
	}
	regions := []region{{t.offset, t.typ.Size}}
	for _, f := range []*schema.Field{t.count, t.present} {
		if f != nil {
			regions = append(regions, region{f.Offset, f.Type.Size})
		}
	}
	return regions
}

// frame wraps the format's reader in those that find records which are arrays, or lie in envelopes.
func (in *Input) frame(spec InputSpec) error {
	format, nested := in.reader.(nestedReader)
	switch {
	case nested && in.records != nil:
		in.records.format, in.records.envelopes.reader = format, withArrayRecords(format, in.records.envelopes.root)
		in.reader = &recordsReader{withArrayRecords(format, in.root)}
	case nested:
		in.reader = withArrayRecords(format, in.root)
	case spec.Records != "" && in.format != Protobuf: // whose reader has seen to it
		return badSpec("records", "", "records is for the codecs json, msgpack and protobuf, and not for %s; remove it", in.format)
	}
	return nil
}

// envelopeScan is the state of reading a message's envelopes.
type envelopeScan struct {
	*Decoder // of the envelopes; its last record is the envelope in hand

	refused   *Error // the envelope's fault; it is then one bad record
	from, to  int    // where its records lie in the message
	inherited []inherited
	values    [][]byte  // like the records' Decoder.slots, with each field that is decoded
	restored  *Envelope // the envelope in hand, if it came from [Decoder.ResetIn]
}

// inherited is what has become of one envelopeField in the envelope in hand.
type inherited struct {
	state inheritedState
	kept  []byte
	err   *Error
}

type inheritedState uint8

const (
	notDecoded inheritedState = iota
	beingDecoded
	decoded
)

func newEnvelopeScan(in *Input) *envelopeScan {
	s := &envelopeScan{Decoder: in.records.envelopes.NewDecoder(), inherited: make([]inherited, len(in.records.fields))}
	for _, size := range append(slices.Clip(in.sizes), in.extraSize) {
		s.values = append(s.values, make([]byte, size))
	}
	return s
}

// recordsReader is the reader of an input with InputSpec.Records.
type recordsReader struct{ nestedReader }

func (r *recordsReader) start(d *Decoder) {
	d.envelopes.Reset(d.payload)
	d.envelopes.restored, d.buf = nil, d.envelopes.buf
	r.nextEnvelope(d)
}

// nextEnvelope moves to the next envelope that has a record or a fault.
func (r *recordsReader) nextEnvelope(d *Decoder) {
	s, path := d.envelopes, d.in.records.path
	for d.more = false; !d.more && s.More(); {
		clear(s.inherited)
		s.refused = s.Next(nil)
		records := s.kept[len(s.kept)-1]
		switch class := r.classAt(records, 0); {
		case s.refused != nil:
		case d.in.proto != nil && string(records) == "[]": // it may be a member's unset, and lie outside the message
			continue
		case records == nil:
			s.refused = refuseField(MissingField, "is missing, and should hold the records").in(path)
		case class == classNil:
			s.refused = refuseField(MissingField, "is null, and should hold the records").in(path)
		case class != classArray && class != classMap:
			s.refused = refuseField(WrongType, "is %s, but must be an array of records", class).in(path)
		}
		if s.refused != nil {
			d.pos, d.more = s.start, true
			return
		}
		s.from = cap(s.buf) - cap(records)
		s.to = s.from + len(records)
		d.buf = s.buf[:s.to]
		r.seek(d, s.from)
		d.buf = s.buf
	}
}

func (r *recordsReader) next(d *Decoder) *Error {
	s, whole := d.envelopes, d.buf
	err := s.refused
	if d.more = err == nil; d.more {
		d.buf = whole[:s.to]
		err = r.nextRecord(d)
		d.buf = whole
	}
	if s.refused != nil || d.start == s.from { // it is the envelope's only record
		d.start, d.end, d.batched, d.enclosure = s.start, s.end, s.Batched(), enclosure{}
	} else {
		d.batched, d.enclosure = true, enclosure{true, int32(s.start), int32(s.from), int32(s.to), int32(s.end)}
	}
	if !d.more {
		r.nextEnvelope(d)
	}
	return err
}

func (r *recordsReader) nextRecord(d *Decoder) *Error {
	if err := r.nestedReader.next(d); err != nil {
		return err
	}
	if class := r.classAt(d.buf, d.start); class == classMap || class == classArray {
		return nil
	}
	for _, i := range d.in.records.besideBare {
		f := &d.in.records.fields[i]
		if err := d.absentMember(&f.member, 0, "is missing"); err != nil {
			return err.in(f.path)
		}
	}
	return nil
}

// inEnvelope reports whether the envelope in hand has a value for t.
func (d *Decoder) inEnvelope(t *target) bool {
	if t.inherits == 0 {
		return false
	}
	s, i := d.envelopes, t.inherits-1
	if s.kept[i] == nil || s.inherited[i].state == beingDecoded { // as it is if the envelope has null
		return false
	}
	// An element that a record is too short for has nothing to do with the envelope's of that index.
	r := d.in.records
	return !r.fields[i].byIndex || r.format.classAt(d.buf, d.start) != classArray
}

// inherit gives t the envelope's value.
func (d *Decoder) inherit(t *target) *Error {
	s, i := d.envelopes, t.inherits-1
	field, value := &d.in.records.fields[i], &s.inherited[i]
	if value.state == notDecoded {
		buf := d.buf
		value.state, d.buf = beingDecoded, s.kept[i]
		_, value.err = d.in.fill(d, &field.member, 0, 0, 0)
		if value.state, d.buf = decoded, buf; t.kind == keepKind {
			value.kept = d.kept[t.offset]
		}
		for _, r := range field.regions {
			copy(s.values[t.slot][r.offset:][:r.size], d.slots[t.slot][r.offset:])
		}
	}
	if value.err != nil {
		err := *value.err // its path grows as it is returned
		err.problem += " (in the envelope)"
		return &err
	}
	if t.kind == keepKind {
		d.kept[t.offset] = value.kept
	}
	for _, r := range field.regions {
		copy(d.slots[t.slot][r.offset:][:r.size], s.values[t.slot][r.offset:])
	}
	return nil
}
