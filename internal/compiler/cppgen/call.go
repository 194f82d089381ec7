package cppgen

import (
	"fmt"
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"maps"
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
	case w.Decl(fn) != nil && w.body != nil && w.inlinedSize(fn) <= inlineNodes:
		return w.inline(e, fn)
	case w.Decl(fn) != nil:
		return w.callFunction(e, fn)
	case fn != nil && fn.Pkg().Path() == lang.MathPath:
		return w.callMath(e, fn)
	case lang.RingFunc(fn) == "Lookup.Get":
		return w.callLookup(e)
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
	args := w.receiverAndArgs(e)
	results, codes := w.resultsOf(fn.Signature())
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
	case !lang.IsPointer(method.Signature().Recv().Type()):
		return dereference(w.value(x))
	case lang.IsPointer(w.Info.TypeOf(x)):
		return w.expr(x)
	}
	return w.address(x)
}

// resultsOf declares a temporary for each of a function's results.
func (w *writer) resultsOf(s *types.Signature) (results []operand, codes []string) {
	for v := range s.Results().Variables() {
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
	results, codes := w.resultsOf(fn.Signature())
	w.line("math::%s(%s);", fn.Name(), strings.Join(append(codes, args...), ", "))
	return results
}

// ringFunctions names the C++ function for each of package ring's methods that only computes. Its first argument is the receiver.
var ringFunctions = map[string]string{"Time.Add": "add", "Time.Sub": "sub", "Duration.Seconds": "seconds", "Text.Len": "text_len"}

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
		if name == "Context.Key" {
			w.line("%s", w.check("!is_long("+code+")", "kFaultLongKey", e.Lparen, "").code)
		}
		return operand{typ: t, code: code}
	}
	if function, ok := ringFunctions[name]; ok {
		return operand{typ: t, code: function + "(" + strings.Join(w.useAll(w.receiverAndArgs(e)), ", ") + ")"}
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
	case name == "Context.Log":
		w.log(e)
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
	if x := w.Receiver(e); x != nil {
		return append([]operand{w.receiver(x, w.Callee(e))}, w.values(e.Args)...)
	}
	return w.values(e.Args)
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
	if size := w.sizeof(record.typ); record.literal == nil && 16 < size && size <= stackBytes && w.Sizes.Alignof(record.typ) == 8 {
		w.line("store_record(%s, %s);", slot, record.code)
		return
	}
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

// inlineNodes is the largest inlinedSize of a function that is inlined into a team loop.
const inlineNodes = 4000

// inlining is a call whose function is being written in its place.
type inlining struct {
	done    gotoLabel
	returns int
}

// inline writes a function's code into the team loop's body that calls it, so that capturing
// and range analysis see it as if the user had written it there.
func (w *writer) inline(e *ast.CallExpr, fn *types.Func) []operand {
	b, signature := w.body, fn.Signature()
	aliases, inScratch := map[*types.Var]string{}, map[*types.Var]bool{}
	var params []*types.Var
	var args []operand
	if x := w.Receiver(e); x != nil && b.canAlias(signature.Recv(), x) {
		aliases[signature.Recv()] = b.outer.receiver(x, fn).code
		inScratch[signature.Recv()] = b.outer.liesInScratch(x)
	} else if x != nil {
		params, args = append(params, signature.Recv()), append(args, w.receiver(x, fn))
	}
	for i := range signature.Params().Len() {
		if param := signature.Params().At(i); len(e.Args) == signature.Params().Len() && b.canAlias(param, e.Args[i]) {
			aliases[param] = b.outer.expr(e.Args[i]).code
			inScratch[param] = b.outer.liesInScratch(e.Args[i])
		} else if params = append(params, param); i < len(e.Args) {
			args = append(args, w.values(e.Args[i:i+1])...)
		}
	}

	results, _ := w.resultsOf(signature)
	caller, call := w.scope, &inlining{}
	w.scope = scope{vars: map[*types.Var]string{}, results: results, inlining: call}
	maps.Copy(b.outer.vars, aliases) // only now, since an argument may call the same function
	maps.Copy(b.outer.scratchVars, inScratch)
	w.block("", func() {
		for i, param := range params {
			w.assignTo(target{newVar: param}, args[i])
		}
		w.declareNamedResults(signature)
		w.statements(w.Decl(fn).Body.List)
	})
	w.placeLabel(&call.done)
	for v := range aliases {
		delete(b.outer.vars, v)
	}
	w.scope = caller
	return results
}

// canAlias reports whether an inlined function's parameter can simply name its argument, a variable of the leader.
// A body never writes an aggregate that it reads whole, so even an argument that is passed by value needs no copy.
func (b *teamBody) canAlias(param *types.Var, arg ast.Expr) bool {
	if address, ok := ast.Unparen(arg).(*ast.UnaryExpr); ok && address.Op == token.AND {
		arg = address.X
	}
	return (lang.IsPointer(param.Type()) || isAggregate(param.Type())) && b.IsImmutable(param) && b.outside(arg)
}

// inlineReturn jumps to the end of an inlined function. Its results keep their ranges only if it has one return statement.
func (w *writer) inlineReturn(values []operand) {
	w.inlining.returns++
	for i, value := range values {
		if w.inlining.returns > 1 {
			value.bounds = ""
		}
		w.results[i].bounds = value.bounds
	}
	w.line("%s", w.goTo(&w.inlining.done, "returned"))
}

// inlinedSize counts the syntax nodes of fn with every call inlined. It stops counting just above inlineNodes.
func (u *unit) inlinedSize(fn *types.Func) int {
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
