package codec

import (
	"math"
	"unicode/utf8"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// memberState says whether a member has been seen in the object that is being read. A positive state is
// the position of a value whose name differs in letter case. That value is decoded only
// when the object ends, since the exact name may yet come and win.
type memberState int

const (
	unseen       memberState = 0
	seenExactly  memberState = -1
	seenTwoCases memberState = -2
)

func (m *memberState) seeOtherCase(pos int) {
	switch {
	case *m == unseen:
		*m = memberState(pos)
	case *m > 0:
		*m = seenTwoCases
	}
}

// objectScan is the state of reading one object of a payload.
type objectScan struct {
	*object
	states  []memberState // one for each member
	exact   int           // how many of them are seenExactly
	next    int           // the member after the last one seen, since senders mostly keep one order
	last    *member       // the one whose value is being read or was just read, if the pipeline uses it
	lacking bool          // the payload has no such object
}

// beginObject starts on an occurrence of o. No object contains itself, so one set of states for each object is enough.
func (d *Decoder) beginObject(o *object) objectScan {
	states := d.memberStates[o.firstState:][:len(o.members)]
	for i := 0; i < len(states); i++ { //nolint:modernize // a call to clear costs more than these few stores
		states[i] = unseen
	}
	return objectScan{object: o, states: states}
}

func (s *objectScan) complete() bool { return s.exact == len(s.states) }

// expected returns the member that is likely to come next, or nil.
func (s *objectScan) expected() *member {
	if s.next < len(s.states) && s.states[s.next] != seenExactly {
		return &s.members[s.next]
	}
	return nil
}

// see notes that member i is named exactly, for the first time, and has its value at pos.
func (s *objectScan) see(i, pos int) {
	s.states[i], s.last = seenExactly, &s.members[i]
	s.exact, s.next = s.exact+1, i+1
	for _, variant := range s.last.caseVariants {
		s.states[variant].seeOtherCase(pos)
	}
}

// seeName looks up a member's name, whose value is at pos. It reports whether the caller must now decode that value for s.last.
func (d *Decoder) seeName(s *objectScan, name []byte, pos int) (used bool, err *Error) {
	if i := s.find(name); i >= 0 {
		if s.states[i] == seenExactly {
			s.last = &s.members[i]
			return false, refuseField(RepeatedField, "appears more than once")
		}
		d.order[s.firstState+s.next] = int32(i - s.next)
		s.see(i, pos)
		return true, nil
	}
	s.last = nil
	if len(name) > 0 && name[0] < utf8.RuneSelf && !s.initials[name[0]] {
		return false, nil
	}
	d.folded = appendFolded(d.folded[:0], name)
	members := s.byFolded[string(d.folded)]
	if members == nil && s.aliases != nil {
		members = s.aliases[string(underscoreSpaces(d.folded))]
	}
	for _, i := range members {
		if s.states[i] != seenExactly {
			s.states[i].seeOtherCase(pos)
			s.last = &s.members[i]
		}
	}
	return false, nil
}

// finishObject handles the members that the payload did not name exactly: it decodes those named in another letter case, and defaults the rest.
func (d *Decoder) finishObject(scan *objectScan, base, depth int) *Error {
	for i, seen := range scan.states {
		m := &scan.members[i]
		var err *Error
		switch {
		case m.unset != nil && !scan.lacking && (seen == unseen || seen != seenExactly && m.nearMiss != ""):
			err = d.fillUnset(m, base)
		case seen == unseen:
			err = d.absentMember(m, base, "is missing")
		case seen != seenExactly && m.nearMiss != "":
			d.readsOtherwise = true
			err = d.absentMember(m, base, m.nearMiss)
		case seen == seenTwoCases:
			err = refuseField(RepeatedField, "appears more than once, in other letter cases")
		case seen > 0:
			_, err = d.in.fill(d, m, base, int(seen), depth)
		}
		if err != nil {
			return err.in(m.name)
		}
	}
	return nil
}

// fillFunc decodes the value at pos into each of m's targets, and returns its end. A format calls its own
// directly. Only a member that is named in another letter case is filled through [Input.fill].
type fillFunc func(d *Decoder, m *member, base, pos, depth int) (end int, err *Error)

func (d *Decoder) absentMember(m *member, base int, how string) *Error {
	for i := range m.targets {
		t := &m.targets[i]
		if t.anyOf && !d.inEnvelope(t) {
			d.absences[t.slot]++
		}
		if err := d.absent(t, base, how); err != nil {
			return err
		}
	}
	return nil
}

// absent gives t the envelope's value, or else its default. If t is required, it fails with the text how.
func (d *Decoder) absent(t *target, base int, how string) *Error {
	switch {
	case t.isIntermediate():
		empty := d.beginObject(t.object)
		empty.lacking = true
		return d.finishObject(&empty, base, 0)
	case d.inEnvelope(t):
		return d.inherit(t)
	case t.required:
		return refuseField(MissingField, "%s", how)
	case t.fallback != nil:
		copy(d.place(t, base), t.fallback)
	}
	if t.present != nil {
		d.slots[t.slot][base+t.present.Offset] = 0
	}
	return nil
}

// markPresent is called before t is given a value. If that turns out to stand for none, [Decoder.absent] takes the mark back.
func (d *Decoder) markPresent(t *target, base int) {
	if t.present != nil {
		d.slots[t.slot][base+t.present.Offset] = 1
	}
}

// null treats a null like an absent field, unless it stands for NaN.
func (d *Decoder) null(t *target, base int) *Error {
	if t.nullIsNaN {
		putFloat(d.place(t, base), t.kind, math.NaN())
		return nil
	}
	return d.absent(t, base, "is null, but a value is required")
}

// place returns the slot's bytes from t on, where base is the offset of t's struct or element.
func (d *Decoder) place(t *target, base int) []byte { return d.slots[t.slot][base+t.offset:] }

// setLength checks that n elements suit the array t, and stores its count.
func (d *Decoder) setLength(t *target, base, n int) *Error {
	switch {
	case n > t.length:
		return tooLong(t)
	case t.count != nil:
		return setInteger(d.slots[t.slot][base+t.count.Offset:], t.count.Type, uint64(n), false)
	case n < t.length:
		return refuseField(WrongLength, "has %d elements, but needs exactly %d", n, t.length)
	}
	return nil
}

func tooLong(t *target) *Error {
	if t.kind != schema.Array {
		return refuseField(WrongLength, "has several elements, but must be one number")
	}
	return refuseField(WrongLength, "has more than the %d elements that fit", t.typ.Len)
}

// notARecord refuses a value that stands where a record should.
func notARecord(found string) *Error {
	return refuse(WrongType, "a record must be an object with named fields, not %s", found)
}

// holdsBytes reports whether t is an array that binary data can fill.
func (t *target) holdsBytes() bool { return t.kind == schema.Array && t.elem.kind == schema.Uint8 }
