package schema

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Projection makes a subscriber's record from a publisher's: start from Base, then make each copy.
type Projection struct {
	Base   []byte // the subscriber's defaults; nil if they are all zero
	Copies []Copy // in the order of their targets
}

// Copy moves Size bytes between two offsets.
type Copy struct{ From, To, Size int }

// Identity is the projection of t onto itself.
func Identity(t *Type) Projection {
	return Projection{Copies: []Copy{{Size: t.Size}}}
}

// IsIdentity reports whether p only copies a record of the given size, as it lies.
func (p *Projection) IsIdentity(size int) bool {
	return len(p.Copies) == 1 && p.Copies[0] == Copy{Size: size}
}

// Apply fills dst from src.
func (p *Projection) Apply(dst, src []byte) {
	if len(p.Copies) != 1 || p.Copies[0].Size != len(dst) {
		clear(dst[copy(dst, p.Base):])
	}
	for _, c := range p.Copies {
		copy(dst[c.To:c.To+c.Size], src[c.From:])
	}
}

// Project matches the fields that the struct to declares with those of from, by wire name.
// rename maps a declared top-level field to the published one that feeds it.
func Project(from, to *Type, rename map[string]string) (Projection, error) {
	p := projector{size: to.Size}
	err := p.fields("", from, to, 0, 0, rename)

	// Join the copies that adjoin, so that equal layouts cost one.
	slices.SortFunc(p.Copies, func(a, b Copy) int { return a.To - b.To })
	joined := Projection{Base: p.Base}
	for _, c := range p.Copies {
		joined.add(c)
	}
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
	for _, want := range to.WireFields() {
		name, renamed := rename[want.Name]
		if !renamed {
			name = want.Name
		}
		switch have := from.Field(name); {
		case have != nil:
			if err := p.field(prefix+name, have, want, src, dst); err != nil {
				return err
			}
		case renamed || !want.Optional:
			return fmt.Errorf("field %q is not published; %s has %s", prefix+name, from, cmp.Or(strings.Join(from.WireNames(), ", "), "no fields"))
		case want.Default != nil:
			p.constant(dst+want.Offset, want.Default)
		}
	}
	return nil
}

func (p *projector) field(path string, have, want *Field, src, dst int) error {
	if want.Count == nil || have.Type.Kind != Array || have.Type.Len > want.Type.Len {
		if have.Count != nil && want.Count == nil && want.Type.Kind == Array {
			return fmt.Errorf("field %q is published with a varying length; declare a count for it, tagged `ring:\"len=%s\"`", path, want.GoName)
		}
		return p.value(path, have.Type, want.Type, src+have.Offset, dst+want.Offset)
	}
	count := want.Count
	switch {
	case have.Count == nil:
		p.constant(dst+count.Offset, littleEndian(uint64(have.Type.Len), count.Type.Size))
	case have.Count.Type.Kind != count.Type.Kind:
		return fmt.Errorf("the length of field %q is published as %s but declared as %s", path, have.Count.Type, count.Type)
	default:
		p.add(Copy{From: src + have.Count.Offset, To: dst + count.Offset, Size: count.Type.Size})
	}
	return p.elements(path, have.Type, want.Type, src+have.Offset, dst+want.Offset)
}

func (p *projector) value(path string, from, to *Type, src, dst int) error {
	switch {
	case from.Kind != to.Kind || from.Len != to.Len:
		return fmt.Errorf("field %q is published as %s but declared as %s", path, from, to)
	case to.Kind == Struct:
		return p.fields(path+".", from, to, src, dst, nil)
	case to.Kind == Array:
		return p.elements(path, from, to, src, dst)
	}
	p.add(Copy{From: src, To: dst, Size: to.Size})
	return nil
}

func (p *projector) elements(path string, from, to *Type, src, dst int) error {
	for i := range from.Len {
		if err := p.value(path+"[]", from.Elem, to.Elem, src+i*from.Elem.Size, dst+i*to.Elem.Size); err != nil {
			return err
		}
	}
	return nil
}

func (p *projector) constant(dst int, value []byte) {
	if p.Base == nil {
		p.Base = make([]byte, p.size)
	}
	copy(p.Base[dst:], value)
}
