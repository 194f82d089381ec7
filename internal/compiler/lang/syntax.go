package lang

import (
	"go/ast"
	"go/types"
	"slices"
)

// Callee returns the function or method that a call names; nil for a conversion or a built-in.
func (f *File) Callee(call *ast.CallExpr) *types.Func {
	var name *ast.Ident
	switch fun := ast.Unparen(call.Fun).(type) {
	case *ast.Ident:
		name = fun
	case *ast.SelectorExpr:
		name = fun.Sel
	}
	fn, _ := f.Info.Uses[name].(*types.Func)
	return fn
}

// Receiver returns the x of a call x.Method(), or nil if the call is of no method.
func (f *File) Receiver(call *ast.CallExpr) ast.Expr {
	if fun, ok := ast.Unparen(call.Fun).(*ast.SelectorExpr); ok && f.Info.Selections[fun] != nil {
		return fun.X
	}
	return nil
}

// Decl returns the declaration of fn, or nil if fn is not one of the file's own functions.
func (f *File) Decl(fn *types.Func) *ast.FuncDecl {
	if own := f.functions[fn]; own != nil {
		return own.decl
	}
	return nil
}

// UsesTeam reports whether fn, which the file declares, makes a team call by itself or through other functions.
func (f *File) UsesTeam(fn *types.Func) bool { return f.functions[fn].UsesTeam }

// Targets returns the expressions that a statement sets, or the names that a var declaration does.
func Targets(node ast.Node) (targets []ast.Expr) {
	switch node := node.(type) {
	case *ast.AssignStmt:
		return node.Lhs
	case *ast.IncDecStmt:
		return []ast.Expr{node.X}
	case *ast.RangeStmt:
		return slices.DeleteFunc([]ast.Expr{node.Key, node.Value}, func(e ast.Expr) bool { return e == nil })
	case *ast.ValueSpec:
		for _, name := range node.Names {
			targets = append(targets, name)
		}
	}
	return targets
}

// pointee returns what t points to, or nil if it is not a pointer.
func pointee(t types.Type) types.Type {
	if pointer, ok := t.Underlying().(*types.Pointer); ok {
		return types.Unalias(pointer.Elem())
	}
	return nil
}

// Indirect returns what t points to, or else t.
func Indirect(t types.Type) types.Type {
	if elem := pointee(t); elem != nil {
		return elem
	}
	return types.Unalias(t)
}

// TypeArgument returns the T of a ring.Out[T] or ring.Table[T].
func TypeArgument(t types.Type) types.Type {
	return types.Unalias(t).(*types.Named).TypeArgs().At(0)
}
