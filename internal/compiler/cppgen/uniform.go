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
func (w *writer) isUniform(s ast.Stmt) bool {
	switch s.(type) {
	case *ast.ForStmt, *ast.RangeStmt:
	default:
		return false
	}
	loops, uniform := 0, w.role == leader && w.def.Threads > 1
	var visit func(ast.Node) bool
	visit = func(node ast.Node) bool {
		if e, ok := node.(ast.Expr); ok && w.Info.Types[e].Value != nil {
			return false
		}
		for _, target := range lang.Targets(node) {
			_, named := ast.Unparen(target).(*ast.Ident)
			uniform = uniform && named
		}
		switch n := node.(type) {
		case *ast.SelectorExpr:
			if w.isInvariantField(n) {
				return false
			}
		case *ast.UnaryExpr:
			uniform = uniform && n.Op != token.AND
		case *ast.ReturnStmt, *ast.CompositeLit:
			uniform = false
		case *ast.BranchStmt:
			uniform = uniform && n.Label == nil
		case *ast.Ident:
			if v, ok := w.Info.ObjectOf(n).(*types.Var); ok && (lang.IsPointer(v.Type()) || isAggregate(v.Type()) || w.Addressed[v]) {
				uniform = false
			}
		case *ast.CallExpr:
			fun, fn := w.Info.Types[n.Fun], w.Callee(n)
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

// isInvariantField reports whether e is a number or a bool, in a variable or behind a pointer, that is no part of an array.
// No team body can change it, since a body writes only the elements of arrays.
func (w *writer) isInvariantField(e *ast.SelectorExpr) bool {
	whole := ast.Unparen(e.X)
	for outer, ok := whole.(*ast.SelectorExpr); ok; outer, ok = whole.(*ast.SelectorExpr) {
		whole = ast.Unparen(outer.X)
	}
	v := w.Variable(whole)
	if v == nil || !hasInfo(w.Info.TypeOf(e), types.IsNumeric|types.IsBoolean) {
		return false
	}
	// A pointer may point into an array if the file has one that contains its struct.
	isTarget := func(t types.Type) bool { return types.IdenticalIgnoreTags(t, lang.Indirect(v.Type()).Underlying()) }
	return !lang.IsPointer(v.Type()) || !slices.ContainsFunc(w.Arrays, func(array *types.Array) bool { return hasPart(array, isTarget) })
}

// uniformLoop writes the statement's struct, and the leader's call of it.
func (w *writer) uniformLoop(s ast.Stmt) {
	inner := w.newWriter(lane)
	inner.depth, inner.uniform = 2, true
	name, variables := w.name("Uniform", ""), w.name("t", "")
	var fields, values, results []string
	bytes := 0 // at least the struct's size
	for node := range ast.Preorder(s) {
		e, _ := node.(*ast.Ident)
		v := w.Variable(e)
		if w.vars[v] == "" || inner.vars[v] != "" {
			continue
		}
		member, typ, value := w.name("m", v.Name()), v.Type(), w.vars[v]
		inner.vars[v], inner.scratchVars[v] = member, w.scratchVars[v]
		switch {
		case w.inScratch(typ, w.shared(v)): // shared by address; a variable on the leader's stack is copied instead
			typ, value, inner.vars[v] = types.NewPointer(typ), "&"+value, "(*"+w.inScratchIf(w.scratchVars[v], member)+")"
		case lang.IsPointer(typ):
			inner.vars[v] = w.inScratchIf(w.scratchVars[v], member)
		case w.Assigned[v]:
			results = append(results, fmt.Sprintf("%s = %s.%s;", value, variables, member))
		}
		fields, values = append(fields, fmt.Sprintf("  %s %s;\n", w.typeName(typ), member)), append(values, value)
		bytes += alignUp(w.sizeof(typ), 8)
	}
	inner.statement(s, "")

	fmt.Fprintf(&w.functionCode, "\n%sstruct %s {\n%s  template <class Threads>\n  RB_INLINE void run(Threads& c) {\n%s  }\n};\n",
		w.fileDirective(s.Pos()), name, strings.Join(fields, ""), &inner.code)
	w.block("", func() {
		w.line("%s %s{%s};", name, variables, strings.Join(values, ", "))
		w.line("uniform_loop<TeamJobs>(c, %d, %s, frame + %d);", w.addJob("run_uniform_job", name), variables, w.reserve(bytes))
		w.unwindIf(inner.faults)
		for _, result := range results {
			w.line("%s", result)
		}
	})
}
