package cppgen

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// rangeProver writes the C++ function "proves", which shows before a team loop starts that its checks cannot fail.
//
// It mirrors the body's integer arithmetic with the interval arithmetic of team_range.h. A check on a
// value with no known range, such as one read from an array, stays in the loop.
// The methods that are also called outside team loops belong to teamBody, and do nothing if it is nil.
type rangeProver struct {
	*writer
	known    map[string]string    // ranges at this point, by the code of values that cannot change
	seen     map[ast.Expr]operand // the operands of comparisons
	ranges   []string             // the definition of each range; number n is named b<n>
	required []string
}

func (p *rangeProver) define(code string) string {
	n := slices.Index(p.ranges, code)
	if n < 0 {
		n, p.ranges = len(p.ranges), append(p.ranges, code)
	}
	return fmt.Sprint("b", n)
}

func (p *rangeProver) require(proof string) {
	if !slices.Contains(p.required, proof) {
		p.required = append(p.required, proof)
	}
}

var rangeName = regexp.MustCompile(`\bb\d+\b`)

// proof returns the body of the function "proves", with only the ranges that it needs.
func (p *rangeProver) proof() string {
	lines := []string{"return " + cmp.Or(strings.Join(p.required, " && "), "true") + ";"}
	needed := rangeName.FindAllString(lines[0], -1)
	for n, code := range slices.Backward(p.ranges) {
		if name := fmt.Sprint("b", n); slices.Contains(needed, name) {
			lines = append(lines, fmt.Sprintf("const range::Range %s = %s;", name, code))
			needed = append(needed, rangeName.FindAllString(code, -1)...)
		}
	}
	slices.Reverse(lines)
	return "    " + strings.Join(lines, "\n    ") + "\n"
}

func proofOf(predicate string, x operand) string {
	if x.bounds == "" {
		return ""
	}
	return "range::" + predicate + "(" + x.bounds + ")"
}

func (b *teamBody) bind(v *types.Var, bounds string) {
	if b != nil && b.IsImmutable(v) {
		b.known[b.vars[v]] = bounds
	}
}

// boundsOrType returns x's range, or that of its type.
func (p *rangeProver) boundsOrType(x operand) string {
	return cmp.Or(x.bounds, "range::whole<"+p.typeName(x.typ)+">()")
}

// apply returns the range of an operator's result.
func (b *teamBody) apply(operator string, t types.Type, x, y operand) string {
	if b == nil || !isInteger(t) {
		return ""
	}
	if operator == "bit_and" && (x.bounds != "" || y.bounds != "") { // a mask bounds anything
		x.bounds, y.bounds = b.boundsOrType(x), b.boundsOrType(y)
	}
	if x.bounds == "" || y.bounds == "" {
		return ""
	}
	return b.define(fmt.Sprintf("range::fit<%s>(range::%s(%s, %s))", b.typeName(t), operator, x.bounds, y.bounds))
}

func (b *teamBody) converted(x operand, to types.Type) string {
	if x.bounds == "" || !isInteger(to) {
		return ""
	}
	return b.define(fmt.Sprintf("range::fit<%s>(%s)", b.typeName(to), x.bounds))
}

// below returns the range of a loop's counter.
func (b *teamBody) below(count operand) string {
	if count.bounds == "" {
		return ""
	}
	return b.define("range::below(" + count.bounds + ")")
}

// assuming calls write for code that runs only if condition, which may be nil, has the value holds.
// The frame space that this code reserves, and the ranges that the condition narrows, end with it.
func (w *writer) assuming(condition ast.Expr, holds bool, write func()) {
	if w.body != nil {
		outer := w.body.known
		w.body.known = maps.Clone(outer)
		defer func() { w.body.known = outer }()
		w.body.assume(condition, holds)
	}
	w.scoped(write)
}

// comparisons gives, for each operator, its negation, its mirror image for swapped operands,
// and the function of team_range.h that narrows the range of its left operand.
var comparisons = map[token.Token]struct {
	negated, swapped token.Token
	narrow           string
}{
	token.LSS: {token.GEQ, token.GTR, "if_less"},
	token.LEQ: {token.GTR, token.GEQ, "if_at_most"},
	token.GTR: {token.LEQ, token.LSS, "if_greater"},
	token.GEQ: {token.LSS, token.LEQ, "if_at_least"},
	token.EQL: {token.NEQ, token.EQL, "if_equal"},
	token.NEQ: {token.EQL, token.NEQ, "if_unequal"},
}

// assume narrows the ranges of what a condition, already translated, compares.
func (b *teamBody) assume(condition ast.Expr, holds bool) {
	if b == nil {
		return
	}
	switch e := ast.Unparen(condition).(type) {
	case *ast.UnaryExpr:
		b.assume(e.X, !holds)
	case *ast.BinaryExpr:
		if e.Op == token.LAND && holds || e.Op == token.LOR && !holds {
			b.assume(e.X, holds)
			b.assume(e.Y, holds)
		} else if comparison, ok := comparisons[e.Op]; ok {
			op := e.Op
			if !holds {
				op = comparison.negated
			}
			b.narrow(b.seen[e.X], op, b.seen[e.Y])
			b.narrow(b.seen[e.Y], comparisons[op].swapped, b.seen[e.X])
		}
	}
}

func (b *teamBody) narrow(x operand, op token.Token, y operand) {
	if x.bounds != "" && y.bounds != "" {
		bounds := cmp.Or(b.known[x.code], x.bounds)
		b.known[x.code] = b.define(fmt.Sprintf("range::%s(%s, %s)", comparisons[op].narrow, bounds, y.bounds))
	}
}
