package schema

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Projection makes a subscriber's record from a publisher's: start from Base, make each copy, and then each conversion.
type Projection struct {
	Base   []byte // the subscriber's defaults; nil if they are all zero
	Copies []Copy // in the order of their targets

	Conversions []Conversion // in the order of the subscriber's fields
}

// Copy moves Size bytes between two offsets.
type Copy struct{ From, To, Size int }

// Identity is the projection of t onto itself.
func Identity(t *Type) Projection {
	return Projection{Copies: []Copy{{Size: t.Size}}}
}

// IsIdentity reports whether p only copies a record of the given size, as it lies.
func (p *Projection) IsIdentity(size int) bool {
	return len(p.Copies) == 1 && p.Copies[0] == Copy{Size: size} && len(p.Conversions) == 0
}

// Apply fills dst from src. After a refusal dst holds rubbish.
func (p *Projection) Apply(dst, src []byte) Refusal {
	if len(p.Copies) != 1 || p.Copies[0].Size != len(dst) {
		clear(dst[copy(dst, p.Base):])
	}
	for _, c := range p.Copies {
		copy(dst[c.To:c.To+c.Size], src[c.From:])
	}
	if len(p.Conversions) == 0 {
		return Refusal{}
	}
	return convert(p.Conversions, dst, src)
}

// Project matches the fields that the struct to declares with those of from, by wire name.
// rename maps a declared top-level field to the published one that feeds it.
func Project(from, to *Type, rename map[string]string) (Projection, error) {
	p := projector{size: to.Size}
	err := p.fields("", from, to, 0, 0, rename)

	// Join the copies that adjoin, so that equal layouts cost one.
	slices.SortFunc(p.Copies, func(a, b Copy) int { return a.To - b.To })
	joined := Projection{Base: p.Base, Conversions: p.Conversions}
	for _, c := range p.Copies {
		joined.add(c)
	}
	number := 0
	visit(joined.Conversions, func(c *Conversion) { c.Number, number = number, number+1 })
	return joined, err
}

// add appends a copy, or makes it a part of the last.
func (p *Projection) add(c Copy) {
	if n := len(p.Copies); n > 0 {
		if last := &p.Copies[n-1]; last.From+last.Size == c.From && last.To+last.Size == c.To {
			last.Size += c.Size
			return
		}
	}
	p.Copies = append(p.Copies, c)
}

// projector builds a Projection whose target has size bytes.
type projector struct {
	Projection
	size int
}

func (p *projector) fields(prefix string, from, to *Type, src, dst int, rename map[string]string) error {
	var anyOf []string
	var hasAny bool
	for _, want := range to.WireFields() {
		name, renamed := rename[want.Name]
		if !renamed {
			name = want.Name
		}
		have := from.Field(name)
		if want.AnyOf {
			anyOf, hasAny = append(anyOf, name), hasAny || have != nil
		}
		switch {
		case have != nil:
			if err := p.optional(prefix+name, have, want, src, dst); err != nil {
				return err
			}
		case renamed || !want.Optional:
			return fmt.Errorf("field %q is not published; %s has %s", prefix+name, from, listFields(from))
		case want.Default != nil:
			p.constant(dst+want.Offset, want.Default)
		}
	}
	if anyOf != nil && !hasAny {
		return fmt.Errorf("none of its fields is published, such as %q; %s has %s", anyOf[0], from, listFields(from))
	}
	return nil
}

func listFields(t *Type) string { return cmp.Or(strings.Join(t.WireNames(), ", "), "no fields") }

// optional projects a field that either side may mark as absent. The subscriber gets what it would get from the wire.
func (p *projector) optional(path string, have, want *Field, src, dst int) error {
	if have.Present == nil {
		if want.Present != nil {
			p.constant(dst+want.Present.Offset, []byte{1})
		}
		return p.field(path, have, want, src, dst)
	}
	c := Conversion{Form: IfPresent, Name: fmt.Sprintf("field %q", path), Len: 1, CountType: Scalar(Uint8), CountAt: src + have.Present.Offset}
	if want.Optional {
		c.Resets = []Reset{{dst + want.Offset, want.Type.Size, want.Default}}
		if want.Count != nil {
			c.Resets = append(c.Resets, Reset{To: dst + want.Count.Offset, Size: want.Count.Type.Size})
		}
	}
	outer := p.Conversions
	p.Conversions = nil
	err := p.field(path, have, want, src, dst)
	c.Inner = p.Conversions
	p.Conversions = append(outer, c) //nolint:gocritic // outer is what p.Conversions was
	if want.Present != nil {
		p.add(Copy{From: c.CountAt, To: dst + want.Present.Offset, Size: 1})
	}
	return err
}

