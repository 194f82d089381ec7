package lang

import (
	"go/ast"
	"go/token"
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

// receiverField returns the Field of a call k.Field.Method(), or nil for any other call.
func (f *File) receiverField(call *ast.CallExpr) *types.Var {
	if selector, ok := ast.Unparen(f.Receiver(call)).(*ast.SelectorExpr); ok {
		field, _ := f.Info.Uses[selector.Sel].(*types.Var)
		return field
	}
	return nil
}

// Operands returns a call's receiver, if it has one, and then its arguments.
func (f *File) Operands(call *ast.CallExpr) []ast.Expr {
	if receiver := f.Receiver(call); receiver != nil {
		return slices.Concat([]ast.Expr{receiver}, call.Args)
	}
	return call.Args
}

// Parameters returns fn's receiver, if it has one, and then its parameters.
func Parameters(fn *types.Func) []*types.Var {
	params := slices.Collect(fn.Signature().Params().Variables())
	if recv := fn.Signature().Recv(); recv != nil {
		return slices.Insert(params, 0, recv)
	}
	return params
}

// Decl returns the declaration of fn, or nil if fn is built in: neither the file's own nor linked in from package ring.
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

// IsBlank reports whether the target e is absent or is the blank identifier.
func IsBlank(e ast.Expr) bool {
	name, _ := e.(*ast.Ident)
	return e == nil || name != nil && name.Name == "_"
}

// IsPointer reports whether t is a pointer type.
func IsPointer(t types.Type) bool { return pointee(t) != nil }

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

// TypeArgument returns the T of a ring.Out[T], ring.Table[T] or ring.Lookup[T].
func TypeArgument(t types.Type) types.Type {
	return types.Unalias(t).(*types.Named).TypeArgs().At(0)
}

// Usage is what a file does with each of its variables and functions.
type Usage struct {
	Assigned  map[*types.Var]bool // all or part of it is set after its declaration
	Addressed map[*types.Var]bool // a pointer to all or part of it is made
	Captured  map[*types.Var]bool // a team body uses it from outside
	CallSites map[*types.Func]int // how many places call it
	Arrays    []*types.Array      // each array type that the file spells out
}

func (c *checker) findUsage() {
	c.Usage = Usage{Assigned: map[*types.Var]bool{}, Addressed: map[*types.Var]bool{}, Captured: map[*types.Var]bool{}, CallSites: map[*types.Func]int{}}
	for node := range ast.Preorder(&ast.File{Name: c.Syntax.Name, Decls: c.code}) {
		for _, target := range Targets(node) {
			c.Assigned[c.Owner(target)] = true
		}
		switch n := node.(type) {
		case *ast.UnaryExpr:
			if n.Op == token.AND {
				c.Addressed[c.Owner(n.X)] = true
			}
		case *ast.CallExpr:
			fn, x := c.Callee(n), c.Receiver(n)
			c.CallSites[fn]++
			if fn != nil && x != nil && IsPointer(fn.Signature().Recv().Type()) && !c.isPointer(x) {
				c.Addressed[c.Owner(x)] = true
			}
		case *ast.ArrayType:
			if array, ok := c.Info.TypeOf(n).(*types.Array); ok {
				c.Arrays = append(c.Arrays, array)
			}
		case *ast.FuncLit:
			for inner := range ast.Preorder(n) {
				name, _ := inner.(*ast.Ident)
				if v := c.Variable(name); v != nil && v.Pos() < n.Pos() {
					c.Captured[v] = true
				}
			}
		}
	}
}

// Variable returns the variable that e uses by name. It is nil for a declaration and for anything else.
func (f *File) Variable(e ast.Expr) *types.Var {
	name, _ := ast.Unparen(e).(*ast.Ident)
	if v, ok := f.Info.Uses[name].(*types.Var); ok && !v.IsField() {
		return v
	}
	return nil
}

// Owner returns the variable that e is, or is a part of. It is nil if a pointer lies between them.
func (f *File) Owner(e ast.Expr) *types.Var {
	var whole ast.Expr
	switch e := ast.Unparen(e).(type) {
	case *ast.SelectorExpr:
		whole = e.X
	case *ast.IndexExpr:
		whole = e.X
	default:
		return f.Variable(e)
	}
	if IsPointer(f.Info.TypeOf(whole)) {
		return nil
	}
	return f.Owner(whole)
}

// IsImmutable reports whether v keeps the value that it is declared with.
func (f *File) IsImmutable(v *types.Var) bool { return !f.Assigned[v] && !f.Addressed[v] }
