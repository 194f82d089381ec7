package cppgen

import (
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"slices"

	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// exit is a loop or a switch that a branch statement can leave.
// Branches are gotos, since a Go loop's condition and post statement need C++ statements of their own.
type exit struct {
	label       string // Go's, if it has one
	loop        bool
	done, again jump // for break, and for continue or fallthrough
}

// jump is a C++ label, which is written only if something goes to it.
type jump struct{ name string }

func (f *writer) goTo(j *jump, purpose string) string {
	if j.name == "" {
		j.name = f.name(purpose, "")
	}
	return "goto " + j.name + ";"
}

func (f *writer) land(j *jump) {
	if j.name != "" {
		f.line("%s:;", j.name)
	}
	j.name = ""
}

// block writes a C++ block, after a heading such as an if. What it takes of the frame,
// and what it learns of ranges, ends with it.
func (f *writer) block(heading string, write func()) {
	f.open("%s{", heading)
	f.assuming(nil, true, write)
	f.close("}")
}

func (f *writer) statements(list []ast.Stmt) {
	for _, s := range list {
		f.statement(s, "")
	}
}

func (f *writer) statement(s ast.Stmt, label string) {
	if s == nil {
		return
	}
	f.locate(s)
	if f.body != nil {
		f.body.noteStores(s)
	}
	if f.isUniform(s) {
		f.uniformLoop(s)
		return
	}
	switch s := s.(type) {
	case *ast.EmptyStmt:
	case *ast.LabeledStmt:
		f.statement(s.Stmt, s.Label.Name)
	case *ast.BlockStmt:
		f.block("", func() { f.statements(s.List) })
	case *ast.DeclStmt:
		if decl := s.Decl.(*ast.GenDecl); decl.Tok == token.VAR {
			for _, spec := range decl.Specs {
				f.variables(spec.(*ast.ValueSpec))
			}
		}
	case *ast.AssignStmt:
		f.assignment(s)
	case *ast.IncDecStmt:
		f.scoped(func() { f.increment(s) })
	case *ast.ExprStmt:
		f.scoped(func() { f.call(ast.Unparen(s.X).(*ast.CallExpr)) })
	case *ast.ReturnStmt:
		f.scoped(func() { f.returnStatement(s) })
	case *ast.BranchStmt:
		f.branch(s)
	case *ast.IfStmt:
		f.ifStatement(s)
	case *ast.SwitchStmt:
		f.leavable(label, false, func(e *exit) { f.switchStatement(s, e) })
	case *ast.ForStmt:
		f.leavable(label, true, func(e *exit) { f.forStatement(s, e) })
	case *ast.RangeStmt:
		f.leavable(label, true, func(e *exit) { f.rangeStatement(s, e) })
	default:
		panic(f.unsupported(s.Pos(), "this statement"))
	}
}

func (f *writer) returnStatement(s *ast.ReturnStmt) {
	values := f.values(s.Results)
	if s.Results == nil {
		for _, v := range f.named {
			values = append(values, operand{typ: v.Type(), code: f.vars[v]})
		}
	}
	for i, value := range values {
		f.initialise(f.results[i], value)
	}
	if f.inlining != nil {
		f.inlineReturn(values)
	} else {
		f.line("return;")
	}
}

func (f *writer) ifStatement(s *ast.IfStmt) {
	f.scoped(func() {
		f.statement(s.Init, "")
		f.open("if (%s) {", f.use(f.expr(s.Cond)))
		f.assuming(s.Cond, true, func() { f.statements(s.Body.List) })
		if s.Else != nil {
			f.close("} else {")
			f.depth++
			rest := []ast.Stmt{s.Else}
			if block, ok := s.Else.(*ast.BlockStmt); ok {
				rest = block.List
			}
			f.assuming(s.Cond, false, func() { f.statements(rest) })
		}
		f.close("}")
	})
	if leaves(s.Body) {
		f.body.assume(s.Cond, false)
	}
}

// leaves reports whether a block's last statement sends control elsewhere.
func leaves(block *ast.BlockStmt) bool {
	if len(block.List) == 0 {
		return false
	}
	switch block.List[len(block.List)-1].(type) {
	case *ast.ReturnStmt, *ast.BranchStmt:
		return true
	}
	return false
}

func (f *writer) leavable(label string, loop bool, write func(*exit)) {
	e := &exit{label: label, loop: loop}
	f.exits = append(f.exits, e)
	f.block("", func() { write(e) })
	f.exits = f.exits[:len(f.exits)-1]
	f.land(&e.done)
}

func (f *writer) branch(s *ast.BranchStmt) {
	for _, e := range slices.Backward(f.exits) {
		switch {
		case s.Label != nil && s.Label.Name != e.label, s.Tok == token.CONTINUE && !e.loop, s.Tok == token.GOTO:
			continue
		case s.Tok == token.BREAK:
			f.line("%s", f.goTo(&e.done, "done"))
		default:
			f.line("%s", f.goTo(&e.again, "next"))
		}
		return
	}
	panic(f.unsupported(s.Pos(), "this branch"))
}

// switchStatement writes every test, and then every clause in source order for the sake of fallthrough.
func (f *writer) switchStatement(s *ast.SwitchStmt, e *exit) {
	f.statement(s.Init, "")
	var tag operand
	if s.Tag != nil {
		tag = f.snapshot(f.value(s.Tag))
	}
	starts := make([]jump, len(s.Body.List))
	otherwise := &e.done
	for i, clause := range s.Body.List {
		tests := clause.(*ast.CaseClause).List
		if tests == nil {
			otherwise = &starts[i]
		}
		for _, test := range tests {
			f.block("", func() {
				matches := f.expr(test)
				if s.Tag != nil {
					matches = f.compare(token.EQL, types.Typ[types.Bool], tag, matches)
				}
				f.line("if (%s) %s", f.use(matches), f.goTo(&starts[i], "case"))
			})
		}
	}
	f.line("%s", f.goTo(otherwise, "otherwise"))
	for i, clause := range s.Body.List {
		f.land(&starts[i])
		f.block("", func() { f.statements(clause.(*ast.CaseClause).Body) })
		f.line("%s", f.goTo(&e.done, "done"))
		f.land(&e.again)
	}
}

func (f *writer) forStatement(s *ast.ForStmt, e *exit) {
	f.statement(s.Init, "")
	f.block("for (;;) ", func() {
		if s.Cond != nil {
			f.scoped(func() { f.line("if (!%s) break;", f.use(f.expr(s.Cond))) })
		}
		f.statement(s.Body, "")
		f.land(&e.again)
		f.statement(s.Post, "")
	})
}

func (f *writer) rangeStatement(s *ast.RangeStmt, e *exit) {
	count, array := f.rangeOperands(s)
	i := operand{typ: count.typ, code: f.name("i", ""), fresh: true, bounds: f.body.below(count)}
	f.open("for (%s %s = 0; %[2]s < %s; %[2]s++) {", f.typeName(i.typ), i.code, count.code)
	targets := f.targetsOf(lang.Targets(s))
	for _, to := range targets {
		f.pin(to)
	}
	values := []operand{i}
	if array.typ != nil {
		element := array.typ.Underlying().(*types.Array).Elem()
		values = append(values, operand{typ: element, code: array.code + ".at[" + i.code + "]"})
	}
	for n, value := range values[:min(len(values), len(targets))] {
		f.put(targets[n], value)
	}
	f.statement(s.Body, "")
	f.land(&e.again)
	f.close("}")
}

// rangeOperands evaluates what a range is over. The array has no type if its elements are not used.
func (f *writer) rangeOperands(s *ast.RangeStmt) (count, array operand) {
	over, ok := lang.Indirect(f.Info.TypeOf(s.X)).Underlying().(*types.Array)
	if !ok {
		return f.snapshot(f.expr(s.X)), operand{}
	}
	count = f.constantOperand(constant.MakeInt64(over.Len()), types.Typ[types.Int])
	if name, _ := s.Value.(*ast.Ident); s.Value == nil || name != nil && name.Name == "_" {
		if f.holdsCall(s.X) {
			f.use(f.expr(s.X))
		}
		return count, operand{}
	}
	array = f.value(s.X)
	if array.literal != nil || !isPointer(array.typ) && f.usage.writesAggregates(s) {
		return count, f.snapshot(array)
	}
	f.flush(&array)
	return count, dereference(array)
}

// holdsCall reports whether e calls a function, in which case Go evaluates it even for its length.
func (f *writer) holdsCall(e ast.Expr) bool {
	for node := range ast.Preorder(e) {
		if call, ok := node.(*ast.CallExpr); ok && f.Info.Types[call].Value == nil && !f.Info.Types[call.Fun].IsType() {
			return true
		}
	}
	return false
}
