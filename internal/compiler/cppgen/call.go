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
func (w *writer) call(e *ast.CallExpr) []operand {
	fn := w.Callee(e)
	switch fun := w.Info.Types[e.Fun]; {
	case fun.IsType():
		return []operand{w.convert(w.value(e.Args[0]), fun.Type)}
	case fun.IsBuiltin():
		return []operand{w.snapshot(w.builtin(e))}
	case w.Decl(fn) != nil && w.body != nil && w.usage.inlinedSize(fn) <= inlineNodes:
		return w.inline(e, fn)
	case w.Decl(fn) != nil:
		return w.callFunction(e, fn)
	case fn != nil && fn.Pkg().Path() == lang.MathPath:
		return w.callMath(e, fn)
	}
	if result := w.callRing(e, lang.RingFunc(fn)); result.typ != nil {
		return []operand{w.snapshot(result)}
	}
	return nil
}

func (w *writer) builtin(e *ast.CallExpr) operand {
	args := w.values(e.Args)
	switch name := ast.Unparen(e.Fun).(*ast.Ident).Name; name {
	case "len": // len is not a constant here, because its argument contains a call
		length := lang.Indirect(args[0].typ).Underlying().(*types.Array).Len()
		return w.constantOperand(constant.MakeInt64(length), types.Typ[types.Int]).then(args[0].pending...)
	case "min", "max":
		result := args[0]
		for _, arg := range args[1:] {
			bounds := w.body.apply(name, result.typ, result, arg)
			result = derive(result.typ, fmt.Sprintf("%s(%s, %s)", name, result.code, arg.code), result, arg)
			result.bounds = bounds
			result = w.limitNesting(result)
		}
		return result
	}
	panic(w.unsupported(e.Pos(), "this built-in function"))
}

func (w *writer) callFunction(e *ast.CallExpr, fn *types.Func) []operand {
	var args []operand
	if x := w.Receiver(e); x != nil {
		args = append(args, w.receiver(x, fn))
	}
	args = append(args, w.values(e.Args)...)
	results, codes := w.resultsOf(fn)
	for _, arg := range args {
		if w.sizeof(arg.typ) > stackBytes {
			arg = w.snapshot(arg)
		}
		codes = append(codes, w.use(arg))
	}
	w.invoke(w.function(fn, w.role, w.scratchParamsOf(e, fn)), codes)
	return results
}

// receiver takes x's address or follows it, as the method needs.
func (w *writer) receiver(x ast.Expr, method *types.Func) operand {
	switch {
	case !isPointer(method.Signature().Recv().Type()):
		return dereference(w.value(x))
	case isPointer(w.Info.TypeOf(x)):
		return w.expr(x)
	}
	return w.address(x)
}

// resultsOf declares a temporary for each of fn's results.
func (w *writer) resultsOf(fn *types.Func) (results []operand, codes []string) {
	for v := range fn.Signature().Results().Variables() {
		result := w.declare(w.name("t", ""), v.Type(), false)
		result.stable = true
		results, codes = append(results, result), append(codes, result.code)
	}
	return results, codes
}

func (w *writer) useAll(list []operand) []string {
	codes := make([]string, len(list))
	for i, x := range list {
		codes[i] = w.use(x)
	}
	return codes
}

