package lang

import (
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"slices"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// This file checks statements and expressions.
//
// A pointer gets its target where it is declared, keeps it, and is never stored or returned.
// So it is never nil, it cannot outlive its target, and lint knows what each one points to.

// allowNode checks a statement or a part of one. As a visitor of [ast.Inspect], it reports whether the node's children are still to be checked.
func (c *checker) allowNode(node ast.Node) bool {
	switch s := node.(type) {
	case nil, *ast.EmptyStmt, *ast.BlockStmt, *ast.LabeledStmt, *ast.DeclStmt, *ast.ExprStmt, *ast.IncDecStmt,
		*ast.ReturnStmt, *ast.IfStmt, *ast.ForStmt, *ast.RangeStmt, *ast.CaseClause:
		return true
	case ast.Expr:
		c.allowExpr(s)
	case *ast.GenDecl:
		c.allowSpecs(s)
	case *ast.AssignStmt:
		c.allowTargets(s.Lhs)
		return true
	case *ast.SwitchStmt:
		if s.Init != nil {
			ast.Inspect(s.Init, c.allowNode)
		}
		c.allowComparands(s.Tag)
		ast.Inspect(s.Body, c.allowNode)
	case *ast.BranchStmt:
		if s.Tok == token.GOTO {
			c.errorf(s.Pos(), "kernels have no goto; use a loop with break or continue, which may have a label")
		}
	case *ast.GoStmt:
		c.errorf(s.Pos(), "kernels have no goroutines; use c.For to spread work over a team")
	case *ast.DeferStmt:
		c.errorf(s.Pos(), "kernels have no defer; make the call before each return")
	case *ast.TypeSwitchStmt:
		c.errorf(s.Pos(), noInterface)
	default: // select and send
		c.errorf(s.Pos(), noChannels)
	}
	return false
}

// allowTargets refuses an assignment to a pointer that is already declared.
func (c *checker) allowTargets(targets []ast.Expr) {
	for _, target := range targets {
		if v := c.Variable(target); v != nil && IsPointer(v.Type()) {
			c.errorf(ast.Unparen(target).Pos(),
				"the pointer %s keeps the target that it was declared with; declare another, or pass each target to a function", v.Name())
		}
	}
}

func (c *checker) allowExprs(exprs ...ast.Expr) {
	for _, e := range exprs {
		c.allowExpr(e)
	}
}

func (c *checker) allowExpr(e ast.Expr) {
	if operand := c.Info.Types[e]; operand.Value != nil {
		c.allowBasic(e.Pos(), types.Unalias(operand.Type))
		return
	}
	switch e := e.(type) {
	case nil:
	case *ast.Ident:
		c.allowName(e)
	case *ast.ParenExpr:
		c.allowExpr(e.X)
	case *ast.SelectorExpr:
		c.allowSelector(e)
	case *ast.IndexExpr:
		c.allowExprs(e.X, e.Index)
	case *ast.StarExpr:
		c.allowDereference(e)
	case *ast.UnaryExpr:
		c.allowUnary(e)
	case *ast.BinaryExpr:
		c.allowComparands(e.X, e.Y)
	case *ast.CallExpr:
		c.allowCall(e)
	case *ast.CompositeLit:
		c.allowLiteral(e)
	case *ast.FuncLit:
		c.errorf(e.Pos(), "a function literal can only be the body of c.For, c.Sum and their kin; write a top-level function")
	case *ast.SliceExpr:
		c.errorf(e.Pos(), noSlices)
	case *ast.TypeAssertExpr:
		c.errorf(e.Pos(), noInterface)
	default: // an instance of a generic function
		c.errorf(e.Pos(), noGenerics)
	}
}

func (c *checker) allowName(name *ast.Ident) {
	switch c.Info.Uses[name].(type) {
	case *types.Nil:
		c.errorf(name.Pos(), "kernels have no nil; every pointer has a target, so pass a bool beside it if it is optional")
	case *types.Func:
		c.errorf(name.Pos(), noFunctions)
	}
}

func (c *checker) allowSelector(e *ast.SelectorExpr) {
	c.allowName(e.Sel)
	switch RingType(c.Info.TypeOf(e)) {
	case "Out":
		c.errorf(e.Pos(), "a port can only be used as %s.Emit(...) or EmitKey; pass a helper the kernel's pointer", types.ExprString(e))
	case "Table":
		c.errorf(e.Pos(), "a table can only be used through its methods, as %s.At(row, col); pass a helper the kernel's pointer", types.ExprString(e))
	case "Lookup":
		c.errorf(e.Pos(), "a lookup can only be used as %s.Get(key); pass a helper the kernel's pointer", types.ExprString(e))
	}
	if selection := c.Info.Selections[e]; selection != nil && selection.Kind() == types.FieldVal {
		c.allowExpr(e.X)
	}
}

func (c *checker) allowDereference(e *ast.StarExpr) {
	t := types.Unalias(c.Info.TypeOf(e))
	if c.kernelTypes[t] != nil || RingType(t) == "Context" || sizes.Sizeof(t) == 0 {
		c.errorf(e.Pos(), "a %s cannot be copied or assigned; use %s as it is, without the *", c.typeString(t), types.ExprString(e.X))
	}
	c.allowExpr(e.X)
}

func (c *checker) allowUnary(e *ast.UnaryExpr) {
	_, isLiteral := ast.Unparen(e.X).(*ast.CompositeLit)
	switch {
	case e.Op == token.ARROW:
		c.errorf(e.Pos(), noChannels)
	case e.Op == token.AND && isLiteral:
		c.errorf(e.Pos(), "kernels have no heap; put the literal in a variable and take that variable's address")
	case e.Op == token.AND && c.isPointer(e.X):
		c.errorf(e.Pos(), "%s is already a pointer; remove the &", types.ExprString(e.X))
	default:
		c.allowExpr(e.X)
	}
}

// allowComparands checks the operands of a binary operator, or the tag of a switch.
func (c *checker) allowComparands(operands ...ast.Expr) {
	for _, e := range operands {
		if c.isPointer(e) {
			c.errorf(e.Pos(), "kernels cannot compare pointers, and none is nil; compare their targets with *, or use indexes")
			return
		}
	}
	c.allowExprs(operands...)
}

func (c *checker) allowLiteral(e *ast.CompositeLit) {
	if e.Type != nil && !c.allowType(e.Type, asValue) {
		return
	}
	for _, element := range e.Elts {
		if pair, ok := element.(*ast.KeyValueExpr); ok {
			element = pair.Value // the key is a field's name or a constant
		}
		c.allowExpr(element)
	}
}

var refusedBuiltins = map[string]string{
	"append":  "store into an array and count its elements",
	"cap":     "use len",
	"clear":   "assign the zero value, as in a = [8]float64{}",
	"copy":    "assign the array, or copy in a loop",
	"make":    "declare an array with var",
	"new":     "declare a variable and take its address",
	"panic":   "call c.Fail(\"reason\") and return",
	"print":   "write c.Log(\"message\", x)",
	"println": "write c.Log(\"message\", x)",
	"recover": "a fault already fails only its own message",
	"close":   "there are no channels to close",
	"delete":  "c.Forget() frees a key",
	"complex": "keep the real and imaginary parts in two floats",
	"real":    "keep the real and imaginary parts in two floats",
	"imag":    "keep the real and imaginary parts in two floats",
}

func (c *checker) allowCall(e *ast.CallExpr) {
	before := len(c.errors)
	fn := c.Callee(e)
	switch fun := c.Info.Types[e.Fun]; {
	case fun.IsType():
		c.allowType(e.Fun, asValue)
	case fun.IsBuiltin():
		name := ast.Unparen(e.Fun).(*ast.Ident).Name
		if instead, refused := refusedBuiltins[name]; refused {
			c.errorf(e.Pos(), "kernels have no %s; %s", name, instead)
		}
	case fn == nil:
		c.allowExpr(e.Fun) // a call of a function value, which is refused here or where it was declared
	default:
		c.allowReceiver(e)
	}
	if len(c.errors) == before {
		c.allowArguments(e, RingFunc(fn))
	}
}

func (c *checker) allowReceiver(e *ast.CallExpr) {
	receiver := ast.Unparen(c.Receiver(e))
	if receiver == nil {
		return
	}
	if c.Info.Types[receiver].IsType() {
		c.errorf(e.Pos(), "kernels have no method expressions; write x.%s(...)", c.Callee(e).Name())
		return
	}
	if field, ok := receiver.(*ast.SelectorExpr); ok && c.Info.Selections[field] != nil {
		receiver = field.X // skip the field itself: a port or a table is allowed only as a receiver
	}
	c.allowExpr(receiver)
}

// teamCalls is the functions of ring that take a team body, named as by [RingFunc].
var teamCalls = []string{"Context.For", "Context.Sum", "Context.Min", "Context.Max", "Context.ArgMin", "Context.ArgMax"}

func (c *checker) allowArguments(e *ast.CallExpr, ringFunc string) {
	switch {
	case slices.Contains(teamCalls, ringFunc):
		c.allowTeamCall(e)
	case ringFunc == "Table.Dot":
		c.allowDot(e)
	case ringFunc == "Text.String":
		c.errorf(e.Pos(), "kernels have no strings; compare a ring.Text with ==, or read it with Len and At")
	case ringFunc == "Context.Fail":
		if reason := c.Info.Types[e.Args[0]].Value; reason == nil || constant.StringVal(reason) == "" {
			c.errorf(e.Args[0].Pos(), "a reason is a constant that says what is wrong, as in c.Fail(\"price is negative\")")
		}
	case ringFunc == "Context.Log":
		c.allowLog(e)
	case ringFunc == "TextOf":
		if text := c.Info.Types[e.Args[0]].Value; text == nil {
			c.errorf(e.Args[0].Pos(), "ring.TextOf takes a constant in a kernel; pass ring.Text values around, not strings")
		} else if n := len(constant.StringVal(text)); n > ring.MaxText {
			c.errorf(e.Args[0].Pos(), "this text is %d bytes long; a ring.Text holds at most %d", n, ring.MaxText)
		}
	default:
		c.allowExprs(e.Args...)
	}
}

func (c *checker) allowTeamCall(e *ast.CallExpr) {
	last := e.Args[len(e.Args)-1]
	body, ok := last.(*ast.FuncLit)
	if !ok {
		c.errorf(last.Pos(), "a team body is a function literal; write func(i int) here, and call other functions from it")
		return
	}
	c.allowExpr(e.Args[0])
	ast.Inspect(body.Body, c.allowNode)
}

func (c *checker) allowDot(e *ast.CallExpr) {
	last := e.Args[len(e.Args)-1]
	cell := TypeArgument(Indirect(c.Info.TypeOf(c.Receiver(e))))
	if basic, ok := cell.Underlying().(*types.Basic); !ok || basic.Info()&types.IsFloat == 0 {
		c.errorf(e.Pos(), "Dot needs a table of float32 or float64; loop over At for a table of %s", c.typeString(cell))
		return
	}
	var array *types.Array
	if c.isPointer(last) {
		array, _ = pointee(c.Info.TypeOf(last)).Underlying().(*types.Array)
	}
	if array == nil || !types.Identical(array.Elem(), cell) {
		c.errorf(last.Pos(), "Dot takes the address of an array of %s, as in &in.Vector, not %s", c.typeString(cell), c.typeString(c.Info.TypeOf(last)))
		return
	}
	c.allowExprs(e.Args...)
}
