package lang

import (
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"slices"
	"strings"
)

// value is what is known of an expression or, for a pointer, of its target.
type value struct {
	region
	interval
}

// evaluate walks the expressions of one statement or call in the two phases of Go's compiler, which cppgen's operand describes.
func (w *flowWalk) evaluate(list ...ast.Expr) []value {
	w.hoist(list...)
	return w.values(list)
}

// hoist is the first phase: calls, && and ||, from left to right.
func (w *flowWalk) hoist(list ...ast.Expr) {
	for _, e := range list {
		ast.Inspect(e, func(node ast.Node) bool {
			switch e := node.(type) {
			case *ast.FuncLit:
				return false
			case *ast.BinaryExpr:
				if w.Info.Types[e].Value != nil {
					return false
				}
				if e.Op == token.LAND || e.Op == token.LOR {
					otherwise := w.condition(e)
					w.flow = join(w.flow, otherwise)
					return false
				}
			case *ast.CallExpr:
				if w.Info.Types[e].Value != nil {
					return false
				}
				if !w.Info.Types[e.Fun].IsType() && w.builtin(e) != "len" {
					w.hoisted[e] = value{interval: w.call(e)}
					return false
				}
			}
			return true
		})
	}
}

func (w *flowWalk) builtin(e *ast.CallExpr) string {
	if !w.Info.Types[e.Fun].IsBuiltin() {
		return ""
	}
	return ast.Unparen(e.Fun).(*ast.Ident).Name
}

// values is the second phase: reads, indexes and operators.
func (w *flowWalk) values(list []ast.Expr) []value {
	values := make([]value, len(list))
	for i, e := range list {
		values[i] = w.value(e)
	}
	return values
}

// value gives every integer an interval, even where no path leads.
func (w *flowWalk) value(e ast.Expr) value {
	t := w.Info.TypeOf(e)
	if t == nil { // the blank identifier
		return value{}
	}
	if tuple, ok := t.(*types.Tuple); ok && tuple.Len() > 0 {
		t = tuple.At(0).Type()
	}
	all := intervalOf(Indirect(t))
	if v := w.Info.Types[e].Value; v != nil {
		if v = constant.ToInt(v); v.Kind() != constant.Int || !all.isInteger() && !isUntyped(t) {
			return value{}
		}
		return value{interval: interval{v, v}}
	}
	x := w.compute(e, t)
	if !w.stopped() && x.exact && all.isInteger() {
		if known, ok := w.flow.known[x.extent]; ok {
			return value{x.region, all.intersect(known)}
		}
	}
	return value{x.region, x.as(Indirect(t))}
}

func isUntyped(t types.Type) bool {
	basic, ok := t.(*types.Basic)
	return ok && basic.Info()&types.IsUntyped != 0
}

func (w *flowWalk) compute(e ast.Expr, t types.Type) value {
	switch e := e.(type) {
	case *ast.Ident:
		if v := w.Variable(e); v != nil && IsPointer(t) {
			return value{region: w.pointers[v]}
		} else if v != nil {
			return value{region: regionOf(v)}
		}
	case *ast.ParenExpr:
		return w.value(e.X)
	case *ast.StarExpr:
		return w.value(e.X)
	case *ast.SelectorExpr:
		fields := slices.Collect(Indirect(w.Info.TypeOf(e.X)).Underlying().(*types.Struct).Fields())
		offset := sizes.Offsetsof(fields)[w.Info.Selections[e].Index()[0]]
		return value{region: w.value(e.X).part(offset, offset+sizes.Sizeof(t), true)}
	case *ast.IndexExpr:
		return value{region: w.element(e, sizes.Sizeof(t))}
	case *ast.UnaryExpr:
		switch x := w.value(e.X); e.Op {
		case token.AND:
			return x
		case token.SUB:
			return value{interval: w.binary(token.SUB, t, interval{zero, zero}, x.interval)}
		}
	case *ast.BinaryExpr:
		if e.Op != token.LAND && e.Op != token.LOR {
			return value{interval: w.binary(e.Op, t, w.value(e.X).interval, w.value(e.Y).interval)}
		}
	case *ast.CompositeLit:
		for _, element := range e.Elts {
			if pair, ok := element.(*ast.KeyValueExpr); ok {
				element = pair.Value
			}
			w.value(element)
		}
	case *ast.CallExpr:
		if x, ok := w.hoisted[e]; ok {
			return x
		}
		switch x := w.value(e.Args[0]); {
		case w.builtin(e) == "len":
		case IsPointer(t):
			return x
		default:
			return value{interval: x.interval}
		}
	}
	return value{}
}

// part returns some bytes of r, counted from its start.
func (r region) part(from, to int64, exact bool) region {
	if !r.exact {
		return r
	}
	return region{extent{r.root, r.from + from, r.from + to}, exact}
}