func (w *writer) callMath(e *ast.CallExpr, fn *types.Func) []operand {
	args := w.useAll(w.values(e.Args))
	if fn.Signature().Results().Len() == 1 {
		code := fmt.Sprintf("math::%s(%s)", fn.Name(), strings.Join(args, ", "))
		return []operand{w.snapshot(operand{typ: w.Info.TypeOf(e), code: code})}
	}
	results, codes := w.resultsOf(fn)
	w.line("math::%s(%s);", fn.Name(), strings.Join(append(codes, args...), ", "))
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
func (w *writer) callRing(e *ast.CallExpr, name string) operand {
	t := w.Info.TypeOf(e)
	if code, ok := contextExpressions[name]; ok {
		return operand{typ: t, code: code}
	}
	if format, ok := ringExpressions[name]; ok {
		args := []any{}
		for _, code := range w.useAll(w.receiverAndArgs(e)) {
			args = append(args, code)
		}
		return operand{typ: t, code: fmt.Sprintf(format, args...)}
	}
	switch owner, method, _ := strings.Cut(name, "."); {
	case name == "TextOf":
		return operand{typ: t, code: textLiteral(w.stringOf(e.Args[0])), stable: true}
	case name == "Text.At":
		args := w.receiverAndArgs(e)
		text := w.use(args[0])
		i := w.index(args[1], "text_len("+text+")", e.Lparen, false)
		return derive(t, fmt.Sprintf("text_at(%s, %s)", text, i.code), i)
	case name == "Context.Fail":
		w.line("c.fail(kFaultFailed, %d, %d);", w.lineOf(e.Lparen), slices.Index(w.Reasons, w.stringOf(e.Args[0])))
	case name == "Context.Forget":
		w.line("c.forget = true;")
	case owner == "Context":
		return w.teamLoop(e, method)
	case owner == "Out":
		w.emit(e)
	case owner == "Table":
		return w.callTable(e, method)
	default:
		panic(w.unsupported(e.Pos(), "this call"))
	}
	return operand{}
}

func (w *writer) receiverAndArgs(e *ast.CallExpr) []operand {
	return append([]operand{w.receiver(w.Receiver(e), w.Callee(e))}, w.values(e.Args)...)
}

func (w *writer) stringOf(e ast.Expr) string { return constant.StringVal(w.Info.Types[e].Value) }

// emit translates Emit or EmitKey. The record is built directly in its output slot.
func (w *writer) emit(e *ast.CallExpr) {
	args := w.values(e.Args)
	key, record := "c.message->key", args[len(args)-1]
	if len(args) == 3 {
		key = w.use(args[1])
	}
	w.flush(&record)
	slot := w.name("t", "")
	w.line("u8* %s = c.emit(%d, %s, %d);", slot, w.port(e), key, w.lineOf(e.Lparen))
	w.faults = true
	w.line("if (!%s) return;", slot)
	to := operand{typ: record.typ, code: w.name("t", "")}
	w.line("auto& %s = place<%s>(%s);", to.code, w.typeName(to.typ), slot)
	w.initialise(to, record)
}

// port returns the index of the port in a call k.Port.Emit().
func (w *writer) port(e *ast.CallExpr) int {
	field := w.Info.Selections[ast.Unparen(w.Receiver(e)).(*ast.SelectorExpr)]
	fields := slices.Collect(w.def.Type.Underlying().(*types.Struct).Fields())
	offset := int(w.Sizes.Offsetsof(fields)[field.Index()[0]])
	return slices.IndexFunc(w.def.Outputs, func(o lang.Output) bool { return o.Offset == offset })
}

func (w *writer) callTable(e *ast.CallExpr, method string) operand {
	t, receiver := w.Info.TypeOf(e), w.Receiver(e)
	invariant := w.body != nil && w.body.outside(receiver)
	var table string
	if invariant {
		table = w.body.capture(receiver, false).code
	} else {
		table = w.use(w.expr(receiver))
	}
	if method == "Rows" || method == "Cols" {
		size := operand{typ: t, code: table + "." + strings.ToLower(method)}
		if invariant {
			size.bounds = "range::only(" + size.code + ")"
		}
		return size
	}

	args := w.values(e.Args)
	for i := range args { // every argument is evaluated before the method checks any
		args[i] = w.snapshot(args[i])
	}
	row := w.index(args[0], table+".rows", e.Lparen, invariant)
	cells := fmt.Sprintf("table_row(c.tables, %s, %s)", table, row.code)
	switch method {
	case "At":
		col := w.index(args[1], table+".cols", e.Lparen, invariant)
		return derive(t, cells+"["+col.code+"]", row, col)
	case "Dot":
		return derive(t, fmt.Sprintf("dot(%s, %s->at, %s.cols)", cells, args[1].code, table), row)
	}
	return derive(t, fmt.Sprintf("table_norm(c.tables, %s, %s)", table, row.code), row)
}
