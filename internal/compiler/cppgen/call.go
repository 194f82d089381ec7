package cppgen

import (
	"fmt"
	"go/ast"
	"go/constant"
	"go/types"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// call translates a call or a conversion, and returns its results.
func (f *writer) call(e *ast.CallExpr) []operand {
	fn := f.Callee(e)
	switch fun := f.Info.Types[e.Fun]; {
	case fun.IsType():
		return []operand{f.convert(f.value(e.Args[0]), fun.Type)}
	case fun.IsBuiltin():
		return []operand{f.snapshot(f.builtin(e))}
	case f.Decl(fn) != nil && f.body != nil && f.usage.weight(fn) <= inlineNodes:
		return f.inline(e, fn)
	case f.Decl(fn) != nil:
		return f.callFunction(e, fn)
	case fn != nil && fn.Pkg().Path() == lang.MathPath:
		return f.callMath(e, fn)
	}
	if result := f.callRing(e, lang.RingFunc(fn)); result.typ != nil {
		return []operand{f.snapshot(result)}
	}
	return nil
}

func (f *writer) builtin(e *ast.CallExpr) operand {
	args := f.values(e.Args)
	switch name := ast.Unparen(e.Fun).(*ast.Ident).Name; name {
	case "len": // it is no constant because its argument holds a call
		length := lang.Indirect(args[0].typ).Underlying().(*types.Array).Len()
		return f.constantOperand(constant.MakeInt64(length), types.Typ[types.Int]).then(args[0].steps...)
	case "min", "max":
		result := args[0]
		for _, arg := range args[1:] {
			bounds := f.body.apply(name, result.typ, result, arg)
			result = derive(result.typ, fmt.Sprintf("%s(%s, %s)", name, result.code, arg.code), result, arg)
			result.bounds = bounds
			result = f.short(result)
		}
		return result
	}
	panic(f.unsupported(e.Pos(), "this built-in function"))
}

func (f *writer) callFunction(e *ast.CallExpr, fn *types.Func) []operand {
	var args []operand
	if x := f.Receiver(e); x != nil {
		args = append(args, f.receiver(x, fn))
	}
	args = append(args, f.values(e.Args)...)
	results, codes := f.resultsOf(fn)
	for _, arg := range args {
		if f.sizeof(arg.typ) > stackBytes {
			arg = f.snapshot(arg)
		}
		codes = append(codes, f.use(arg))
	}
	f.invoke(f.function(fn, f.role, f.scratchParamsOf(e, fn)), codes)
	return results
}

// receiver takes x's address or follows it, as the method needs.
func (f *writer) receiver(x ast.Expr, method *types.Func) operand {
	switch {
	case !isPointer(method.Signature().Recv().Type()):
		return dereference(f.value(x))
	case isPointer(f.Info.TypeOf(x)):
		return f.expr(x)
	}
	return f.address(x)
}

// resultsOf declares a temporary for each of fn's results.
func (f *writer) resultsOf(fn *types.Func) (results []operand, codes []string) {
	for v := range fn.Signature().Results().Variables() {
		result := f.declare(f.name("t", ""), v.Type(), false)
		result.fresh = true
		results, codes = append(results, result), append(codes, result.code)
	}
	return results, codes
}

func (f *writer) useAll(list []operand) []string {
	codes := make([]string, len(list))
	for i, x := range list {
		codes[i] = f.use(x)
	}
	return codes
}

func (f *writer) callMath(e *ast.CallExpr, fn *types.Func) []operand {
	args := f.useAll(f.values(e.Args))
	if fn.Signature().Results().Len() == 1 {
		code := fmt.Sprintf("math::%s(%s)", fn.Name(), strings.Join(args, ", "))
		return []operand{f.snapshot(operand{typ: f.Info.TypeOf(e), code: code})}
	}
	results, codes := f.resultsOf(fn)
	f.line("math::%s(%s);", fn.Name(), strings.Join(append(codes, args...), ", "))
	return results
}

// ringExpressions gives the C++ for those of package ring's methods that only compute,
// from the receiver and then the arguments.
var ringExpressions = map[string]string{
	"Time.Add":         "add(%s, %s)",
	"Time.Sub":         "sub(%s, %s)",
	"Duration.Seconds": "seconds(%s)",
	"Text.Len":         "text_len(%s)",
}

var contextExpressions = map[string]string{
	"Context.Key":    "c.message->key",
	"Context.Stamp":  "c.stamp",
	"Context.Now":    "c.message->now",
	"Context.Period": "c.period",
}

// callRing translates a call into package ring. With no result, the operand has no type.
func (f *writer) callRing(e *ast.CallExpr, name string) operand {
	t := f.Info.TypeOf(e)
	if code, ok := contextExpressions[name]; ok {
		return operand{typ: t, code: code}
	}
	if format, ok := ringExpressions[name]; ok {
		args := []any{}
		for _, code := range f.useAll(f.receiverAndArgs(e)) {
			args = append(args, code)
		}
		return operand{typ: t, code: fmt.Sprintf(format, args...)}
	}
	switch owner, method, _ := strings.Cut(name, "."); {
	case name == "TextOf":
		return operand{typ: t, code: textLiteral(f.stringOf(e.Args[0])), fresh: true}
	case name == "Text.At":
		args := f.receiverAndArgs(e)
		text := f.use(args[0])
		i := f.index(args[1], "text_len("+text+")", e.Lparen, false)
		return derive(t, fmt.Sprintf("text_at(%s, %s)", text, i.code), i)
	case name == "Context.Fail":
		f.line("c.fail(kFaultFailed, %d, %d);", f.lineOf(e.Lparen), slices.Index(f.Reasons, f.stringOf(e.Args[0])))
	case name == "Context.Forget":
		f.line("c.forget = true;")
	case owner == "Context":
		return f.teamLoop(e, method)
	case owner == "Out":
		f.emit(e)
	case owner == "Table":
		return f.callTable(e, method)
	default:
		panic(f.unsupported(e.Pos(), "this call"))
	}
	return operand{}
}

func (f *writer) receiverAndArgs(e *ast.CallExpr) []operand {
	return append([]operand{f.receiver(f.Receiver(e), f.Callee(e))}, f.values(e.Args)...)
}

func (f *writer) stringOf(e ast.Expr) string { return constant.StringVal(f.Info.Types[e].Value) }

// emit builds the record in its slot.
func (f *writer) emit(e *ast.CallExpr) {
	args := f.values(e.Args)
	key, record := "c.message->key", args[len(args)-1]
	if len(args) == 3 {
		key = f.use(args[1])
	}
	f.flush(&record)
	slot := f.name("t", "")
	f.line("u8* %s = c.emit(%d, %s, %d);", slot, f.port(e), key, f.lineOf(e.Lparen))
	f.faults = true
	f.line("if (!%s) return;", slot)
	to := operand{typ: record.typ, code: f.name("t", "")}
	f.line("auto& %s = place<%s>(%s);", to.code, f.typeName(to.typ), slot)
	f.initialise(to, record)
}

// port returns the index of the port in a call k.Port.Emit().
func (f *writer) port(e *ast.CallExpr) int {
	field := f.Info.Selections[ast.Unparen(f.Receiver(e)).(*ast.SelectorExpr)]
	fields := slices.Collect(f.def.Type.Underlying().(*types.Struct).Fields())
	offset := int(f.Sizes.Offsetsof(fields)[field.Index()[0]])
	return slices.IndexFunc(f.def.Outputs, func(o lang.Output) bool { return o.Offset == offset })
}

func (f *writer) callTable(e *ast.CallExpr, method string) operand {
	t, receiver := f.Info.TypeOf(e), f.Receiver(e)
	invariant := f.body != nil && f.body.outside(receiver)
	var table string
	if invariant {
		table = f.body.capture(receiver, false).code
	} else {
		table = f.use(f.expr(receiver))
	}
	if method == "Rows" || method == "Cols" {
		size := operand{typ: t, code: table + "." + strings.ToLower(method)}
		if invariant {
			size.bounds = "range::only(" + size.code + ")"
		}
		return size
	}

	args := f.values(e.Args)
	for i := range args { // every argument is evaluated before the method checks any
		args[i] = f.snapshot(args[i])
	}
	row := f.index(args[0], table+".rows", e.Lparen, invariant)
	cells := fmt.Sprintf("table_row(c.tables, %s, %s)", table, row.code)
	switch method {
	case "At":
		col := f.index(args[1], table+".cols", e.Lparen, invariant)
		return derive(t, cells+"["+col.code+"]", row, col)
	case "Dot":
		return derive(t, fmt.Sprintf("dot(%s, %s->at, %s.cols)", cells, args[1].code, table), row)
	}
	return derive(t, fmt.Sprintf("table_norm(c.tables, %s, %s)", table, row.code), row)
}
