package lang

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/internal/record/schema"
)

func (c *checker) describeParams(members []member, docs map[string]string) []Param {
	for i := range members {
		m := &members[i]
		if _, counts := m.tags.ring["len"]; !counts && (!m.Exported() || m.tags.hidden) {
			c.errorf(m.Pos(), "nothing can set %s, since a kernel's struct is read-only; export it as a parameter, or move it to the handlers' state", m.Name())
			m.tags = tags{hidden: true}
			continue
		}
		// Only a default makes a parameter optional.
		m.tags.name, m.tags.omitEmpty = cmp.Or(m.tags.name, snakeCase(m.Name())), false
		if !m.Exported() {
			m.tags.name = ""
		}
	}
	var params []Param
	fields := c.fields(members)
	for i, f := range fields {
		p := Param{Field: f, Doc: docs[f.GoName]}
		for _, b := range members[i].tags.bounds {
			if err := p.addBound(b, fields); err != nil {
				c.errorf(members[i].Pos(), "%s=%s of %s: %v", b.side, b.text, f.GoName, err)
			}
		}
		c.checkBoundsAgree(members[i], &p)
		if f.Name != "" {
			params = append(params, p)
		}
	}
	return params
}

// addBound records a bound that is a literal or one of the kernel's other parameters.
func (p *Param) addBound(b bound, params []schema.Field) error {
	if kind := p.Type.Kind; p.Name == "" || kind == schema.Bool || kind == schema.Text || kind == schema.Array || kind == schema.Struct {
		return errors.New("only a parameter that is a number, a duration or a time has bounds")
	}
	literal, param := &p.Min, &p.MinParam
	if b.side == "max" {
		literal, param = &p.Max, &p.MaxParam
	}
	slot, text := literal, b.text
	at := slices.IndexFunc(params, func(other schema.Field) bool {
		return other.Name != "" && other.Name != p.Name && (other.Name == text || other.GoName == text)
	})
	if at >= 0 {
		if other := params[at]; other.Type.Kind != p.Type.Kind {
			return fmt.Errorf("%s is %s, not %s; give both one type", other.GoName, other.Type, p.Type)
		}
		slot, text = param, params[at].Name
	} else if _, err := schema.Parse(p.Type, text); err != nil {
		return fmt.Errorf("it names no other parameter, and %w", err)
	}
	if *slot != "" {
		return fmt.Errorf("it already has %s=%s; keep one value and one parameter at most", b.side, *slot)
	}
	*slot = text
	return nil
}

// literal returns the value of p.Min or p.Max, or nil if it is empty.
func (p *Param) literal(bound string) []byte {
	if bound == "" {
		return nil
	}
	value, _ := schema.Parse(p.Type, bound) // addBound has checked it
	return value
}

// above reports whether a > b, where nil is no value.
func (p *Param) above(a, b []byte) bool {
	return a != nil && b != nil && schema.Compare(p.Type, a, b) > 0
}

// checkBoundsAgree refuses literal bounds that no value meets, or that the default does not.
func (c *checker) checkBoundsAgree(m member, p *Param) {
	switch least, most := p.literal(p.Min), p.literal(p.Max); {
	case p.above(least, most):
		c.errorf(m.Pos(), "%s has min=%s above max=%s", p.GoName, p.Min, p.Max)
	case p.above(least, p.Default):
		c.errorf(m.Pos(), "the default of %s is below its min=%s", p.GoName, p.Min)
	case p.above(p.Default, most):
		c.errorf(m.Pos(), "the default of %s is above its max=%s", p.GoName, p.Max)
	}
}
