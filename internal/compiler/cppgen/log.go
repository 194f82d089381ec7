package cppgen

import (
	"go/ast"
	"slices"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// log translates c.Log. Its values are evaluated first, so whether one faults does not depend on the room in the queue.
func (w *writer) log(e *ast.CallExpr) {
	number := slices.IndexFunc(w.def.Logs, func(call lang.LogCall) bool { return call.Syntax == e })
	call, values := &w.def.Logs[number], w.values(e.Args[1:])
	codes, line := w.useAll(values), w.name("t", "")
	w.open("if ([[maybe_unused]] u8* %s = reserve_log_line(c, %d, %d, %d)) {", line, len(w.def.Outputs), number, shm.LogStride(call.Bytes))
	for i, value := range values {
		w.line("place<%s>(%s + %d) = %s;", w.typeName(value.typ), line, call.Values[i].Offset, codes[i])
	}
	w.close("}")
}