func (w *flowWalk) element(e *ast.IndexExpr, size int64) region {
	array, i := w.value(e.X), w.value(e.Index)
	valid := indexesBelow(constant.MakeInt64(Indirect(w.Info.TypeOf(e.X)).Underlying().(*types.Array).Len()))
	used := valid.intersect(i.interval)
	if !i.within(valid) {
		if w.mayFail(); !w.inTuple {
			w.learn(i.region, i.intersect(valid))
		}
	}
	first, _ := constant.Int64Val(used.lo)
	last, _ := constant.Int64Val(used.hi)
	return array.part(first*size, (last+1)*size, first == last)
}

// binary applies an operator whose result has type t.
func (w *flowWalk) binary(op token.Token, t types.Type, x, y interval) interval {
	if !intervalOf(t).isInteger() {
		return interval{}
	}
	if (op == token.QUO || op == token.REM) && (interval{zero, zero}).within(y) || (op == token.SHL || op == token.SHR) && less(y.lo, zero) {
		w.mayFail()
	}
	return x.apply(op, y).as(t)
}

// comparisons gives each comparison's negation, and the one that holds with its operands swapped.
var comparisons = map[token.Token]struct{ negated, swapped token.Token }{
	token.LSS: {token.GEQ, token.GTR}, token.LEQ: {token.GTR, token.GEQ}, token.EQL: {token.NEQ, token.EQL},
	token.GTR: {token.LEQ, token.LSS}, token.GEQ: {token.LSS, token.LEQ}, token.NEQ: {token.EQL, token.NEQ},
}

// condition goes on where e is true, and returns the flow where it is false.
func (w *flowWalk) condition(e ast.Expr) (otherwise *flow) {
	if v := w.Info.Types[e].Value; v != nil {
		if !constant.BoolVal(v) {
			w.flow, otherwise = nil, w.flow
		}
		return otherwise
	}
	switch e := ast.Unparen(e).(type) {
	case *ast.UnaryExpr: // !
		otherwise = w.condition(e.X)
		w.flow, otherwise = otherwise, w.flow
		return otherwise
	case *ast.BinaryExpr:
		return w.binaryCondition(e)
	case *ast.CallExpr:
		if f := w.functions[w.Callee(e)]; f != nil {
			own := &flowFrame{isCondition: true}
			w.function(f, w.evaluate(w.Operands(e)...), own)
			return own.returnedFalse
		}
	}
	w.evaluate(e)
	return w.clone(w.flow)
}

func (w *flowWalk) binaryCondition(b *ast.BinaryExpr) (otherwise *flow) {
	switch b.Op {
	case token.LAND:
		otherwise = w.condition(b.X)
		return join(otherwise, w.condition(b.Y))
	case token.LOR:
		otherwise = w.condition(b.X)
		holds := w.flow
		w.flow = otherwise
		otherwise = w.condition(b.Y)
		w.flow = join(w.flow, holds)
		return otherwise
	}
	xy := w.evaluate(b.X, b.Y)
	assume := func(op token.Token) {
		if x, y := xy[0], xy[1]; x.isInteger() && y.isInteger() {
			w.learn(x.region, x.given(op, y.interval))
			w.learn(y.region, y.given(comparisons[op].swapped, x.interval))
		}
	}
	holds := w.clone(w.flow)
	assume(comparisons[b.Op].negated)
	w.flow, otherwise = holds, w.flow
	assume(b.Op)
	return otherwise
}

// call walks a call, and returns the values of its first result if it knows them.
func (w *flowWalk) call(e *ast.CallExpr) interval {
	fn, args := w.Callee(e), w.evaluate(w.Operands(e)...)
	if w.stopped() {
		return interval{}
	}
	switch name := RingFunc(fn); {
	case w.functions[fn] != nil:
		own := &flowFrame{}
		w.function(w.functions[fn], args, own)
		return own.result
	case w.builtin(e) != "":
		return extreme(w.builtin(e), w.Info.TypeOf(e), args)
	case slices.Contains(teamCalls, name):
		w.teamLoop(args[1].interval, e.Args[1].(*ast.FuncLit))
		if strings.HasPrefix(name, "Context.Arg") {
			return interval{plus(zero, -1), indexesBelow(args[1].hi).hi}
		}
	case name == "Context.Fail":
		w.mayFail()
		w.flow.failed = true
	case name == "Context.Key", name == "Text.At", name == "Table.At", name == "Table.Norm", name == "Table.Dot":
		w.mayFail()
	case strings.HasPrefix(name, "Out."):
		if w.overrun[w.receiverField(e)] {
			w.mayFail()
		}
		w.note(effect{})
	case name == "Context.Forget":
		w.note(effect{})
	}
	return interval{}
}

// extreme returns the results of the built-in min or max.
func extreme(name string, t types.Type, args []value) interval {
	if !intervalOf(t).isInteger() || len(args) == 1 { // a lone argument may be a call with several results
		return interval{}
	}
	result := args[0].interval
	for _, x := range args[1:] {
		lows, highs := ordered(result.lo, x.lo), ordered(result.hi, x.hi)
		if result = (interval{lows.lo, highs.lo}); name == "max" {
			result = interval{lows.hi, highs.hi}
		}
	}
	return result
}
