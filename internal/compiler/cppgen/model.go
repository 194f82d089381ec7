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
	deviceTile = tileShape{most: 16, multiple: executor.LeastDeviceTile, least: executor.LeastDeviceTile, arenaBytes: 4 << 20}
)

// records returns the most records in a tile of p.
func (s tileShape) records(p *program.Program) int {
	return max(min(s.arenaBytes/p.ArenaBytes, s.most)/s.multiple*s.multiple, s.least)
}

// hostArenaBytes returns room for the arenas of any program that has p's code, so that a swap always fits.
// Only what is touched takes memory.
func hostArenaBytes(p *program.Program) int {
	if hostTile.records(p) == hostTile.least {
		return program.MaxArenaBytes
	}
	return hostTile.arenaBytes
}

// deviceHeadroom is more than any number of trees, or of rows to search, adds to an arena.
const deviceHeadroom = 10 << 10

// deviceArenaBytes returns room for a tile of p. Shared memory is scarce, so a larger program that is swapped in gets smaller tiles.
func deviceArenaBytes(p *program.Program) int {
	return max(deviceTile.records(p)*p.ArenaBytes, deviceTile.least*(p.ArenaBytes+deviceHeadroom))
}

const laneBytes = 40 // of a TileLane in tile.h

var routineNames = map[program.Kind]string{
	program.KindMap: "map", program.KindFold: "fold", program.KindDense: "dense", program.KindTake: "take", program.KindTrees: "trees",
	program.KindBest: "best", program.KindLoad: "load", program.KindStore: "store", program.KindPass: "pass",
	program.KindSearch: "search",
}

func isModel(k executor.Kernel) bool { return k.Def.Program != nil }

// modelEntryPoints is entryPoints for a model. The steps are data, so the code only names the routines that they use.
func (u *unit) modelEntryPoints(name string, use *executor.Kernel, forDevice bool) (scratchBytes int) {
	inputs := use.Inputs
	p, stateBytes := u.def.Program, 0
	records, arenaBytes := hostTile.records(p), hostArenaBytes(p)
	if forDevice {
		records, arenaBytes = deviceTile.records(p), deviceArenaBytes(p)
	}
	if u.def.State != nil {
		stateBytes = u.def.State.Size
	}
	size := u.def.Inputs[0].Record.Size
	arenaAt := alignUp(shm.LineBytes+records*(laneBytes+alignUp(size, 8)), shm.LineBytes)

	w := u.newWriter(lane) // one thread projects each record
	w.open("struct %s {", name)
	w.line("static constexpr u32 kInputs = %d, kPorts = 1, kThreads = %d, kTileRecords = %d, kLogs = 0;", len(inputs), u.def.Threads, records)
	w.line("static constexpr u64 kStateBytes = %d, kInputBytes = %d, kArenaAt = %d;", stateBytes, alignUp(size, 8), arenaAt)
	w.line("static constexpr bool kKeyed = %t, kTicks = false, kForgets = false;", u.def.State != nil)
	w.line("static constexpr bool kFails = %t;", u.def.Failure.Possible || converts(inputs))
	w.lookupEntryPoints(use)
	w.line("static RB_FN void handle(Context& c, const u8*, u8* state, u32, const u8*) { finish_lane(c, state); }")

	w.open("static RB_FN void project(Context& c, const u8*& projected, u8* buffer, u32 input, const u8* record) {")
	w.line("u8& in = *buffer;")
	for i := range inputs {
		w.projectInput(i, i, &inputs[i].Projection, size)
	}
	w.close("}")

	w.open("static RB_FN void run_step(const Tile& tile, const Step& step) {")
	for i, r := range p.Routines {
		w.line("if (step.routine == %d) return model::run_%s<model::Op%v, %s, %s>(tile, step);", i, routineNames[r.Kind], r.Op, elementType(r.From), elementType(r.To))
	}
	w.close("}")
	w.close("};")
	fmt.Fprint(&u.entryCode, "\n", &w.code)
	return alignUp(arenaAt+arenaBytes, frameAlign)
}

// elementType returns the C++ type in which a routine moves values of a kind. A bool is a byte.
func elementType(k schema.Kind) string { return cmp.Or(numberTypes[k], "u8") }