// field projects one field of the structs at src and dst.
func (p *projector) field(path string, have, want *Field, src, dst int) error {
	c := Conversion{Name: fmt.Sprintf("field %q", path), From: src + have.Offset, To: dst + want.Offset}
	if have.Count != nil {
		c.CountType, c.CountAt = have.Count.Type, src+have.Count.Offset
	}
	switch count := want.Count; {
	case want.Tensor:
		return p.tensor(path, c, have.Type, want.Type)
	case have.Count != nil && count == nil && want.Type.Kind == Array:
		return fmt.Errorf("field %q is published with a varying length; declare a count for it, tagged `ring:\"len=%s\"`", path, want.GoName)
	case count == nil || have.Type.Kind != Array || have.Type.Len > want.Type.Len:
		return p.value(path, have.Type, want.Type, c.From, c.To)
	case have.Count == nil:
		p.constant(dst+count.Offset, littleEndian(uint64(have.Type.Len), count.Type.Size))
	default:
		p.scalars(Conversion{Name: "the length of " + c.Name, From: c.CountAt, To: dst + count.Offset, FromType: c.CountType, ToType: count.Type, Len: 1})
	}
	return p.elements(path, c, have.Type, want.Type)
}

func (p *projector) value(path string, from, to *Type, src, dst int) error {
	c := Conversion{Name: fmt.Sprintf("field %q", path), From: src, To: dst, FromType: from, ToType: to, Len: 1}
	switch {
	case from.Kind == Struct && to.Kind == Struct:
		return p.fields(path+".", from, to, src, dst, nil)
	case from.Kind == Array && to.Kind == Array && from.Len == to.Len:
		return p.elements(path, c, from, to)
	case !scalarsMatch(from, to):
		return mismatch(path, from, to)
	}
	p.scalars(c)
	return nil
}

func mismatch(path string, from, to *Type) error {
	return fmt.Errorf("field %q is published as %s but declared as %s", path, from, to)
}

func scalarsMatch(from, to *Type) bool {
	return from.Kind == to.Kind && to.Kind != Array && to.Kind != Struct || from.Kind.Numeric() && to.Kind.Numeric()
}

// scalars adds c, or a copy if its two kinds are the same.
func (p *projector) scalars(c Conversion) {
	if c.FromType.Kind == c.ToType.Kind {
		p.add(Copy{From: c.From, To: c.To, Size: c.Len * c.ToType.Size})
	} else {
		p.Conversions = append(p.Conversions, c)
	}
}

// elements projects each element of the array from. c has the two arrays' offsets, and the count if there is one.
func (p *projector) elements(path string, c Conversion, from, to *Type) error {
	c.FromType, c.ToType, c.Len = from.Elem, to.Elem, from.Len
	if c.Len > 0 && scalarsMatch(from.Elem, to.Elem) {
		p.scalars(c)
		return nil
	}
	outer := p.Conversions
	for i := range from.Len {
		p.Conversions = nil
		if err := p.value(path+"[]", from.Elem, to.Elem, c.From+i*from.Elem.Size, c.To+i*to.Elem.Size); err != nil {
			return err
		}
		if i == 0 { // its conversions stand for those of every element
			c.Form, c.Inner = EachElement, p.Conversions
		}
	}
	if p.Conversions = outer; c.Inner != nil {
		p.Conversions = append(p.Conversions, c)
	}
	return nil
}

// tensor projects a value of any shape onto a model's input.
func (p *projector) tensor(path string, c Conversion, from, to *Type) error {
	var published int
	c.FromType, published = flatten(from)
	c.ToType, c.Len = flatten(to)
	if c.FromType.Kind == Bool && c.ToType.Kind != Bool {
		c.FromType = Scalar(Uint8)
	}
	fits := published == c.Len
	if c.CountType != nil && published > 0 {
		each := published / from.Len
		fits = c.Len <= published && c.Len%each == 0
		p.Conversions = append(p.Conversions, Conversion{Form: ExactCount, Name: c.Name, Len: c.Len / each, CountType: c.CountType, CountAt: c.CountAt})
		c.CountType = nil
	}
	if !fits || !scalarsMatch(c.FromType, c.ToType) {
		return mismatch(path, from, to)
	}
	p.scalars(c)
	return nil
}

// flatten returns the innermost elements' type of arrays within arrays, and their number.
func flatten(t *Type) (elem *Type, n int) {
	for n = 1; t.Kind == Array; t = t.Elem {
		n *= t.Len
	}
	return t, n
}

func (p *projector) constant(dst int, value []byte) {
	if p.Base == nil {
		p.Base = make([]byte, p.size)
	}
	copy(p.Base[dst:], value)
}
