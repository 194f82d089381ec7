package lang

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/constant"
	"go/types"
	"slices"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// The limits of c.Log.
const (
	maxLogCalls        = 256 // that one kernel's handlers reach
	maxLogValues       = 16
	maxLogMessageBytes = 1024
	maxLogLabelRunes   = 64
)

// LogCall is one call of c.Log in a kernel's source.
type LogCall struct {
	Syntax  *ast.CallExpr
	Line    int
	Message string
	Values  []LogValue
	Bytes   int // of all its values
}

// LogValue is an argument of c.Log, after the message.
type LogValue struct {
	Label  string // its source text
	Kind   schema.Kind
	Offset int // among the call's values; a multiple of 8
}

// Of returns the value's part of its call's bytes.
func (v *LogValue) Of(values []byte) []byte { return values[v.Offset:][:schema.Scalar(v.Kind).Size] }

func (c *checker) allowLog(e *ast.CallExpr) {
	values := e.Args[1:]
	switch message := c.Info.Types[e.Args[0]].Value; {
	case message == nil:
		c.errorf(e.Args[0].Pos(), "a log message is a constant, and values follow it, as in c.Log(\"price is negative\", in.Price)")
	case len(constant.StringVal(message)) > maxLogMessageBytes:
		c.errorf(e.Args[0].Pos(), "this log message is %d bytes long, over the limit of %d", len(constant.StringVal(message)), maxLogMessageBytes)
	case len(values) > maxLogValues:
		c.errorf(e.Pos(), "c.Log takes at most %d values, and this has %d; divide them among several calls", maxLogValues, len(values))
	}
	for _, value := range values {
		c.allowLogValue(value)
	}
}

func (c *checker) allowLogValue(e ast.Expr) {
	t := c.Info.TypeOf(e)
	if basic, ok := t.Underlying().(*types.Basic); ok && basic.Info()&types.IsString != 0 {
		c.errorf(e.Pos(), "c.Log takes no string after its message, and labels each value with its source text; remove this, or write ring.TextOf(%s)", types.ExprString(e))
		return
	}
	before := len(c.errors)
	if c.allowExpr(e); len(c.errors) > before || logKind(t) != 0 {
		return
	}
	advice := "log its fields or elements one by one"
	if logKind(Indirect(t)) != 0 {
		advice = "log what it points to"
	}
	c.errorf(e.Pos(), "c.Log takes numbers, bools, ring.Text, ring.Time and ring.Duration, but %s has the type %s; %s", types.ExprString(e), c.typeString(t), advice)
}

// logKind returns how a value of type t is logged, or 0 if it cannot be.
func logKind(t types.Type) schema.Kind {
	if kind, ok := ringKinds[RingType(t)]; ok {
		return kind
	}
	if basic, ok := types.Default(t).Underlying().(*types.Basic); ok {
		return basicKinds[basic.Kind()]
	}
	return 0
}

// describeLogs lists the calls of c.Log that k's handlers reach, in source order.
func (c *checker) describeLogs(k *Kernel, handlers []*function) {
	var calls []*ast.CallExpr
	for _, f := range reachable(handlers) {
		calls = append(calls, f.logs...)
	}
	slices.SortFunc(calls, func(a, b *ast.CallExpr) int { return cmp.Compare(a.Pos(), b.Pos()) })
	if calls = slices.Compact(calls); len(calls) > maxLogCalls { // a handler may also be called
		c.errorf(calls[maxLogCalls].Pos(), "%s has %d calls of c.Log, over the limit of %d; remove some", k.Name, len(calls), maxLogCalls)
		return
	}
	for _, e := range calls {
		call := LogCall{Syntax: e, Line: c.position(e.Lparen).Line, Message: constant.StringVal(c.Info.Types[e.Args[0]].Value)}
		// The go backend knows a call only by these two.
		if slices.ContainsFunc(k.Logs, func(other LogCall) bool { return other.Line == call.Line && other.Message == call.Message }) {
			c.errorf(e.Pos(), "two calls of c.Log on this line have the same message; give each a line of its own")
		}
		for _, arg := range e.Args[1:] {
			value := LogValue{Label: fmt.Sprintf("%.*s", maxLogLabelRunes, types.ExprString(arg)), Kind: logKind(c.Info.TypeOf(arg)), Offset: call.Bytes}
			call.Values, call.Bytes = append(call.Values, value), call.Bytes+max(schema.Scalar(value.Kind).Size, 8)
		}
		k.Logs = append(k.Logs, call)
	}
}
