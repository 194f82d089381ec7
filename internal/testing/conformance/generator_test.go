package conformance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// generator writes one random case of a kernel, with the functions that it calls.
//
// Whatever it computes is folded into a hash, so nothing is dead code. Its loops are bounded,
// and about one operation in thirty that could fault is left free to.
type generator struct {
	*rand.Rand
	seed      uint64
	out       *strings.Builder
	functions []routine
	names     int
	setting
}

// setting is what the code being written can reach.
type setting struct {
	vars    []variable
	hash    string // where values are folded in
	handler bool   // it has k and c
	pure    bool   // it writes only its own variables, as a team loop's body must
	index   string // of the team loop that it is the body of
	loops   []string
	leave   func() // writes a return
}

type variable struct {
	name, typ string
	writable  bool
}

type routine struct {
	name            string
	params, results []string
	pure            bool
}

var (
	integerTypes = []string{"int", "int8", "int16", "int32", "int64", "uint", "uint8", "uint16", "uint32", "uint64"}
	floatTypes   = []string{"float32", "float64"}
	numberTypes  = slices.Concat(integerTypes, floatTypes)
	valueTypes   = slices.Concat(numberTypes, []string{"int", "int", "float64", "bool", "Small", "Small", "Row", "Large"})
)

// shapes gives the parts of the composite types that random kernels use. A name that is a number is an array's length.
var shapes = map[string][]variable{
	"Small": {{name: "B", typ: "int8"}, {name: "F", typ: "float64"}, {name: "U", typ: "uint16"}, {name: "T", typ: "bool"}},
	"Row":   {{name: "8", typ: "int"}},
	"Cells": {{name: "128", typ: "float64"}},
	"Codes": {{name: "128", typ: "int32"}},
	"Pair":  {{name: "2", typ: "Small"}},
	"Large": {
		{name: "U8", typ: "uint8"}, {name: "I64", typ: "int64"}, {name: "F32", typ: "float32"}, {name: "I16", typ: "int16"},
		{name: "U32", typ: "uint32"}, {name: "U64", typ: "uint64"}, {name: "U", typ: "uint"}, {name: "Row", typ: "Row"},
		{name: "Pair", typ: "Pair"}, {name: "Cells", typ: "Cells"}, {name: "Codes", typ: "Codes"},
	},
}

func pickOf[T any](a *generator, list ...T) T { return list[a.IntN(len(list))] }

func (a *generator) one(in int) bool { return a.IntN(in) == 0 }

func (a *generator) line(format string, args ...any) { fmt.Fprintf(a.out, format+"\n", args...) }

func (a *generator) name(prefix string) string {
	a.names++
	return fmt.Sprint(prefix, a.names)
}

func writeCase(out *strings.Builder, kernel string, seed uint64) {
	a := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), seed: seed, out: out}
	for _, pure := range []bool{true, false, a.one(2)} {
		a.function(pure)
	}
	a.line("func (k *%s) case%d(c *ring.Context, s *State, in *Large) {", kernel, seed)
	a.setting = setting{
		vars: []variable{{"s.Large", "Large", true}, {"(*in)", "Large", a.one(2)}},
		hash: "s.Hash", handler: true, leave: func() { a.line("return") },
	}
	a.block(8, 2)
	a.line("}\n")
}

func (a *generator) function(pure bool) {
	r := routine{name: a.name(fmt.Sprint("seed", a.seed, "f")), pure: pure}
	a.setting = setting{hash: "h", pure: pure}
	var params []string
	for range 1 + a.IntN(3) {
		name, typ := a.name("p"), pickOf(a, valueTypes...)
		v := variable{name, typ, a.one(2)}
		if a.one(2) {
			v, typ = variable{"(*" + name + ")", typ, !pure}, "*"+typ
		}
		a.vars, r.params, params = append(a.vars, v), append(r.params, typ), append(params, name+" "+typ)
	}
	r.results = []string{pickOf(a, "int", "int", "int32", "uint8", "uint64", "float64")}
	if a.one(3) {
		r.results = append(r.results, pickOf(a, valueTypes...))
	}
	a.leave = func() {
		results := []string{a.fromHash(r.results[0])}
		for _, typ := range r.results[1:] {
			results = append(results, a.expr(typ, 1))
		}
		a.line("return %s", strings.Join(results, ", "))
	}
	a.line("func %s(%s) (%s) {\nvar h uint64", r.name, strings.Join(params, ", "), strings.Join(r.results, ", "))
	a.vars = append(a.vars, variable{"h", "uint64", false})
	a.block(3, 1)
	a.leave()
	a.line("}\n")
	a.functions = append(a.functions, r)
}

