// Package cppgen turns checked kernels into C++ that gives Go's results bit for bit.
//
// The output is one text for g++, clang and NVRTC. It relies on the headers of the device
// runtime: language.h for Go's operators, team.h for team loops, and context.h, which
// states what the runtime expects of it.
//
// A kernel with a team has one leader thread, which runs the handler. The leader hands each team loop
// (c.For or a reduction) to the other threads through scratch, a block of memory that the team shares.
//
// No text of the user's reaches the output as it was written. Names get a numbered prefix
// and keep only their ASCII letters and digits, constants are printed from their values,
// and the reasons of c.Fail and the messages of c.Log become indexes. The exception is a
// hand-written device handler, which is the user's own C++.
package cppgen

import (
	"fmt"
	"go/types"
	"runtime"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// Graph translates the kernels of g. The code depends on their sources and on their inputs'
// projections and spans, but not on parameters, tables or the sizes of rings.
func Graph(g *executor.Graph) (executor.Code, error) {
	code, err := assemble(g, runtime.GOARCH, false)
	if err != nil || !slices.ContainsFunc(g.Kernels, func(k executor.Kernel) bool { return k.CUDASource != "" || isModel(k) }) {
		return code, err
	}
	device, err := assemble(g, runtime.GOARCH, true)
	code.DeviceSource, code.DeviceScratchBytes = device.Source, device.ScratchBytes
	code.DeviceArenaBytes = make([]int, len(g.Kernels))
	for i, k := range g.Kernels {
		if isModel(k) {
			code.DeviceArenaBytes[i] = deviceArenaBytes(k.Def.Program)
		}
	}
	return code, err
}

// Kernel translates one kernel, with each input port fed decoded records of its own type.
func Kernel(k *lang.Kernel) (executor.Code, error) { return Graph(singleKernelGraph(k)) }

// singleKernelGraph returns a graph of k alone, with one ring for each input port.
func singleKernelGraph(k *lang.Kernel) *executor.Graph {
	use := executor.Kernel{Name: k.Name, Def: k}
	var rings []executor.Ring
	for port, input := range k.Inputs {
		rings = append(rings, executor.Ring{Record: input.Record, Trimmed: true})
		use.Inputs = append(use.Inputs, executor.Input{Ring: port, Port: port, Projection: schema.Identity(input.Record)})
	}
	return &executor.Graph{Kernels: []executor.Kernel{use}, Rings: rings}
}

// assemble writes the code of all of g's kernels. For a device, it calls their hand-written handlers where they have any,
// and gives models the entry points for a GPU.
func assemble(g *executor.Graph, arch string, forDevice bool) (code executor.Code, err error) {
	defer func() {
		// The translation is a deep recursion with one way to fail, so that way unwinds.
		switch refused := recover().(type) {
		case nil:
		case lang.Error:
			code, err = executor.Code{}, refused
		default:
			panic(refused)
		}
	}()

	var units []*unit
	var aliases, list strings.Builder
	byKernel := map[*lang.Kernel]*unit{}
	for i := range g.Kernels {
		use := &g.Kernels[i]
		u := byKernel[use.Def]
		if forDevice && use.CUDASource != "" {
			u = newUnit(use.Def, len(units), arch)
			u.handwritten, units = newHandwritten(u, use), append(units, u)
		} else if u == nil {
			u = newUnit(use.Def, len(units), arch)
			byKernel[use.Def], units = u, append(units, u)
		}
		name := fmt.Sprintf("Kernel%d", i)
		if isModel(*use) {
			code.ScratchBytes = append(code.ScratchBytes, u.modelEntryPoints(name, use, forDevice))
		} else {
			code.ScratchBytes = append(code.ScratchBytes, u.entryPoints(name, use, g.Rings))
		}
		fmt.Fprintf(&aliases, "using %s = rb::go::%s::%[1]s;\n", name, u.namespace)
		fmt.Fprintf(&list, " X(%d, %s)", i, name)
	}

	var out strings.Builder
	out.WriteString("#include \"math_functions.h\"\n#include \"table.h\"\n#include \"team_uniform.h\"\n#include \"undo.h\"\n")
	if slices.ContainsFunc(g.Kernels, func(k executor.Kernel) bool { return converts(k.Subscriptions()) }) {
		out.WriteString("#include \"convert.h\"\n")
	}
	if slices.ContainsFunc(g.Kernels, func(k executor.Kernel) bool { return len(k.Def.Lookups) > 0 }) {
		out.WriteString("#include \"lookup.h\"\n")
	}
	if slices.ContainsFunc(g.Kernels, func(k executor.Kernel) bool { return len(k.Def.Logs) > 0 }) {
		out.WriteString("#include \"log.h\"\n")
	}
	if slices.ContainsFunc(g.Kernels, isModel) {
		out.WriteString("#include \"model.h\"\n")
	}
	if slices.ContainsFunc(g.Kernels, func(k executor.Kernel) bool { return isModel(k) && len(k.Lookups) > 0 }) {
		out.WriteString("#include \"model_search.h\"\n")
	}
	for _, u := range units {
		u.write(&out)
	}
	fmt.Fprintf(&out, "\n%s#define RB_KERNELS(X)%s\n", &aliases, &list)
	code.Source = out.String()
	return code, nil
}

// unit is the namespace of one kernel: its types, and the functions that its handlers reach.
type unit struct {
	*lang.File
	def         *lang.Kernel
	namespace   string
	arch        string
	handwritten *handwritten // nil unless hand-written code stands in for the handlers

	names        int               // how many C++ names have been made
	structs      map[string]string // C++ names, by the text of their fields
	compared     map[string]bool   // the structs that have an overload of equal
	functions    map[functionKey]*function
	inlinedSizes map[*types.Func]int
	jobs         []string // the runtime calls that the leader can hand to its team, by number

	typeCode, functionCode, entryCode strings.Builder
}

func newUnit(def *lang.Kernel, number int, arch string) *unit {
	name := "model"
	if def.Program == nil {
		name = alphanumeric(def.Type.Obj().Name())
	}
	return &unit{
		File:         def.File,
		def:          def,
		namespace:    fmt.Sprintf("k%d_%s", number, name),
		arch:         arch,
		inlinedSizes: map[*types.Func]int{},
		structs:      map[string]string{},
		compared:     map[string]bool{},
		functions:    map[functionKey]*function{},
	}
}

func (u *unit) write(out *strings.Builder) {
	if u.handwritten != nil {
		u.handwritten.write(out)
	}
	fmt.Fprintf(out, "\nnamespace rb::go::%s {\n", u.namespace)
	fmt.Fprintf(out, "\nstruct TeamJobs {\n  static constexpr u32 kThreads = %d;\n", u.def.Threads)
	out.WriteString("  static RB_OUTLINE bool work(Team team, u8* scratch, const u8* tables);\n};\n")
	out.WriteString(u.typeCode.String())
	out.WriteString(u.functionCode.String())
	out.WriteString("\n#line 1 \"generated\"\n")
	out.WriteString("RB_OUTLINE bool TeamJobs::work(Team given, u8* scratch, const u8* tables) {\n")
	out.WriteString("  const Team team = Team::of_size(kThreads, given);\n")
	out.WriteString("  return run_next_job(team, scratch, [&](Job& job, u32 loop) {\n")
	for number, job := range u.jobs {
		fmt.Fprintf(out, "    if (loop == %d) return %s(team, job, tables);\n", number, job)
	}
	out.WriteString("  });\n}\n")
	out.WriteString(u.entryCode.String())
	fmt.Fprintf(out, "\n}  // namespace rb::go::%s\n", u.namespace)
}

// name makes a C++ name that no other has: a prefix, a number, and what is safe of the user's name.
func (u *unit) name(prefix, user string) string {
	u.names++
	if user == "" || user == "_" {
		return fmt.Sprint(prefix, u.names)
	}
	return fmt.Sprint(prefix, u.names, "_", alphanumeric(user))
}

func (u *unit) sizeof(t types.Type) int { return int(u.Sizes.Sizeof(t)) }

// alphanumeric keeps the ASCII letters and digits of s.
func alphanumeric(s string) string {
	return strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return -1
	}, s)
}
