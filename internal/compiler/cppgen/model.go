package cppgen

import (
	"cmp"
	"fmt"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// tileShape says how many records a team takes through a model at once. Fewer are taken if their arenas would exceed some bytes.
type tileShape struct{ most, multiple, least, arenaBytes int }

var (
	// Six vectors of AVX-512 share each weight's load. Beyond a processor's caches, more lanes would gain nothing.
	hostTile = tileShape{most: 96, multiple: 16, least: 1, arenaBytes: 32 << 20}
	// A full round then has two tiles for each multiprocessor of a large GPU, and their scratch fits in the helpers' bound.
	deviceTile = tileShape{most: 16, multiple: 4, least: 4, arenaBytes: 4 << 20}
)

const laneBytes = 40 // of a TileLane in tile.h

var routineNames = map[program.Kind]string{
	program.KindMap: "map", program.KindFold: "fold", program.KindDense: "dense", program.KindTake: "take", program.KindTrees: "trees",
	program.KindBest: "best", program.KindLoad: "load", program.KindStore: "store", program.KindPass: "pass",
}

func isModel(k executor.Kernel) bool { return k.Def.Program != nil }

// modelEntryPoints is entryPoints for a model. The steps are data, so the code only names the routines that they use.
func (u *unit) modelEntryPoints(name string, inputs []executor.Input, forDevice bool) (scratchBytes int) {
	p, shape, stateBytes := u.def.Program, hostTile, 0
	if forDevice {
		shape = deviceTile
	}
	if u.def.State != nil {
		stateBytes = u.def.State.Size
	}
	records := max(min(shape.arenaBytes/p.ArenaBytes, shape.most)/shape.multiple*shape.multiple, shape.least)
	size := u.def.Inputs[0].Record.Size
	arenaAt := alignUp(shm.LineBytes+records*(laneBytes+alignUp(size, 8)), shm.LineBytes)

	w := u.newWriter(lane) // one thread projects each record
	w.open("struct %s {", name)
	w.line("static constexpr u32 kInputs = %d, kPorts = 1, kThreads = %d, kTileRecords = %d;", len(inputs), u.def.Threads, records)
	w.line("static constexpr u64 kStateBytes = %d, kInputBytes = %d, kArenaAt = %d;", stateBytes, alignUp(size, 8), arenaAt)
	w.line("static constexpr bool kKeyed = %t, kTicks = false, kForgets = false;", u.def.State != nil)
	w.line("static constexpr bool kFails = %t;", u.def.Failure.Possible || converts(inputs))
	w.line("static RB_FN void handle(Context& c, const u8*, u8* state, u32, const u8*) { finish_lane(c, state); }")

	w.open("static RB_FN void project(Context& c, const u8*& projected, u8* buffer, u32 input, const u8* record) {")
	w.line("u8& in = *buffer;")
	for i := range inputs {
		w.open("if (input == %d) {", i)
		if projection := &inputs[i].Projection; projection.IsIdentity(size) {
			w.line("projected = record;")
		} else {
			w.line("projected = buffer;")
			w.project(i, projection, size, 8)
		}
		w.close("}")
	}
	w.close("}")

	w.open("static RB_FN void run_step(const Tile& tile, const Step& step) {")
	for i, r := range p.Routines {
		w.line("if (step.routine == %d) return model::run_%s<model::Op%v, %s, %s>(tile, step);", i, routineNames[r.Kind], r.Op, elementType(r.From), elementType(r.To))
	}
	w.close("}")
	w.close("};")
	fmt.Fprint(&u.entryCode, "\n", &w.code)
	return alignUp(arenaAt+records*p.ArenaBytes, frameAlign)
}

// elementType returns the C++ type in which a routine moves values of a kind. A bool is a byte.
func elementType(k schema.Kind) string { return cmp.Or(numberTypes[k], "u8") }
