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
	obj    *types.Func
	decl   *ast.FuncDecl
	calls  []call
	dots   []dotCall
	gets   []*ast.CallExpr // of Lookup.Get
	logs   []*ast.CallExpr // of Context.Log
	rekeys []*types.Var    // the ports on which it calls EmitKey itself
	Features
	effects
}

// Features says which methods of ring.Context some code calls, by itself or through other functions.
type Features struct {
	Forgets    bool // c.Forget
	ReadsClock bool // c.Now or c.Stamp
	callsNow   bool // c.Now
	UsesTeam   bool // a team call, such as c.For
	Reduces    bool // a team call that gives a result, such as c.Sum
}

func (f *Features) add(more Features) {
	*f = Features{f.Forgets || more.Forgets, f.ReadsClock || more.ReadsClock, f.callsNow || more.callsNow, f.UsesTeam || more.UsesTeam, f.Reduces || more.Reduces}
}

type call struct {
	pos    token.Pos
	callee *function
}

// dotCall is a call of Dot on a table field with an array of some length.
type dotCall struct {
	table  *types.Var
	length int
}

// linkCalls builds the call graph and refuses its cycles.
func (c *checker) linkCalls() {
	c.functions = map[*types.Func]*function{}
	var declared []*function
	for _, decl := range c.code {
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
		c.sortCalls(f, nil, done)
	}
}

func (c *checker) noteCall(f *function, e *ast.CallExpr) {
	fn := c.Callee(e)
	if callee := c.functions[fn]; callee != nil {
		f.calls = append(f.calls, call{e.Pos(), callee})
	}
	switch RingFunc(fn) {
	case "Context.Forget":
		f.Forgets = true
	case "Context.Now":
		f.ReadsClock, f.callsNow = true, true
	case "Context.Stamp":
		f.ReadsClock = true
	case "Context.For":
		f.UsesTeam = true
	case "Context.Sum", "Context.Min", "Context.Max", "Context.ArgMin", "Context.ArgMax":
		f.UsesTeam, f.Reduces = true, true
	case "Context.Fail":
		c.Reasons = appendNew(c.Reasons, constant.StringVal(c.Info.Types[e.Args[0]].Value))
	case "Context.Log":
		f.logs = append(f.logs, e)
	case "Out.EmitKey":
		f.rekeys = append(f.rekeys, c.receiverField(e))
	case "Lookup.Get":
		f.gets = append(f.gets, e)
	case "Table.Dot":
		array := pointee(c.Info.TypeOf(e.Args[1])).Underlying().(*types.Array)
		f.dots = append(f.dots, dotCall{c.receiverField(e), int(array.Len())})
	}
}

// sortCalls appends f to c.ordered after all that it calls. stack is the chain of calls that led to f.
func (c *checker) sortCalls(f *function, stack []*function, done map[*function]bool) {
	if done[f] {
		return
	}
	stack = append(stack, f)
	for _, call := range f.calls {
		start := slices.Index(stack, call.callee)
		if start < 0 {
			c.sortCalls(call.callee, stack, done)
			f.add(call.callee.Features)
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

// checkLocals limits the memory that a handler's variables take. There is no recursion, so the deepest stack is known.
func (c *checker) checkLocals() {
	depth := map[*function]int64{}
	for _, f := range c.ordered {
		own, below := c.localBytes(f.decl, depth)
		depth[f] = own + below
		if depth[f] > maxLocalBytes && below <= maxLocalBytes {
			c.errorf(f.decl.Name.Pos(), "the variables of %s and of what it calls take %d bytes, over the limit of %s; pass pointers, and share arrays between steps",
				f.obj.Name(), depth[f], mebibytes(maxLocalBytes))
		}
		for node := range ast.Preorder(f.decl.Body) {
			body, ok := node.(*ast.FuncLit)
			if !ok {
				continue
			}
			if own, below := c.localBytes(body, depth); own+below > maxBodyBytes {
				c.errorf(body.Pos(), "the variables of this team body and of what it calls take %d bytes in every thread, over the limit of %d KiB; declare large arrays outside it, and pass pointers",
					own+below, maxBodyBytes>>10)
			}
		}
	}
}

// localBytes returns the size of the variables that code declares, and the deepest stack among its callees.
func (c *checker) localBytes(code ast.Node, depth map[*function]int64) (own, below int64) {
	for node := range ast.Preorder(code) {
		switch node := node.(type) {
		case *ast.Ident:
			if v, ok := c.Info.Defs[node].(*types.Var); ok && !v.IsField() {
				own += sizes.Sizeof(v.Type())
			}
		case *ast.CallExpr:
			below = max(below, depth[c.functions[c.Callee(node)]])
		}
	}
	return own, below
}
