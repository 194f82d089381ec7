package cppgen

import (
	"go/ast"
	"go/token"
	"go/types"

	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// usage is what a file does with each of its variables and functions.
type usage struct {
	*lang.File
	assigned     map[*types.Var]bool // all or part of it is set after its declaration
	addressed    map[*types.Var]bool // a pointer to all or part of it is made
	captured     map[*types.Var]bool // a team loop's body uses it from outside
	calls        map[*types.Func]int // how many places call it
	arrays       []*types.Array      // each that the file spells out
	inlinedSizes map[*types.Func]int
}

func usageOf(file *lang.File) *usage {
	u := &usage{
		File:         file,
		assigned:     map[*types.Var]bool{},
		addressed:    map[*types.Var]bool{},
		captured:     map[*types.Var]bool{},
		calls:        map[*types.Func]int{},
		inlinedSizes: map[*types.Func]int{},
	}
	for node := range ast.Preorder(file.Syntax) {
		for _, target := range lang.Targets(node) {
			u.assigned[u.owner(target)] = true
		}
		switch n := node.(type) {
		case *ast.UnaryExpr:
			if n.Op == token.AND {
				u.addressed[u.owner(n.X)] = true
			}
		case *ast.CallExpr:
			u.calls[u.Callee(n)]++
			if x := u.Receiver(n); x != nil && isPointer(u.Callee(n).Signature().Recv().Type()) && !isPointer(u.Info.TypeOf(x)) {
				u.addressed[u.owner(x)] = true
			}
		case *ast.ArrayType:
			if array, ok := u.Info.TypeOf(n).(*types.Array); ok {
				u.arrays = append(u.arrays, array)
			}
		case *ast.FuncLit:
			u.noteCaptures(n)
		}
	}
	return u
}

func (u *usage) noteCaptures(body *ast.FuncLit) {
	for node := range ast.Preorder(body) {
		if name, ok := node.(*ast.Ident); ok {
			if v := u.variable(name); v != nil && v.Pos() < body.Pos() {
				u.captured[v] = true
			}
		}
	}
}

// variable returns the variable that e uses by name. It is nil for a declaration and for anything else.
func (u *usage) variable(e ast.Expr) *types.Var {
	name, _ := ast.Unparen(e).(*ast.Ident)
	if v, ok := u.Info.Uses[name].(*types.Var); ok && !v.IsField() {
		return v
	}
	return nil
}

// owner returns the variable that e is, or is a part of. It is nil if a pointer lies between them.
func (u *usage) owner(e ast.Expr) *types.Var {
	var whole ast.Expr
	switch e := ast.Unparen(e).(type) {
	case *ast.SelectorExpr:
		whole = e.X
	case *ast.IndexExpr:
		whole = e.X
	default:
		return u.variable(e)
	}
	if isPointer(u.Info.TypeOf(whole)) {
		return nil
	}
	return u.owner(whole)
}

// isImmutable reports whether v keeps the value that it is declared with.
func (u *usage) isImmutable(v *types.Var) bool { return !u.assigned[v] && !u.addressed[v] }

// inlinedSize counts the syntax nodes of fn with every call inlined. It stops counting just above inlineNodes.
func (u *usage) inlinedSize(fn *types.Func) int {
	nodes, known := u.inlinedSizes[fn]
	if known || u.Decl(fn) == nil {
		return nodes
	}
	for node := range ast.Preorder(u.Decl(fn).Body) {
		if call, ok := node.(*ast.CallExpr); ok {
			nodes += u.inlinedSize(u.Callee(call))
		}
		nodes = min(nodes, inlineNodes) + 1
	}
	u.inlinedSizes[fn] = nodes
	return nodes
}

// writesAggregates reports whether node might change an array or a struct.
func (u *usage) writesAggregates(node ast.Node) bool {
	for node := range ast.Preorder(node) {
		if call, ok := node.(*ast.CallExpr); ok && u.Decl(u.Callee(call)) != nil {
			return true
		}
		for _, target := range lang.Targets(node) {
			_, named := ast.Unparen(target).(*ast.Ident)
			if v := u.variable(target); !named || v != nil && isAggregate(v.Type()) {
				return true
			}
		}
	}
	return false
}
