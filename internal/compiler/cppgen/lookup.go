package cppgen

import (
	"go/ast"
	"go/types"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/lookup"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// callLookup translates Lookup.Get.
func (w *writer) callLookup(e *ast.CallExpr) []operand {
	var table string
	if receiver := w.Receiver(e); w.body != nil && w.body.outside(receiver) {
		table = w.body.capture(receiver, false).code
	} else {
		table = w.use(w.expr(receiver))
	}
	key := w.use(w.values(e.Args)[0])
	results, codes := w.resultsOf(w.Info.TypeOf(e.Fun).(*types.Signature))
	w.body.markDependentIf(true) // the row is a variable in memory
	w.line("lookup_get<%d>(%s, %s, c.tables, %s, %s);", lookup.Alignment(w.sizeof(results[0].typ)), codes[0], codes[1], table, key)
	return results
}

// lookupEntryPoints writes the members of a kernel's struct through which the runtime updates its lookups.
func (w *writer) lookupEntryPoints(use *executor.Kernel) {
	w.line("static constexpr u32 kLookups = %d, kUpdates = %d;", len(w.def.Lookups), len(use.Updates))
	if len(use.Updates) == 0 {
		return
	}
	defer func(was role) { w.role = was }(w.role)
	w.role = lane // one thread applies the updates
	w.open("static RB_FN void project_update(Context& c, const u8*& projected, u8* buffer, u32 input, const u8* record) {")
	w.line("u8& in = *buffer;")
	for i := range use.Updates {
		update := &use.Updates[i]
		w.projectInput(i, len(use.Inputs)+i, &update.Projection, w.def.Lookups[update.Port].Update.Size)
	}
	w.close("}")
}

// projectInput writes the branch for one value of "input" that points "projected" to its record, which it builds in "buffer"
// if it must. A refusal names the subscription.
func (w *writer) projectInput(input, subscription int, p *schema.Projection, size int) {
	w.open("if (input == %d) {", input)
	if p.IsIdentity(size) {
		w.line("projected = record;")
	} else {
		w.line("projected = buffer;")
		w.project(subscription, p, size, 8)
	}
	w.close("}")
}
