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

// body is the function literal of a team loop, on its way to the struct that team.h describes.
//
// The leader evaluates each variable, or field of one, that the body takes from outside.
// The language lets no index write what another reads, so that is sound, and it leaves
// the loop with no loads but those of array elements.
type body struct {
	literal *ast.FuncLit
	outer   *writer
	prover

	entangled bool // the compiler must not be told that its iterations are independent

	members  map[string]string // by the leader's code for them
	fields   []string
	captures []string
	bytes    int // at least the struct's size
}

// teamLoop translates c.For or a reduction.
func (f *writer) teamLoop(e *ast.CallExpr, method string) operand {
	n := f.use(f.expr(e.Args[0]))
	b := &body{literal: ast.Unparen(e.Args[1]).(*ast.FuncLit), outer: f, members: map[string]string{}}
	name, faults := b.translate(method)
	if f.uniform {
		f.line("c.each(%s, %s{%s});", n, name, strings.Join(b.captures, ", "))
		f.unwindIf(faults)
		return operand{}
	}

	room := 0
	if f.def.Threads > 1 {
		room = f.reserve(b.bytes)
	}
	call := fmt.Sprintf("loop<Crew>(c, %d, %s, %s{%s}, frame + %d)", f.addJob("run_together", name), n, name, strings.Join(b.captures, ", "), room)

	var result operand
	switch {
	case method == "For":
		f.line("%s;", call)
	case isInteger(f.Info.TypeOf(e)):
		result = f.snapshot(operand{typ: f.Info.TypeOf(e), code: call + ".index"})
	default:
		result = f.snapshot(operand{typ: f.Info.TypeOf(e), code: call + ".value"})
	}
	f.unwindIf(faults)
	return result
}

// addJob returns the number by which a leader has its team call a function of the runtime, for the struct of the given name.
func (u *unit) addJob(run, name string) int {
	u.jobs = append(u.jobs, run+"<"+name+">")
	return len(u.jobs) - 1
}

// translate writes the body's struct and returns its name.
func (b *body) translate(method string) (name string, faults bool) {
	f := b.outer.newWriter(lane)
	f.body, f.depth = b, 2
	b.prover = prover{writer: f, known: map[string]string{}, seen: map[ast.Expr]operand{}}
	signature := f.Info.TypeOf(b.literal).(*types.Signature)
	params := f.signature(signature)
	if method == "For" {
		params = strings.Replace(params, ", ", ", double&, ", 1)
	}
	b.bind(signature.Params().At(0), b.define("range::below(range::only(n))"))
	f.statements(b.literal.Body.List)

	name = f.name("Body", "")
	out := &f.functionCode
	fmt.Fprintf(out, "\n%sstruct %s {\n", f.fileDirective(b.literal.Pos()), name)
	fmt.Fprintf(out, "  static constexpr Loop kLoop = Loop::k%s;\n", method)
	fmt.Fprintf(out, "  static constexpr bool kFaults = %t, kIndependent = %t;\n", f.faults, !b.entangled)
	out.WriteString(strings.Join(b.fields, ""))
	fmt.Fprintf(out, "  template <bool kChecked>\n  RB_INLINE void run(%s) const {\n%s  }\n", params, &f.code)
	fmt.Fprintf(out, "#if !RB_DEVICE\n  RB_INLINE bool proves(i64 n) const {\n%s  }\n#endif\n};\n", b.proof())
	fmt.Fprintf(out, "static_assert(sizeof(%s) <= %d);\n", name, max(b.bytes, 1))
	return name, f.faults
}

// entangle notes code that GCC may misorder once told that iterations are independent: a variable
// in memory, which they would all share, or a store to a part of an element, since it gathers
// those of neighbouring parts across whatever stands between them.
func (b *body) entangle(entangles bool) {
	if b != nil && entangles {
		b.entangled = true
	}
}

func (b *body) noteStores(s ast.Stmt) {
	for _, e := range lang.Targets(s) {
		switch e := ast.Unparen(e).(type) {
		case *ast.Ident:
		case *ast.IndexExpr:
			b.entangle(!b.outside(e.X) || isAggregate(b.Info.TypeOf(e)))
		default:
			b.entangle(b.vars[b.usage.owner(e)] == "")
		}
	}
}

// outside reports whether e is a variable from outside the body, or a field of one.
func (b *body) outside(e ast.Expr) bool {
	switch e := ast.Unparen(e).(type) {
	case *ast.SelectorExpr:
		return b.outside(e.X)
	case *ast.StarExpr:
		return b.outside(e.X)
	}
	return b.outer.vars[b.usage.variable(e)] != ""
}

// capture makes e, which is outside, a member of the struct: a pointer to it or else a copy.
func (b *body) capture(e ast.Expr, byPointer bool) operand {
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
	captured := operand{typ: x.typ, code: b.inScratchIf(isPointer(x.typ) && b.outer.liesInScratch(e), member), fresh: true}
	if byPointer {
		return dereference(captured)
	}
	if isInteger(x.typ) {
		captured.bounds = "range::only(" + member + ")"
	}
	return captured
}