// fromHash makes a number that depends on all that was folded in.
func (a *generator) fromHash(typ string) string {
	return fmt.Sprintf("%s(%s>>44) + %s", typ, a.hash, a.expr(typ, 2))
}

func (a *generator) fold(v variable) {
	switch {
	case slices.Contains(integerTypes, v.typ):
		a.line("%s = mix(%[1]s, uint64(%s))", a.hash, v.name)
	case slices.Contains(floatTypes, v.typ):
		a.line("%s = mixFloat(%[1]s, float64(%s))", a.hash, v.name)
	case v.typ == "bool":
		a.line("%s = mixBool(%[1]s, %s)", a.hash, v.name)
	default:
		a.line("%s = %s.mix(%[1]s)", a.hash, v.name)
	}
}

func (a *generator) block(statements, depth int) {
	outer := len(a.vars)
	for range 1 + statements/2 + a.IntN(statements) {
		a.statement(depth)
	}
	for _, v := range a.vars[outer:] {
		a.fold(v)
	}
	a.vars = a.vars[:outer]
}

func (a *generator) statement(depth int) {
	choices := []func(){a.define, a.define, a.assign, a.assign, a.update, a.update, a.callStatement}
	if depth > 0 {
		choices = append(choices, func() { a.choose(depth - 1) }, func() { a.switchOn(depth - 1) }, func() { a.loop(depth - 1) })
	}
	if a.handler {
		choices = append(choices, a.teamLoop, a.teamLoop)
	}
	pickOf(a, choices...)()
}

func (a *generator) define() {
	v := variable{a.name("v"), pickOf(a, valueTypes...), a.one(2)}
	if place, ok := a.place(v.typ, true, 1); ok && a.one(4) && a.index == "" {
		a.line("%s := &%s", v.name, place)
		v = variable{"(*" + v.name + ")", v.typ, true}
	} else if a.one(8) {
		a.line("var %s %s", v.name, v.typ)
	} else {
		a.line("%s := %s", v.name, a.expr(v.typ, 3))
	}
	a.vars = append(a.vars, v)
}

func (a *generator) assign() {
	var left, right []string
	for range 1 + a.IntN(3) {
		typ := pickOf(a, valueTypes...)
		if place, ok := a.place(typ, true, 1); ok {
			left, right = append(left, place), append(right, a.expr(typ, 2))
		}
	}
	if left != nil {
		a.line("%s = %s", strings.Join(left, ", "), strings.Join(right, ", "))
	}
}

func (a *generator) update() {
	typ := pickOf(a, numberTypes...)
	place, ok := a.place(typ, true, 1)
	switch {
	case !ok:
		a.fold(variable{name: a.expr(typ, 3), typ: typ})
	case a.one(6):
		a.line("%s%s", place, pickOf(a, "++", "--"))
	case slices.Contains(floatTypes, typ):
		a.line("%s %s= %s", place, pickOf(a, "+", "-", "/"), a.expr(typ, 2))
	default:
		op := pickOf(a, integerOperators...)
		a.line("%s %s= %s", place, op, a.rightOperand(op, typ, 2))
	}
}

func (a *generator) callStatement() {
	if len(a.functions) == 0 {
		return
	}
	r := pickOf(a, a.functions...)
	call, ok := a.call(r, 2)
	if !ok {
		return
	}
	var names []string
	for _, typ := range r.results {
		names = append(names, a.name("v"))
		a.vars = append(a.vars, variable{names[len(names)-1], typ, a.one(2)})
	}
	a.line("%s := %s", strings.Join(names, ", "), call)
}

func (a *generator) choose(depth int) {
	a.line("if (%s) {", a.expr("bool", 2))
	a.block(2, depth)
	switch label := len(a.loops) - 1; {
	case label >= 0 && a.one(2):
		a.line("%s %s", pickOf(a, "break", "continue"), pickOf(a, "", a.loops[a.IntN(label+1)]))
	case a.one(6) && a.leave != nil:
		a.leave()
	case a.one(2):
		a.line("} else {")
		a.block(2, depth)
	}
	a.line("}")
}

