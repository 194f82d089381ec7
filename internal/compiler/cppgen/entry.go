package cppgen

import (
	"fmt"
	"go/types"
	"math/bits"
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
func (u *unit) entryPoints(name string, inputs []executor.Input, rings []executor.Ring) int {
	stateBytes := 0
	if u.def.State != nil {
		stateBytes = u.def.State.Size
	}
	f := u.newWriter(leader)
	f.top = jobBytes(u.def.Threads)
	f.frameBytes = f.top

	f.open("struct %s {", name)
	f.line("static constexpr u32 kInputs = %d, kPorts = %d, kThreads = %d;", len(inputs), len(u.def.Outputs), u.def.Threads)
	f.line("static constexpr u64 kStateBytes = %d;", stateBytes)
	f.line("static constexpr bool kKeyed = %t, kTicks = %t, kForgets = %t;", u.def.State != nil, u.def.Ticks, u.def.Forgets)

	weight := 0
	for _, input := range inputs {
		weight += u.usage.weight(u.def.Handlers[input.Port].Method)
	}
	f.openEntry("handle", "const u8* params, u8* state, u32 input, const u8* record", weight)
	for i := range inputs {
		if i < len(inputs)-1 {
			f.open("if (input == %d) {", i)
		} else {
			f.open("{")
		}
		f.scoped(func() { f.handle(&inputs[i], rings[inputs[i].Ring]) })
		f.line("return;")
		f.close("}")
	}
	f.close("}")

	f.openEntry("tick", "const u8* params, u8* state", u.usage.weight(u.def.Tick))
	if u.def.Ticks {
		f.callHandler(u.def.Tick, "")
	}
	f.close("}")

	f.line("static RB_FN void follow(Context& c, const u8*) { follow_leader<Crew>(c); }")
	f.line("static RB_FN void dismiss(Context& c) { dismiss_team<Crew>(c); }")
	f.close("};")
	u.entryCode.WriteString("\n" + f.code.String())
	return alignUp(f.frameBytes, frameAlign)
}

// openEntry starts a function that the runtime calls from several places.
func (f *writer) openEntry(name, params string, weight int) {
	if weight > largeNodes {
		f.open("static RB_LARGE void %s(Context& lent, %s) {", name, params)
		f.line("Borrowed borrowed(lent);")
		f.line("Context& c = borrowed.c;")
	} else {
		f.open("static RB_FN void %s(Context& c, %s) {", name, params)
	}
	f.line("u8* const frame = c.scratch;")
}

func (f *writer) handle(input *executor.Input, from executor.Ring) {
	handler := f.def.Handlers[input.Port]
	params := handler.Method.Signature().Params()
	record := lang.Indirect(params.At(params.Len() - 1).Type())
	size := f.sizeof(record)

	// A small record is better off in registers, and a team's in memory that is near to it.
	team, identity := f.def.Threads > 1, input.Projection.IsIdentity(size)
	if size == 0 || identity && !handler.Writes && size > stackBytes && !team {
		f.callHandler(handler.Method, "record")
		return
	}
	f.declare("in", record, team)
	if spans := from.Spans(0); identity && from.Record.Size == size && len(spans) > 1 {
		f.copySpans(spans)
	} else {
		f.project(&input.Projection, size, int(f.Sizes.Alignof(record)))
	}
	f.callHandler(handler.Method, "&in")
}

// callHandler calls an OnX method with the record at in, or Tick with in empty.
func (f *writer) callHandler(method *types.Func, in string) {
	if f.hand != nil {
		f.summon(method, in)
		return
	}
	signature := method.Signature()
	addresses := []string{"&c", "state", in}
	if in != "" {
		addresses[signature.Params().Len()-1] = in
	}
	args := []string{fmt.Sprintf("(%s)params", f.typeName(signature.Recv().Type()))}
	for i := range signature.Params().Len() {
		args = append(args, fmt.Sprintf("(%s)%s", f.typeName(signature.Params().At(i).Type()), addresses[i]))
	}
	var scratched scratchParams
	if in == "&in" && f.def.Threads > 1 {
		scratched = 1 << signature.Params().Len()
	}
	f.invoke(f.function(method, leader, scratched), args)
}

// copySpans fills the variable in from a record of its own type. It lies in scratch, which like a slot has room for whole words.
func (f *writer) copySpans(spans []shm.Span) {
	for _, s := range spans {
		if s.CountBytes == 0 {
			f.move(fmt.Sprintf("(u64*)&in + %d", s.First), fmt.Sprintf("(const u64*)record + %d", s.First), 8*int(s.Words), 8)
			continue
		}
		f.line("team_move_used<Crew>(c, (u64*)&in, (const u64*)record, {%d, %d, %d, %d, %d, %d});",
			s.First, s.Words, s.ArrayAt, s.ElemBytes, s.CountAt, s.CountBytes)
	}
}

// project fills the variable in from the publisher's record.
func (f *writer) project(p *schema.Projection, size, align int) {
	if len(p.Copies) <= unrolledCopies {
		filled := 0
		clearTo := func(end int) {
			if filled < end {
				f.move(fmt.Sprintf("(u8*)&in + %d", filled), "nullptr", end-filled, alignOf(align|filled|end))
			}
		}
		for _, c := range p.Copies {
			clearTo(c.To)
			f.move(fmt.Sprintf("(u8*)&in + %d", c.To), fmt.Sprintf("record + %d", c.From), c.Size, alignOf(align|c.To|c.From|c.Size))
			filled = c.To + c.Size
		}
		clearTo(size)
		f.defaults(p.Base)
		return
	}
	f.move("&in", "nullptr", size, align)
	f.defaults(p.Base)
	rows := make([]string, len(p.Copies))
	for i, c := range p.Copies {
		rows[i] = fmt.Sprintf("{%d, %d, %d}", c.To, c.From, c.Size)
		align = alignOf(align | c.To | c.From | c.Size)
	}
	f.line("static const u32 copies[][3] = {%s};", strings.Join(rows, ", "))
	f.line("for (const auto& copy : copies) move<%d>((u8*)&in + copy[0], record + copy[1], copy[2]);", align)
}

func (f *writer) defaults(base []byte) {
	var rows []string
	for offset, b := range base {
		if b != 0 {
			rows = append(rows, fmt.Sprintf("{%d, %d}", offset, b))
		}
	}
	if rows != nil {
		f.line("static const u32 defaults[][2] = {%s};", strings.Join(rows, ", "))
		f.line("for (const auto& byte : defaults) ((u8*)&in)[byte[0]] = u8(byte[1]);")
	}
}

// alignOf returns the greatest power of two, up to 8, that divides n.
func alignOf(n int) int { return 1 << bits.TrailingZeros(uint(n|8)) }
