package shm

import (
	"flag"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

var update = flag.Bool("update", false, "rewrite the C++ header")

func TestHeaderIsCurrent(t *testing.T) {
	const path = "../devicert/runtime/layout.h"
	want := header()
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, string(got)); diff != "" {
		t.Errorf("%s is stale; run go generate ./internal/backend/shm\n%s", path, diff)
	}
}

func header() string {
	var h strings.Builder
	h.WriteString("// Code generated from internal/backend/shm/layout.go and package program, which explain it. DO NOT EDIT.\n#pragma once\n\n")
	h.WriteString("#include \"platform.h\"\n\nnamespace rb {\n\nusing Address = u64;\n\nstruct Text {\n  u64 words[8];\n};\n\n")
	for _, c := range []struct {
		name  string
		value uint32
	}{
		{"Shared", uint32(Shared)}, {"Image", uint32(Image)}, {"Heap", uint32(Heap)}, {"Tables", uint32(Tables)}, {"Grown", uint32(Grown)},
		{"RegionShift", regionShift}, {"MemoryRetryGap", MemoryRetryGap}, {"EntriesPerHeartbeat", EntriesPerHeartbeat}, {"ActivityRange", ActivityRange},
		{"Start", Start}, {"FirstKeyLimit", FirstKeyLimit}, {"WantsInput", WantsInput}, {"WantsRoom", WantsRoom},
		{"DoorbellStop", uint32(DoorbellStop)}, {"DoorbellNoLinger", uint32(DoorbellNoLinger)}, {"ParkedBytes", ParkedBytes}, {"LineBytes", LineBytes},
		{"CommandDescribe", uint32(CommandDescribe)}, {"CommandCopy", uint32(CommandCopy)}, {"CommandRestore", uint32(CommandRestore)},
		{"CommandAllocate", uint32(CommandAllocate)}, {"CommandGrow", uint32(CommandGrow)}, {"CommandResume", uint32(CommandResume)},
		{"CommandFind", uint32(CommandFind)},
		{"FaultFailed", uint32(FaultFailed)}, {"FaultIndex", uint32(FaultIndex)}, {"FaultDivide", uint32(FaultDivide)},
		{"FaultShift", uint32(FaultShift)}, {"FaultEmits", uint32(FaultEmits)}, {"FaultKeys", uint32(FaultKeys)}, {"FaultMemory", uint32(FaultMemory)},
		{"PanelOutputs", program.PanelOutputs}, {"BestGroup", program.BestGroup},
		{"FaultNotWhole", uint32(FaultNotWhole)}, {"FaultOutOfRange", uint32(FaultOutOfRange)}, {"FaultWrongCount", uint32(FaultWrongCount)},
		{"FaultRows", uint32(FaultRows)}, {"LookupLastAt", LookupLastAt}, {"LookupPagesAt", LookupPagesAt}, {"LeastPrefetchedRows", LeastPrefetchedRows},
		{"FaultRowMemory", uint32(FaultRowMemory)}, {"LookupPages", LookupPages}, {"LookupIndex", LookupIndex}, {"LookupData", LookupData}, {"LookupParts", LookupParts},
		{"LookupSegmentShift", LookupSegmentShift}, {"LookupStepShift", LookupStepShift}, {"LookupMaxSegments", LookupMaxSegments},
		{"FaultVectorLength", uint32(FaultVectorLength)}, {"FaultVectorRange", uint32(FaultVectorRange)}, {"SearchOverrun", SearchOverrun},
		{"FaultLongKey", uint32(FaultLongKey)}, {"FaultLongRowKey", uint32(FaultLongRowKey)}, {"LongKeyMark", LongKeyMark},
		{"SearchSlab", program.SearchSlab}, {"SearchWrongLength", program.SearchWrongLength}, {"SearchNotFinite", program.SearchNotFinite},
		{"SearchZeros", program.SearchZeros}, {"SearchOverflow", program.SearchOverflow}, {"LogSlots", LogSlots},
	} {
		fmt.Fprintf(&h, "constexpr u32 k%s = %du;\n", c.name, c.value)
	}
	for _, t := range []reflect.Type{
		reflect.TypeFor[Slot](), reflect.TypeFor[Fault](), reflect.TypeFor[Tick](), reflect.TypeFor[Growth](),
		reflect.TypeFor[StateHeader](), reflect.TypeFor[Command](), reflect.TypeFor[Control](), reflect.TypeFor[Report](),
		reflect.TypeFor[RingPlan](), reflect.TypeFor[Span](), reflect.TypeFor[CopyPlan](), reflect.TypeFor[InputPlan](), reflect.TypeFor[OutputPlan](),
		reflect.TypeFor[KernelPlan](), reflect.TypeFor[Entry](), reflect.TypeFor[Work](), reflect.TypeFor[Group](), reflect.TypeFor[Offer](),
		reflect.TypeFor[LookupHeader](), reflect.TypeFor[LookupPage](), reflect.TypeFor[LookupPlan](), reflect.TypeFor[LookupProbe](),
		reflect.TypeFor[LookupGrant](), reflect.TypeFor[LookupSegments](), reflect.TypeFor[Bounds](), reflect.TypeFor[FaultRecord](),
		reflect.TypeFor[LogQueue](), reflect.TypeFor[LogLine](), reflect.TypeFor[LogWriter](),
		reflect.TypeFor[program.Header](), reflect.TypeFor[program.Operand](), reflect.TypeFor[program.Step](), reflect.TypeFor[program.TreeRef](),
	} {
		fmt.Fprintf(&h, "\nstruct %s {\n", t.Name())
		for f := range t.Fields() {
			fmt.Fprintf(&h, "  %s;\n", member(f))
		}
		fmt.Fprintf(&h, "};\nstatic_assert(sizeof(%s) == %d, \"\");\n", t.Name(), t.Size())
	}
	return h.String() + "\n}  // namespace rb\n"
}

var wordBoundary = regexp.MustCompile(`([a-z])([A-Z])`)

func member(f reflect.StructField) string {
	if f.Name == "_" {
		return fmt.Sprintf("u8 padding%d[%d]", f.Offset, f.Type.Size())
	}
	if f.Type.Kind() == reflect.Array {
		return fmt.Sprintf("%s[%d]", member(reflect.StructField{Name: f.Name, Type: f.Type.Elem()}), f.Type.Len())
	}
	name := strings.ToLower(wordBoundary.ReplaceAllString(f.Name, "${1}_${2}"))
	if f.Type.Kind() == reflect.Struct || f.Type == reflect.TypeFor[Address]() {
		return f.Type.Name() + " " + name
	}
	return fmt.Sprintf("%c%d %s", f.Type.Kind().String()[0], f.Type.Bits(), name)
}
