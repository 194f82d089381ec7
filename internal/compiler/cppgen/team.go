package cppgen

import (
	"fmt"
	"go/ast"
	"go/types"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// jobBytes is what team.h keeps at the start of scratch: a Job, and partial results if there are several warps.
func jobBytes(threads int) int {
	const job, warp, sumLanes = 64, 32, 128
	switch {
	case threads == 1:
		return 0
	case threads <= warp:
		return job
	}
	return job + 8*sumLanes
}

// teamBody is the function literal of a team loop while it is translated to the struct that team.h describes.
//
// The leader evaluates each variable, or field of one, that the body takes from outside, and stores it in the struct.
// That is sound because the language lets no iteration write what another reads, and it leaves
// the loop with no loads but those of array elements.
type teamBody struct {
	literal *ast.FuncLit
	outer   *writer
	rangeProver

	dependent bool // the C++ compiler must not be told that the iterations are independent

	members  map[string]string // the struct's member for each captured expression, by the leader's C++ for it
	fields   []string
	captures []string
	bytes    int // at least the struct's size
}

// teamLoop translates c.For or a reduction.
func (w *writer) teamLoop(e *ast.CallExpr, method string) operand {
	n := w.use(w.expr(e.Args[0]))
	b := &teamBody{literal: ast.Unparen(e.Args[1]).(*ast.FuncLit), outer: w, members: map[string]string{}}
	name, faults := b.translate(method)
	if w.uniform {
		w.line("c.each(%s, %s{%s});", n, name, strings.Join(b.captures, ", "))
		w.unwindIf(faults)
		return operand{}
	}

	storage := 0
	if w.def.Threads > 1 {
		storage = w.reserve(b.bytes)
	}
	call := fmt.Sprintf("loop<TeamJobs>(c, %d, %s, %s{%s}, frame + %d)", w.addJob("run_loop_job", name), n, name, strings.Join(b.captures, ", "), storage)

	var result operand
	switch method {
	case "For":
		w.line("%s;", call)
	case "ArgMin", "ArgMax":
		result = w.snapshot(operand{typ: w.Info.TypeOf(e), code: call + ".index"})
	default:
		result = w.snapshot(operand{typ: w.Info.TypeOf(e), code: call + ".value"})
	}
	w.unwindIf(faults)
	return result
}

// addJob returns the number by which the leader tells its team to call the runtime's function run on the struct name.
func (u *unit) addJob(run, name string) int {
	u.jobs = append(u.jobs, run+"<"+name+">")
	return len(u.jobs) - 1
}

// translate writes the body's struct and returns its name.
func (b *teamBody) translate(method string) (name string, faults bool) {
	w := b.outer.newWriter(lane)
	w.body, w.depth = b, 2
	b.rangeProver = rangeProver{writer: w, known: map[string]string{}, seen: map[ast.Expr]operand{}}
	signature := w.Info.TypeOf(b.literal).(*types.Signature)
	params := w.signature(signature)
	if method == "For" {
		params = strings.Replace(params, ", ", ", double&, ", 1)
	}
	b.bind(signature.Params().At(0), b.define("range::below(range::only(n))"))
	w.statements(b.literal.Body.List)

	name = w.name("Body", "")
	out := &w.functionCode
	fmt.Fprintf(out, "\n%sstruct %s {\n", w.fileDirective(b.literal.Pos()), name)
	fmt.Fprintf(out, "  static constexpr Loop kLoop = Loop::k%s;\n", method)
	fmt.Fprintf(out, "  static constexpr bool kFaults = %t, kIndependent = %t;\n", w.faults, !b.dependent)
	out.WriteString(strings.Join(b.fields, ""))
	fmt.Fprintf(out, "  template <bool kChecked>\n  RB_INLINE void run(%s) const {\n%s  }\n", params, &w.code)
	fmt.Fprintf(out, "#if !RB_DEVICE\n  RB_INLINE bool proves(i64 n) const {\n%s  }\n#endif\n};\n", b.proof())
	fmt.Fprintf(out, "static_assert(sizeof(%s) <= %d);\n", name, max(b.bytes, 1))
	return name, w.faults
}

// markDependentIf notes code that GCC may reorder wrongly if it is told that iterations are independent.
// That is a variable in memory, which all iterations would share, or a store to a part of an element,
// since GCC merges stores to neighbouring parts across whatever stands between them.
func (b *teamBody) markDependentIf(dependent bool) {
	if b != nil && dependent {
		b.dependent = true
	}
}

func (b *teamBody) noteStores(s ast.Stmt) {
	for _, e := range lang.Targets(s) {
		switch e := ast.Unparen(e).(type) {
		case *ast.Ident:
		case *ast.IndexExpr:
			b.markDependentIf(!b.outside(e.X) || isAggregate(b.Info.TypeOf(e)))
		default:
			b.markDependentIf(b.vars[b.Owner(e)] == "")
		}
	}
}

// outside reports whether e is a variable from outside the body, or a field of one.
func (b *teamBody) outside(e ast.Expr) bool {
	switch e := ast.Unparen(e).(type) {
	case *ast.SelectorExpr:
		return b.outside(e.X)
	case *ast.StarExpr:
		return b.outside(e.X)
	}
	return b.outer.vars[b.Variable(e)] != ""
}

// capture makes e, which is outside, a member of the struct: a pointer to it or else a copy.
func (b *teamBody) capture(e ast.Expr, byPointer bool) operand {
	x := b.outer.expr(e)
	if byPointer {
		x.typ, x.code = types.NewPointer(x.typ), "&"+x.code
	}
	member, ok := b.members[x.code]
	if !ok {
		member = b.name("m", types.ExprString(e))
		b.members[x.code] = member
		b.fields = append(b.fields, fmt.Sprintf("  %s %s;\n", b.typeName(x.typ), member))
		b.captures = append(b.captures, x.code)
		b.bytes += alignUp(b.sizeof(x.typ), 8)
	}
	captured := operand{typ: x.typ, code: b.inScratchIf(lang.IsPointer(x.typ) && b.outer.liesInScratch(e), member), stable: true}
	if byPointer {
		return dereference(captured)
	}
	if isInteger(x.typ) {
		captured.bounds = "range::only(" + member + ")"
	}
	return captured
}

// A team's scratch is mostly in a GPU's shared memory, which has loads and stores of its own that are faster than
// the generic ones. NVRTC loses sight of that when a pointer passes from a leader to its team, so the functions below track such pointers and mark them.

// liesInScratch reports whether e is known to be in scratch or, if it is a pointer, to point there.
// No struct or array holds a pointer, so that depends only on the variable that e starts from.
func (w *writer) liesInScratch(e ast.Expr) bool {
	switch e := ast.Unparen(e).(type) {
	case *ast.SelectorExpr:
		return w.liesInScratch(e.X)
	case *ast.IndexExpr:
		return w.liesInScratch(e.X)
	case *ast.StarExpr:
		return w.liesInScratch(e.X)
	case *ast.UnaryExpr:
		return w.liesInScratch(e.X)
	}
	return w.scratchVars[w.Variable(e)]
}

// inScratchIf returns the code of a pointer, with the hint that it points to scratch if it is known to.
func (u *unit) inScratchIf(known bool, pointer string) string {
	if known && u.def.Threads > 1 {
		return "in_scratch(" + pointer + ")"
	}
	return pointer
}

// scratchParams has a bit for each of a function's first parameters that points to scratch. They are counted as by [lang.Parameters].
type scratchParams uint64

// scratchParamsOf returns the arguments of a call that point to scratch. A function is translated once
// for each such set, so the set is left empty unless the function runs a team loop.
func (w *writer) scratchParamsOf(e *ast.CallExpr, fn *types.Func) (params scratchParams) {
	if w.def.Threads == 1 || !w.UsesTeam(fn) {
		return 0
	}
	for i, x := range w.Operands(e) {
		if lang.IsPointer(lang.Parameters(fn)[i].Type()) && w.liesInScratch(x) {
			params |= 1 << i
		}
	}
	return params
}
