package lang

import (
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"slices"
	"strings"
)

// function is a function or method of the file, as a node of the call graph.
type function struct {
	obj     *types.Func
	decl    *ast.FuncDecl
	calls   []call
	dots    []dot
	rekeys  []*types.Var // the ports on which it calls EmitKey itself
	forgets bool         // it calls c.Forget itself
	clocks  bool         // it calls c.Now or c.Stamp itself
	joins   bool         // it makes a team call itself
	reduces bool         // it makes one that gives a result
	effects
}

type call struct {
	pos    token.Pos
	callee *function
}

// dot is a call of Dot on a table field with an array of some length.
type dot struct {
	table  *types.Var
	length int
}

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

// receiver returns the x of a call x.Method(), or nil if the call is of no method.
func (c *checker) receiver(call *ast.CallExpr) ast.Expr {
	if fun, ok := ast.Unparen(call.Fun).(*ast.SelectorExpr); ok && c.Info.Selections[fun] != nil {
		return fun.X
	}
	return nil
}

// receiverField returns the Field of a call k.Field.Method().
func (c *checker) receiverField(call *ast.CallExpr) *types.Var {
	selector, ok := ast.Unparen(c.receiver(call)).(*ast.SelectorExpr)
	if !ok {
		return nil
	}
	field, _ := c.Info.Uses[selector.Sel].(*types.Var)
	return field
}

// linkCalls builds the call graph and refuses its cycles.
func (c *checker) linkCalls() {
	c.functions = map[*types.Func]*function{}
	var declared []*function
	for _, decl := range c.Syntax.Decls {
		if decl, ok := decl.(*ast.FuncDecl); ok {
			f := &function{obj: c.Info.Defs[decl.Name].(*types.Func), decl: decl}
			c.functions[f.obj] = f
			declared = append(declared, f)
		}
	}
	for _, f := range declared {
		for node := range ast.Preorder(f.decl.Body) {
			if e, ok := node.(*ast.CallExpr); ok {
				c.noteCall(f, e)
			}
		}
	}
	done := map[*function]bool{}
	for _, f := range declared {
		c.order(f, nil, done)
	}
}

func (c *checker) noteCall(f *function, e *ast.CallExpr) {
	fn := c.Callee(e)
	if callee := c.functions[fn]; callee != nil {
		f.calls = append(f.calls, call{e.Pos(), callee})
	}
	switch RingFunc(fn) {
	case "Context.Forget":
		f.forgets = true
	case "Context.Now", "Context.Stamp":
		f.clocks = true
	case "Context.For":
		f.joins = true
	case "Context.Sum", "Context.Min", "Context.Max", "Context.ArgMin", "Context.ArgMax":
		f.joins, f.reduces = true, true
	case "Context.Fail":
		if reason := constant.StringVal(c.Info.Types[e.Args[0]].Value); !slices.Contains(c.Reasons, reason) {
			c.Reasons = append(c.Reasons, reason)
		}
	case "Out.EmitKey":
		f.rekeys = append(f.rekeys, c.receiverField(e))
	case "Table.Dot":
		array := pointee(c.Info.TypeOf(e.Args[1])).Underlying().(*types.Array)
		f.dots = append(f.dots, dot{c.receiverField(e), int(array.Len())})
	}
}

// order appends f to c.ordered after all that it calls. stack is the chain of calls that led to f.
func (c *checker) order(f *function, stack []*function, done map[*function]bool) {
	if done[f] {
		return
	}
	stack = append(stack, f)
	for _, call := range f.calls {
		start := slices.Index(stack, call.callee)
		if start < 0 {
			c.order(call.callee, stack, done)
			continue
		}
		var cycle []string
		for _, caller := range stack[start:] {
			cycle = append(cycle, caller.obj.Name())
		}
		c.errorf(call.pos, "kernels have no recursion, and %s calls %s; write a loop, with an array for a stack if it needs one", strings.Join(cycle, " calls "), cycle[0])
	}
	done[f] = true
	c.ordered = append(c.ordered, f)
}

// reachable returns roots and all that they call.
func reachable(roots []*function) []*function {
	found := slices.Clone(roots)
	seen := map[*function]bool{}
	for i := 0; i < len(found); i++ {
		for _, call := range found[i].calls {
			if !seen[call.callee] {
				seen[call.callee] = true
				found = append(found, call.callee)
			}
		}
	}
	return found
}