func (a *generator) switchOn(depth int) {
	a.line("switch (%s & 3) {", a.expr("int", 2))
	clauses := []string{"case 0:", "case 1, (" + a.expr("int", 1) + " & 3):", "default:"}
	a.Shuffle(len(clauses), func(i, j int) { clauses[i], clauses[j] = clauses[j], clauses[i] })
	for i, clause := range clauses {
		a.line("%s", clause)
		a.block(1, depth)
		if i < len(clauses)-1 && a.one(3) {
			a.line("fallthrough")
		}
	}
	a.line("}")
}

func (a *generator) loop(depth int) {
	label, i, outer := a.name("loop"), variable{a.name("i"), "int", false}, len(a.vars)
	declared := []variable{i}
	a.line("%s:", label)
	switch a.IntN(3) {
	case 0:
		a.line("for %s := range (%s %% 4) {", i.name, a.expr("int", 1))
	case 1:
		a.line("for %s := 0; %[1]s < (%s & 3); %[1]s++ {", i.name, a.expr("int", 1))
	default:
		declared = append(declared, variable{a.name("v"), "int", true})
		a.line("for %s, %s := range (%s) {", i.name, declared[1].name, a.expr("Row", 1))
	}
	a.vars, a.loops = append(a.vars, declared...), append(a.loops, label)
	a.line("if (%s) {\ncontinue %s\n}", a.expr("bool", 1), label)
	a.block(2, depth)
	for _, v := range declared {
		a.fold(v)
	}
	a.vars, a.loops = a.vars[:outer], a.loops[:len(a.loops)-1]
	a.line("}")
}

// teamLoop writes to s.Out or s.Marks, which nothing else reads, so no body can race.
func (a *generator) teamLoop() {
	method, result := pickOf(a, "For", "For", "Sum", "Sum", "Min", "Max", "ArgMin", "ArgMax"), variable{a.name("v"), "float64", false}
	count := pickOf(a, "128", "k.Table.Rows()", "("+a.expr("int", 1)+" & 127)", "("+a.expr("int", 1)+" % 131)")
	outer := a.setting
	a.setting = setting{hash: "h", pure: true, index: a.name("i")}
	for _, v := range outer.vars {
		a.vars = append(a.vars, variable{v.name, v.typ, false})
	}
	a.vars = append(a.vars, variable{a.index, "int", false}, variable{a.index, "int", false})
	if method == "For" {
		a.line("c.For(%s, func(%s int) {", count, a.index)
		a.leave = func() { a.line("s.Out[%s] += %s\nreturn", a.index, a.fromHash("float64")) }
	} else {
		a.line("%s := c.%s(%s, func(%s int) float64 {", result.name, method, count, a.index)
		a.leave = func() { a.line("return %s", a.fromHash("float64")) }
	}
	a.line("var h uint64")
	if a.one(2) {
		a.block(2, 1)
	}
	a.guardedRead()
	a.leave()
	a.line("})")
	a.setting = outer
	if strings.HasPrefix(method, "Arg") {
		result.typ = "int"
	}
	if method != "For" {
		a.vars = append(a.vars, result)
	}
}

// guardedRead indexes with the arithmetic and the conditions that the translator's prover follows.
func (a *generator) guardedRead() {
	at := a.affine(2)
	conditions := []string{at + pickOf(a, " >= 0", " > -1", " > 0", " >= -1"), pickOf(a, "128 > ", "127 >= ", "100 > ", "128 >= ") + at}
	switch a.IntN(4) {
	case 0:
		a.line("if !(%s) || !(%s) {", conditions[0], conditions[1])
		a.leave()
		a.line("}\n{")
	case 1:
		a.line("if %s %s %s {", a.index, pickOf(a, "<", "<=", ">", ">=", "==", "!="), a.affine(1))
		at = "(" + at + ") & " + pickOf(a, "127", "127", "63", "128")
	default:
		a.line("if %s && %s {", conditions[0], conditions[1])
	}
	a.line("s.Marks[%s] += in.Codes[%s]\n}", a.index, at)
}
