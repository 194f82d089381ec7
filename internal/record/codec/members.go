package codec

import (
	"strings"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// mark is what an object being read has shown of one member. A positive mark is
// the position of a value whose name differs in letter case: it is decoded only
// when the object ends, since an exact name may yet come and win.
type mark int

const (
	unseen       mark = 0
	seenExactly  mark = -1
	seenTwoCases mark = -2
)

func (m *mark) seeLoosely(pos int) {
	switch {
	case *m == unseen:
		*m = mark(pos)
	case *m > 0:
		*m = seenTwoCases
	}
}

// progress is how far the reading of one occurrence of an object has got.
type progress struct {
	*object
	marks []mark  // one for each member
	exact int     // how many of them are seenExactly
	next  int     // the member after the last one seen, since senders mostly keep one order
	last  *member // the one whose value is being read or was just read, if the pipeline uses it
}

// open starts on an occurrence of o. No object contains itself, so each has marks of its own.
func (d *Decoder) open(o *object) progress {
	marks := d.marks[o.firstMark:][:len(o.members)]
	for i := 0; i < len(marks); i++ { //nolint:modernize // a call to clear costs more than these few stores
		marks[i] = unseen
	}
	return progress{object: o, marks: marks}
}

func (p *progress) complete() bool { return p.exact == len(p.marks) }

// expected returns the member that is likely to come next, or nil.
func (p *progress) expected() *member {
	if p.next < len(p.marks) && p.marks[p.next] != seenExactly {
		return &p.members[p.next]
	}
	return nil
}

// see notes that member i is named exactly, for the first time, and has its value at pos.
func (p *progress) see(i, pos int) {
	p.marks[i], p.last = seenExactly, &p.members[i]
	p.exact, p.next = p.exact+1, i+1
	for _, twin := range p.last.twins {
		p.marks[twin].seeLoosely(pos)
	}
}

// seeName notes a name whose value is at pos, and reports whether that is to fill p.last now.
func (p *progress) seeName(name []byte, pos int) (used bool, err *Error) {
	if i := p.find(name); i >= 0 {
		if p.marks[i] == seenExactly {
			p.last = &p.members[i]
			return false, refuseField(RepeatedField, "appears more than once")
		}
		p.see(i, pos)
		return true, nil
	}
	p.last = nil
	for i := range p.members {
		if p.marks[i] != seenExactly && strings.EqualFold(p.members[i].name, borrow(name)) {
			p.marks[i].seeLoosely(pos)
			p.last = &p.members[i]
		}
	}
	return false, nil
}

// settle deals with the members that an object did not name exactly.
func (d *Decoder) settle(at *progress, base, depth int) *Error {
	for i, seen := range at.marks {
		m := &at.members[i]
		var err *Error
		switch {
		case seen == unseen:
			err = d.absentMember(m, base)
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

func (d *Decoder) absentMember(m *member, base int) *Error {
	for i := range m.targets {
		if err := d.absent(&m.targets[i], base, "is missing"); err != nil {
			return err
		}
	}
	return nil
}

// absent gives t its default, or fails with the words in how.
func (d *Decoder) absent(t *target, base int, how string) *Error {
	switch {
	case t.passage():
		empty := d.open(t.object)
		return d.settle(&empty, base, 0)
	case t.required:
		return refuseField(MissingField, "%s", how)
	case t.fallback != nil:
		copy(d.place(t, base), t.fallback)
	}
	return nil
}

// null treats a null like an absent field.
func (d *Decoder) null(t *target, base int) *Error {
	return d.absent(t, base, "is null, but a value is required")
}

// place returns the slot's bytes from t on, where base is the offset of t's struct or element.
func (d *Decoder) place(t *target, base int) []byte { return d.slots[t.slot][base+t.offset:] }

// setLength checks that n elements suit the array t, and stores its count.
func (d *Decoder) setLength(t *target, base, n int) *Error {
	switch {
	case n > t.typ.Len:
		return tooLong(t)
	case t.count != nil:
		return setInteger(d.slots[t.slot][base+t.count.Offset:], t.count.Type, uint64(n), false)
	case n < t.typ.Len:
		return refuseField(WrongLength, "has %d elements, but needs exactly %d", n, t.typ.Len)
	}
	return nil
}

func tooLong(t *target) *Error {
	return refuseField(WrongLength, "has more than the %d elements that fit", t.typ.Len)
}

// notARecord refuses a value that stands where a record should.
func notARecord(found string) *Error {
	return refuse(WrongType, "a record must be an object with named fields, not %s", found)
}

// holdsBytes reports whether t is an array that binary data can fill.
func (t *target) holdsBytes() bool { return t.kind == schema.Array && t.elem.kind == schema.Uint8 }
