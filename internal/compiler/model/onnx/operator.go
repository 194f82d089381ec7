package onnx

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

// domain is a set of operators, and the versions of it that are supported.
type domain struct {
	oldest, newest int
	operators      map[string]operator
}

var domains = map[string]domain{"": {9, 27, standardOperators}, "ai.onnx.ml": {1, 5, mlOperators}}

// operator says how nodes of one type are compiled.
type operator struct {
	// settings has the attributes that it takes, with spaces between them. One that is written name=a|b may have only those
	// values. They are listed here so that they can be checked even when a node's inputs could not be compiled.
	settings string
	lower    func(*call) []value
}

// one adapts an operator that has one output.
func one(lower func(*call) value) func(*call) []value {
	return func(c *call) []value { return []value{lower(c)} }
}

// operator looks up the node's operator, and sets the call's opset.
func (c *call) operator() operator {
	d := c.domains[c.node.domain]
	op, known := d.operators[c.node.operator]
	switch c.opset = c.opsets[c.node.domain]; {
	case !known:
		program.Failf("this operator is not supported")
	case c.opset < d.oldest || c.opset > d.newest:
		program.Failf("opset %d is not supported; export the model with one from %d to %d", c.opset, d.oldest, d.newest)
	}
	return op
}

// check fails for an attribute that the operator would have to ignore.
func (op operator) check(a *attribute) {
	for setting := range strings.FieldsSeq(op.settings) {
		name, choices, limited := strings.Cut(setting, "=")
		if name != a.name {
			continue
		}
		if !limited {
			return
		}
		allowed, given := strings.Split(choices, "|"), a.texts
		if len(given) == 0 {
			given = []string{fmt.Sprint(first(a.ints))}
		}
		for _, v := range given {
			if !slices.Contains(allowed, v) {
				program.Failf("%s = %.40s is not supported, only %s", name, v, suggest.Or(allowed))
			}
		}
		return
	}
	program.Failf("the setting %.40s is not supported", a.name)
}
