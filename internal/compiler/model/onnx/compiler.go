package onnx

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// compiler is the state of one Read.
type compiler struct {
	*program.Graph
	options Options
	opsets  map[string]int
	domains map[string]domain

	constants  map[*storedTensor]value
	transposes map[matrixKey]tensor
	bytesRead  map[string]int64 // of each external file
	faults     []fault

	fileBytes    int64
	work, scopes int
}

// fault is a reason for which a model is refused. Nodes of one operator that fail alike share one.
type fault struct {
	subject, name, reason string
	others                int
}

func (f fault) String() string {
	if f.name != "" {
		f.subject += fmt.Sprintf(" %.80q", f.name)
	}
	if f.others > 0 {
		f.subject += fmt.Sprintf(" and %d more", f.others)
	}
	return f.subject + ": " + f.reason
}

// unchecked begins the reason for a fault that no check of this package caught. The fuzzer looks for it.
const unchecked = "it is malformed: "

// try runs some compiling, and notes why it fails.
func (c *compiler) try(subject, name string, compile func()) (ok bool) {
	err := program.Try(func() {
		defer func() { // a file must not be able to end the process
			switch cause := recover().(type) {
			case nil:
			case runtime.Error:
				program.Failf("%s%v", unchecked, cause)
			default:
				panic(cause)
			}
		}()
		compile()
	})
	if err == nil {
		return true
	}
	f := fault{subject: printable(subject, 80), name: name, reason: printable(err.Error(), 400)}
	if i := slices.IndexFunc(c.faults, func(g fault) bool { return g.subject == f.subject && g.reason == f.reason }); i >= 0 {
		c.faults[i].others++
	} else if len(c.faults) < maxFaults {
		c.faults = append(c.faults, f)
	}
	return false
}

// printable returns the start of a text that may come from the file, as one line.
func printable(text string, length int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprintf("%.*q", length, text), `"`), `\"`, `"`)
}

// charge counts work that takes time but none of the builder's memory.
func (c *compiler) charge(work int) {
	if c.work += work; c.work > maxWork {
		program.Failf("the graph is too large: with its loops unrolled, it has more than %d nodes, inputs, outputs and settings", maxWork)
	}
}

// scope is a graph that is being compiled.
type scope struct {
	*compiler
	graph        *graph
	outer        *scope
	initializers map[string]*storedTensor
	producers    map[string]*node
	readers      map[string]int
	visits       map[*node]int    // the first asks for its inputs, and the second compiles it
	values       map[string]value // the zero value if a fault has been noted for it, or for something that it needs
}

func (c *compiler) newScope(g *graph, outer *scope) *scope {
	s := &scope{c, g, outer, map[string]*storedTensor{}, map[string]*node{}, map[string]int{}, map[*node]int{}, map[string]value{}}
	c.charge(1 + len(g.initializers) + len(g.inputs) + len(g.outputs))
	for _, t := range g.initializers {
		s.initializers[t.name] = t
	}
	for _, d := range g.outputs {
		s.readers[d.name]++
	}
	for _, n := range g.nodes {
		c.charge(1 + len(n.inputs) + len(n.outputs) + len(n.attributes))
		for _, name := range n.inputs {
			s.readers[name]++
		}
		for _, name := range n.outputs {
			if name != "" && (s.producers[name] != nil || s.initializers[name] != nil) {
				program.Failf("it defines %.80q twice", name)
			}
			s.producers[name] = n
		}
	}
	delete(s.producers, "")
	return s
}

// get returns a value, and first compiles the nodes that it needs. It keeps a stack of its own, since a graph may be very deep.
func (s *scope) get(wanted string) value {
	for stack := []string{wanted}; len(stack) > 0; {
		name := stack[len(stack)-1]
		_, known := s.values[name]
		switch n := s.producers[name]; {
		case known:
			stack = stack[:len(stack)-1]
		case n == nil:
			s.values[name] = s.leaf(name)
		case s.visits[n] == 2:
			s.values[name] = value{}
			s.try(n.subject(), n.label(), func() { program.Failf("its output %d is not supported", slices.Index(n.outputs, name)+1) })
		case s.visits[n] == 1:
			s.visits[n]++
			s.run(n)
		default:
			s.visits[n]++
			for _, input := range slices.Backward(n.inputs) {
				if input != "" {
					stack = append(stack, input)
				}
			}
		}
	}
	return s.values[wanted]
}

// leaf returns a value that no node of this graph gives.
func (s *scope) leaf(name string) (v value) {
	if t := s.initializers[name]; t != nil {
		s.try("tensor", name, func() { v = s.constant(t) })
	} else if s.outer != nil {
		v = s.outer.get(name).plainly()
	} else {
		s.try("tensor", name, func() { program.Failf("nothing in the graph gives it") })
	}
	return v
}

// plainly returns v for a reader that is not its only one, and so must not repeat its product.
func (v value) plainly() value { return v.with(v.tensor) }

// run compiles a node. If one of its inputs is at fault, only its operator and settings are checked.
func (s *scope) run(n *node) {
	c, complete, cyclic := &call{scope: s, node: n}, true, false
	for _, name := range n.inputs {
		v, known := s.values[name]
		if s.readers[name] > 1 {
			v = v.plainly()
		}
		c.inputs, complete, cyclic = append(c.inputs, v), complete && (name == "" || v.Valid()), cyclic || name != "" && !known
	}
	var op operator
	ok := s.try(n.subject(), n.label(), func() {
		if op = c.operator(); cyclic {
			program.Failf("it depends on its own result")
		}
	})
	for _, a := range n.attributes {
		ok = op.lower != nil && s.try(n.subject(), n.label(), func() { op.check(a) }) && ok
	}
	results := c.unknown()
	if ok && complete {
		s.try(n.subject(), n.label(), func() {
			lowered := op.lower(c)
			for _, v := range lowered {
				shapeOf(v.Shape)
			}
			results = lowered
		})
	}
	for i, name := range n.outputs[:min(len(n.outputs), len(results))] {
		if name != "" {
			s.values[name] = results[i]
		}
	}
}

// unknown returns the outputs of a node for which a fault has been noted.
func (c *call) unknown() []value { return make([]value, len(c.node.outputs)) }

func (n *node) subject() string { return strings.TrimPrefix(n.domain+"."+n.operator, ".") }

// label returns the name by which a user can find the node.
func (n *node) label() string { return cmp.Or(n.name, first(n.outputs)) }
