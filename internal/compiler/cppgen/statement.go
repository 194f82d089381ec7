package cppgen

import (
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"slices"

	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// branchTarget is a loop or a switch that a branch statement can leave.
// Branches are gotos, since a Go loop's condition and post statement need C++ statements of their own.
type branchTarget struct {
	label       string // Go's, if it has one
	loop        bool
	done, again gotoLabel // where break goes, and where continue or fallthrough does
}

// gotoLabel is a C++ label, which is named and written only if some goto refers to it.
type gotoLabel struct{ name string }

func (w *writer) goTo(j *gotoLabel, purpose string) string {
	if j.name == "" {
		j.name = w.name(purpose, "")
	}
	return "goto " + j.name + ";"
}

func (w *writer) placeLabel(j *gotoLabel) {
	if j.name != "" {
		w.line("%s:;", j.name)
	}
	j.name = ""
}

// block writes a C++ block after a heading, such as "for (;;) ". The frame space
// that it reserves, and the ranges that it narrows, end with it.
func (w *writer) block(heading string, write func()) {
	w.open("%s{", heading)
	w.assuming(nil, true, write)
	w.close("}")
}

func (w *writer) statements(list []ast.Stmt) {
	for _, s := range list {
		w.statement(s, "")
	}
}

func (w *writer) statement(s ast.Stmt, label string) {
	if s == nil {
		return
	}
	w.lineDirective(s)
	if w.body != nil {
		w.body.noteStores(s)
	}
	if w.isUniform(s) {
		w.uniformLoop(s)
		return
	}
	switch s := s.(type) {
	case *ast.EmptyStmt:
	case *ast.LabeledStmt:
		w.statement(s.Stmt, s.Label.Name)
	case *ast.BlockStmt:
		w.block("", func() { w.statements(s.List) })
	case *ast.DeclStmt:
		if decl := s.Decl.(*ast.GenDecl); decl.Tok == token.VAR {
			for _, spec := range decl.Specs {
				w.variables(spec.(*ast.ValueSpec))
			}
		}
	case *ast.AssignStmt:
		w.assignment(s)
	case *ast.IncDecStmt:
		w.scoped(func() { w.increment(s) })
	case *ast.ExprStmt:
		w.scoped(func() { w.call(ast.Unparen(s.X).(*ast.CallExpr)) })
	case *ast.ReturnStmt:
		w.scoped(func() { w.returnStatement(s) })
	case *ast.BranchStmt:
		w.branch(s)
	case *ast.IfStmt:
		w.ifStatement(s)
	case *ast.SwitchStmt:
		w.withBranchTarget(label, false, func(e *branchTarget) { w.switchStatement(s, e) })
	case *ast.ForStmt:
		w.withBranchTarget(label, true, func(e *branchTarget) { w.forStatement(s, e) })
	case *ast.RangeStmt:
		w.withBranchTarget(label, true, func(e *branchTarget) { w.rangeStatement(s, e) })
	default:
		panic(w.unsupported(s.Pos(), "this statement"))
	}
}

func (w *writer) returnStatement(s *ast.ReturnStmt) {
	values := w.values(s.Results)
	if s.Results == nil {
		for _, v := range w.named {
			values = append(values, operand{typ: v.Type(), code: w.vars[v]})
		}
	}
	for i, value := range values {
		w.initialise(w.results[i], value)
	}
	if w.inlining != nil {
		w.inlineReturn(values)
	} else {
		w.line("return;")
	}
}

func (w *writer) ifStatement(s *ast.IfStmt) {
	w.scoped(func() {
		w.statement(s.Init, "")
		w.open("if (%s) {", w.use(w.expr(s.Cond)))
		w.assuming(s.Cond, true, func() { w.statements(s.Body.List) })
		if s.Else != nil {
			w.close("} else {")
			w.depth++
			rest := []ast.Stmt{s.Else}
			if block, ok := s.Else.(*ast.BlockStmt); ok {
				rest = block.List
			}
			w.assuming(s.Cond, false, func() { w.statements(rest) })
		}
		w.close("}")
	})
	if endsInBranch(s.Body) {
		w.body.assume(s.Cond, false)
	}
}

// endsInBranch reports whether a block's last statement sends control elsewhere.
func endsInBranch(block *ast.BlockStmt) bool {
	if len(block.List) == 0 {
		return false
	}
	switch block.List[len(block.List)-1].(type) {
	case *ast.ReturnStmt, *ast.BranchStmt:
		return true
	}
	return false
}

func (w *writer) withBranchTarget(label string, loop bool, write func(*branchTarget)) {
	e := &branchTarget{label: label, loop: loop}
	w.branchTargets = append(w.branchTargets, e)
	w.block("", func() { write(e) })
	w.branchTargets = w.branchTargets[:len(w.branchTargets)-1]
	w.placeLabel(&e.done)
}

func (w *writer) branch(s *ast.BranchStmt) {
	for _, e := range slices.Backward(w.branchTargets) {
		switch {
		case s.Label != nil && s.Label.Name != e.label, s.Tok == token.CONTINUE && !e.loop, s.Tok == token.GOTO:
			continue
		case s.Tok == token.BREAK:
			w.line("%s", w.goTo(&e.done, "done"))
		default:
			w.line("%s", w.goTo(&e.again, "next"))
		}
		return
	}
	panic(w.unsupported(s.Pos(), "this branch"))
}

// switchStatement writes every test, and then every clause in source order for the sake of fallthrough.
func (w *writer) switchStatement(s *ast.SwitchStmt, e *branchTarget) {
	w.statement(s.Init, "")
	var tag operand
	if s.Tag != nil {
		tag = w.snapshot(w.value(s.Tag))
	}
	starts := make([]gotoLabel, len(s.Body.List))
	otherwise := &e.done
	for i, clause := range s.Body.List {
		tests := clause.(*ast.CaseClause).List
		if tests == nil {
			otherwise = &starts[i]
		}
		for _, test := range tests {
			w.block("", func() {
				matches := w.expr(test)
				if s.Tag != nil {
					matches = w.compare(token.EQL, types.Typ[types.Bool], tag, matches)
				}
				w.line("if (%s) %s", w.use(matches), w.goTo(&starts[i], "case"))
			})
		}
	}
	w.line("%s", w.goTo(otherwise, "otherwise"))
	for i, clause := range s.Body.List {
		w.placeLabel(&starts[i])
		w.block("", func() { w.statements(clause.(*ast.CaseClause).Body) })
		w.line("%s", w.goTo(&e.done, "done"))
		w.placeLabel(&e.again)
	}
}

func (w *writer) forStatement(s *ast.ForStmt, e *branchTarget) {
	w.statement(s.Init, "")
	w.block("for (;;) ", func() {
		if s.Cond != nil {
			w.scoped(func() { w.line("if (!%s) break;", w.use(w.expr(s.Cond))) })
		}
		w.statement(s.Body, "")
		w.placeLabel(&e.again)
		w.statement(s.Post, "")
	})
}

func (w *writer) rangeStatement(s *ast.RangeStmt, e *branchTarget) {
	count, array := w.rangeOperands(s)
	i := operand{typ: count.typ, code: w.name("i", ""), stable: true, bounds: w.body.below(count)}
	w.open("for (%s %s = 0; %[2]s < %s; %[2]s++) {", w.typeName(i.typ), i.code, count.code)
	targets := w.targetsOf(lang.Targets(s))
	for _, to := range targets {
		w.evaluateIndexes(to)
	}
	values := []operand{i}
	if array.typ != nil {
		element := array.typ.Underlying().(*types.Array).Elem()
		values = append(values, operand{typ: element, code: array.code + ".at[" + i.code + "]"})
	}
	for n, value := range values[:min(len(values), len(targets))] {
		w.assignTo(targets[n], value)
	}
	w.statement(s.Body, "")
	w.placeLabel(&e.again)
	w.close("}")
}

// rangeOperands evaluates what a range is over. The array has no type if its elements are not used.
func (w *writer) rangeOperands(s *ast.RangeStmt) (count, array operand) {
	over, ok := lang.Indirect(w.Info.TypeOf(s.X)).Underlying().(*types.Array)
	if !ok {
		return w.snapshot(w.expr(s.X)), operand{}
	}
	count = w.constantOperand(constant.MakeInt64(over.Len()), types.Typ[types.Int])
	if lang.IsBlank(s.Value) {
		if w.containsCall(s.X) {
			w.use(w.expr(s.X))
		}
		return count, operand{}
	}
	array = w.value(s.X)
	if array.literal != nil || !lang.IsPointer(array.typ) && w.writesAggregates(s) {
		return count, w.snapshot(array)
	}
	w.flush(&array)
	return count, dereference(array)
}

// containsCall reports whether e calls a function, in which case Go evaluates it even for its length.
func (w *writer) containsCall(e ast.Expr) bool {
	for node := range ast.Preorder(e) {
		if call, ok := node.(*ast.CallExpr); ok && w.Info.Types[call].Value == nil && !w.Info.Types[call.Fun].IsType() {
			return true
		}
	}
	return false
}

// writesAggregates reports whether node might change an array or a struct.
func (u *unit) writesAggregates(node ast.Node) bool {
	for node := range ast.Preorder(node) {
		if call, ok := node.(*ast.CallExpr); ok && u.Decl(u.Callee(call)) != nil {
			return true
		}
		for _, target := range lang.Targets(node) {
			_, named := ast.Unparen(target).(*ast.Ident)
			if v := u.Variable(target); !named || v != nil && isAggregate(v.Type()) {
				return true
			}
		}
	}
	return false
}
