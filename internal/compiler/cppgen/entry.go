package cppgen

import (
	"fmt"
	"go/types"
	"math/bits"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// unrolledCopies is the most copies of a projection that are written out; more go in a table.
const unrolledCopies = 32

// entryPoints writes the struct through which the runtime calls one use of the kernel,
// and returns the scratch that a team of it needs.
func (u *unit) entryPoints(name string, use *executor.Kernel, rings []executor.Ring) int {
	inputs, stateBytes := use.Inputs, 0
	if u.def.State != nil {
		stateBytes = u.def.State.Size
	}
	w := u.newWriter(leader)
	w.top = u.reservedScratch()
	w.frameBytes = w.top

	w.open("struct %s {", name)
	w.line("static constexpr u32 kInputs = %d, kPorts = %d, kThreads = %d, kTileRecords = 0, kLogs = %d;", len(inputs), len(u.def.Outputs), u.def.Threads, len(u.def.Logs))
	w.line("static constexpr u64 kStateBytes = %d;", stateBytes)
	w.line("static constexpr bool kKeyed = %t, kTicks = %t, kForgets = %t;", u.def.State != nil, u.def.Ticks, u.def.Forgets)
	w.line("static constexpr bool kFails = %t;", u.def.Failure.Possible || u.handwritten != nil || converts(inputs))
	w.lookupEntryPoints(use)

	nodes := 0
	for _, input := range inputs {
		nodes += u.inlinedSize(u.def.Handlers[input.Port].Method)
	}
	w.openEntry("handle", "const u8* params, u8* state, u32 input, const u8* record", nodes)
	for i := range inputs {
		if i < len(inputs)-1 {
			w.open("if (input == %d) {", i)
		} else {
			w.open("{")
		}
		w.scoped(func() { w.handle(i, &inputs[i], rings[inputs[i].Ring]) })
		w.line("return;")
		w.close("}")
	}
	w.close("}")

	w.openEntry("tick", "const u8* params, u8* state", u.inlinedSize(u.def.Tick))
	if u.def.Ticks {
		w.callHandler(u.def.Tick, "")
	}
	w.close("}")

	w.line("static RB_FN void follow(Context& c, const u8*) { follow_leader<TeamJobs>(c); }")
	w.line("static RB_FN void release_followers(Context& c) { release_team_followers<TeamJobs>(c); }")
	w.close("};")
	u.entryCode.WriteString("\n" + w.code.String())
	return alignUp(w.frameBytes, frameAlign)
}

// openEntry opens the function handle or tick. The runtime calls it from several places, so a large one is not inlined.
func (w *writer) openEntry(name, params string, nodes int) {
	if nodes > largeNodes {
		w.open("static RB_LARGE void %s(Context& original, %s) {", name, params)
		w.line("ContextCopy own(original);")
		w.line("Context& c = own.c;")
	} else {
		w.open("static RB_FN void %s(Context& c, %s) {", name, params)
	}
	w.line("u8* const frame = c.scratch;")
}

// handle writes the code that gives a record of the input with this index to its handler.
func (w *writer) handle(index int, input *executor.Input, from executor.Ring) {
	handler := w.def.Handlers[input.Port]
	params := handler.Method.Signature().Params()
	record := lang.Indirect(params.At(params.Len() - 1).Type())
	size := w.sizeof(record)

	// Copy the record unless it is large and can be read in place. A small one is faster in registers, and a team's in scratch.
	team, identity := w.def.Threads > 1, input.Projection.IsIdentity(size)
	if size == 0 || identity && !handler.Writes && size > stackBytes && !team {
		w.callHandler(handler.Method, "record")
		return
	}
	w.declare("in", record, team)
	if spans := from.Spans(0); identity && from.Record.Size == size && len(spans) > 1 {
		w.copySpans(spans)
	} else {
		w.project(index, &input.Projection, size, int(w.Sizes.Alignof(record)))
	}
	w.callHandler(handler.Method, "&in")
}

// callHandler calls an OnX method with the record at in, or Tick with in empty.
func (w *writer) callHandler(method *types.Func, in string) {
	if w.handwritten != nil {
		w.undoable(method, func() { w.callHandwritten(method, in) })
		return
	}
	addresses := []string{"params", "&c", "state", in}
	if w.def.State == nil {
		addresses = slices.Delete(addresses, 2, 3)
	}
	var args []string
	for i, param := range lang.Parameters(method) {
		args = append(args, fmt.Sprintf("(%s)%s", w.typeName(param.Type()), addresses[i]))
	}
	var inScratch scratchParams
	if in == "&in" && w.def.Threads > 1 {
		inScratch = 1 << (len(args) - 1)
	}
	w.undoable(method, func() { w.writeCall(w.function(method, leader, inScratch), args) })
}

// copySpans copies the used parts of a record into the C++ variable "in", which has the same type.
// It may copy whole words, since both scratch and ring slots are padded to them.
func (w *writer) copySpans(spans []shm.Span) {
	for _, s := range spans {
		if s.CountBytes == 0 {
			w.move(fmt.Sprintf("(u64*)&in + %d", s.First), fmt.Sprintf("(const u64*)record + %d", s.First), 8*int(s.Words), 8)
			continue
		}
		w.line("team_move_used<TeamJobs>(c, (u64*)&in, (const u64*)record, {%d, %d, %d, %d, %d, %d});",
			s.First, s.Words, s.ArrayAt, s.ElemBytes, s.CountAt, s.CountBytes)
	}
}

// project fills the C++ variable "in" from the publisher's record, for the input with this index.
// If a conversion refuses the record, the code calls c.fail and returns.
func (w *writer) project(input int, p *schema.Projection, size, align int) {
	w.copyFields(p, size, align)
	w.convertFields(input, p.Conversions, "(u8*)&in", "record")
}

// copyFields makes a projection's copies, and gives the rest of "in" its defaults.
func (w *writer) copyFields(p *schema.Projection, size, align int) {
	if len(p.Copies) <= unrolledCopies {
		filled := 0
		clearTo := func(end int) {
			if filled < end {
				w.move(fmt.Sprintf("(u8*)&in + %d", filled), "nullptr", end-filled, alignOf(align|filled|end))
			}
		}
		for _, c := range p.Copies {
			clearTo(c.To)
			w.move(fmt.Sprintf("(u8*)&in + %d", c.To), fmt.Sprintf("record + %d", c.From), c.Size, alignOf(align|c.To|c.From|c.Size))
			filled = c.To + c.Size
		}
		clearTo(size)
		w.defaults(p.Base)
		return
	}
	w.move("&in", "nullptr", size, align)
	w.defaults(p.Base)
	rows := make([]string, len(p.Copies))
	for i, c := range p.Copies {
		rows[i] = fmt.Sprintf("{%d, %d, %d}", c.To, c.From, c.Size)
		align = alignOf(align | c.To | c.From | c.Size)
	}
	w.line("static const u32 copies[][3] = {%s};", strings.Join(rows, ", "))
	w.line("for (const auto& copy : copies) move<%d>((u8*)&in + copy[0], record + copy[1], copy[2]);", align)
}

func (w *writer) defaults(base []byte) {
	var rows []string
	for offset, b := range base {
		if b != 0 {
			rows = append(rows, fmt.Sprintf("{%d, %d}", offset, b))
		}
	}
	if rows != nil {
		w.line("static const u32 defaults[][2] = {%s};", strings.Join(rows, ", "))
		w.line("for (const auto& byte : defaults) ((u8*)&in)[byte[0]] = u8(byte[1]);")
	}
}

// alignOf returns the greatest power of two, up to 8, that divides n.
func alignOf(n int) int { return 1 << bits.TrailingZeros(uint(n|8)) }
