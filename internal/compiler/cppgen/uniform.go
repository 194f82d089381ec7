package cppgen

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// isUniform reports whether s is a for statement that every thread of the team can run for itself, as team_uniform.h describes.
// It must call c.For. Apart from those calls' bodies it may only compute with numbers and bools, write only
// local variables, read only those and fields that no body can write, and leave only by its own end or a fault.
func (f *writer) isUniform(s ast.Stmt) bool {
	switch s.(type) {
	case *ast.ForStmt, *ast.RangeStmt:
	default:
		return false
	}
	loops, uniform := 0, f.role == leader && f.def.Threads > 1
	var visit func(ast.Node) bool
	visit = func(node ast.Node) bool {
		if e, ok := node.(ast.Expr); ok && f.Info.Types[e].Value != nil {
			return false
		}
		for _, target := range lang.Targets(node) {
			_, named := ast.Unparen(target).(*ast.Ident)
			uniform = uniform && named
		}
		switch n := node.(type) {
		case *ast.SelectorExpr:
			if f.isSettledField(n) {
				return false
			}
		case *ast.UnaryExpr:
			uniform = uniform && n.Op != token.AND
		case *ast.ReturnStmt, *ast.CompositeLit:
			uniform = false
		case *ast.BranchStmt:
			uniform = uniform && n.Label == nil
		case *ast.Ident:
			if v, ok := f.Info.ObjectOf(n).(*types.Var); ok && (isPointer(v.Type()) || isAggregate(v.Type()) || f.usage.addressed[v]) {
				uniform = false
			}
		case *ast.CallExpr:
			fun, fn := f.Info.Types[n.Fun], f.Callee(n)
			if lang.RingFunc(fn) == "Context.For" {
				loops++
				ast.Inspect(n.Args[0], visit)
				return false
			}
			uniform = uniform && (fun.IsType() || fun.IsBuiltin() || fn != nil && fn.Pkg().Path() == lang.MathPath)
		}
		return uniform
	}
	ast.Inspect(s, visit)
	return uniform && loops > 0
}

// isSettledField reports whether e is a number or a bool, in a variable or behind a pointer, that is no part of an array.
// A body writes only the elements of arrays.
func (f *writer) isSettledField(e *ast.SelectorExpr) bool {
	whole := ast.Unparen(e.X)
	for outer, ok := whole.(*ast.SelectorExpr); ok; outer, ok = whole.(*ast.SelectorExpr) {
		whole = ast.Unparen(outer.X)
	}
	v := f.usage.variable(whole)
	if v == nil || !hasInfo(f.Info.TypeOf(e), types.IsNumeric|types.IsBoolean) {
		return false
	}
	return !isPointer(v.Type()) || !slices.ContainsFunc(f.usage.arrays, func(array *types.Array) bool { return holds(array, lang.Indirect(v.Type())) })
}

// holds reports whether a pointer to a struct could point to a value of type outer, or into one.
func holds(outer, inner types.Type) bool {
	switch outer := outer.Underlying().(type) {
	case *types.Array:
		return holds(outer.Elem(), inner)
	case *types.Struct:
		return types.IdenticalIgnoreTags(outer, inner.Underlying()) ||
			slices.ContainsFunc(slices.Collect(outer.Fields()), func(field *types.Var) bool { return holds(field.Type(), inner) })
	}
	return false
}

// uniformLoop writes the statement's struct, and the leader's call of it.
func (f *writer) uniformLoop(s ast.Stmt) {
	inner := f.newWriter(lane)
	inner.depth, inner.uniform = 2, true
	name, variables := f.name("Uniform", ""), f.name("t", "")
	var fields, values, results []string
	bytes := 0 // at least the struct's size
	for node := range ast.Preorder(s) {
		e, _ := node.(*ast.Ident)
		v := f.usage.variable(e)
		if f.vars[v] == "" || inner.vars[v] != "" {
			continue
		}
		member, typ, value := f.name("m", v.Name()), v.Type(), f.vars[v]
		inner.vars[v], inner.scratched[v] = member, f.scratched[v]
		switch {
		case f.inScratch(typ, f.shared(v)): // any other is on the leader's stack, so each thread needs a copy
			typ, value, inner.vars[v] = types.NewPointer(typ), "&"+value, "(*"+f.inScratchIf(f.scratched[v], member)+")"
		case isPointer(typ):
			inner.vars[v] = f.inScratchIf(f.scratched[v], member)
		case f.usage.assigned[v]:
			results = append(results, fmt.Sprintf("%s = %s.%s;", value, variables, member))
		}
		fields, values = append(fields, fmt.Sprintf("  %s %s;\n", f.typeName(typ), member)), append(values, value)
		bytes += alignUp(f.sizeof(typ), 8)
	}
	inner.statement(s, "")

	fmt.Fprintf(&f.functionCode, "\n%sstruct %s {\n%s  template <class Threads>\n  RB_INLINE void run(Threads& c) {\n%s  }\n};\n",
		f.fileDirective(s.Pos()), name, strings.Join(fields, ""), &inner.code)
	f.block("", func() {
		f.line("%s %s{%s};", name, variables, strings.Join(values, ", "))
		f.line("uniform_loop<Crew>(c, %d, %s, frame + %d);", f.addJob("run_uniform", name), variables, f.reserve(bytes))
		f.unwindIf(inner.faults)
		for _, result := range results {
			f.line("%s", result)
		}
	})
}
