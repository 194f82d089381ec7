package conformance

import (
	"bytes"
	_ "embed"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/record/table"
	"github.com/ringbus/ringbus/internal/testing/conformance/testdata/inside"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

//go:embed testdata/inside/inside.go
var insideSource []byte

// The rings that feed insideGraph's kernels.
const talker, teamTalker, indexer, warpIndexer = 0, 2, 4, 6

// insideGraph has each kernel with two sizes of team, so that all these tests share one compilation.
func insideGraph(t *testing.T) *executor.Graph {
	t.Helper()
	g := &executor.Graph{}
	for _, threads := range []int{1, 8} {
		def := compileIn(t, "inside.go", insideSource, lang.Stateful((*inside.Talker).OnTask), lang.Tick((*inside.Talker).Tick))
		def.Threads = threads
		k := AddWithSources(t, g, def, nil)
		k.MaxKeys, k.Tick = 256, time.Second
	}
	for _, threads := range []int{128, 16} {
		def := compileIn(t, "inside.go", insideSource, lang.Stateless((*inside.Indexer).OnTask))
		def.Threads = threads
		AddWithSources(t, g, def, nil).Tables = []*table.Table{someTable(schema.Int16, 20, 7, func() int16 { return 1 })}
	}
	return g
}

// placeOf returns the file and line of some code in inside.go.
func placeOf(code string) string {
	before, _, _ := bytes.Cut(insideSource, []byte(code))
	return fmt.Sprint("inside.go:", 1+bytes.Count(before, []byte("\n")))
}

func linesOf(outputs []Output) (lines []string) {
	for _, o := range outputs {
		if o.Log != "" {
			lines = append(lines, o.Key+" "+o.Log)
		}
	}
	return lines
}

func TestLogLinesAgreeWithGo(t *testing.T) {
	SkipIfShort(t)
	long := strings.Repeat("k", ring.MaxKey)
	for _, to := range []int{talker, teamTalker} {
		var inputs []Input
		for _, task := range []inside.Task{
			{Case: inside.Count, N: 4},
			{Case: inside.Scalars, N: -2, X: 0.1, Text: ring.TextOf("a\nb")},
			{Case: inside.Fails},
			{Case: inside.Faults, N: 2},
			{Case: inside.Twins, N: 7, Text: ring.TextOf("seven")},
		} {
			inputs = append(inputs, Input{Ring: to, Key: long, Now: 1500, Record: Bytes(task)})
		}
		var want []string
		for _, line := range [][2]string{
			{`"count"`, "count [s.Sum=6]"},
			{`"integers"`, "integers [int8(in.N)=-2 int16(in.N)=-2 int32(in.N)=-2 in.N=-2 uint8(in.N)=254 level(in.N)=65534 uint32(in.N)=4294967294 uint64(in.N)=18446744073709551614 'a'=97]"},
			{`*/ %d`, "\"*/ %d\n\\ [in.X=0.1 float32(in.X)=0.1 in.X > 0=true in.Text=a\nb c.Now()=1970-01-01T00:00:00.0000015Z ring.Duration(in.N)=-2ns 2.5=2.5]"},
			{`"before"`, "before [s.Sum=6]"},
			{`"after"`, "after []"},
			{`"first"`, "first [in.N=2]"},
			{`"twin", in.N`, "twin [in.N=7]"},
			{`"twin", round`, "twin [round=0]"},
			{`"twin", round`, "twin [round=1]"},
			{`"twin", in.Text`, "twin [in.Text=seven]"},
			{`"tick"`, "tick [s.Sum=6]"},
		} {
			want = append(want, fmt.Sprintf("%s %s %s", long, placeOf(line[0]), line[1]))
		}
		got := linesOf(agreeWithGo(t, insideGraph(t), append(inputs, Input{Now: ring.Time(time.Second)})))
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
}

func TestLogLinesOfParallelRoundsKeepTheirOrder(t *testing.T) {
	SkipIfShort(t)
	var inputs []Input
	for i := range 2 * executor.LogBurst {
		inputs = append(inputs, Input{Ring: []int{talker, teamTalker}[i%2], Key: strconv.Itoa(i * i % 37), Record: Bytes(inside.Task{Case: inside.Count, N: i})})
	}
	if got := linesOf(agreeWithGo(t, insideGraph(t), inputs)); len(got) != len(inputs) {
		t.Errorf("%d records gave %d lines", len(inputs), len(got))
	}
}

func TestANoisyLogCallIsCountedAndHidesNoOther(t *testing.T) {
	SkipIfShort(t)
	const records, repeats = 5000, 7
	var inputs []Input
	for i := range records {
		inputs = append(inputs, Input{Ring: talker, Key: strconv.Itoa(i % 50), Record: Bytes(inside.Task{Case: inside.Noisy, N: repeats})})
		if i%1000 == 999 {
			inputs = append(inputs, Input{Ring: talker, Key: "0", Record: Bytes(inside.Task{Case: inside.Rare})})
		}
	}
	for _, backend := range append(comparedBackends(t), goexec.Backend{}) {
		g := insideGraph(t)
		p, stop := Start(t, backend, g)
		began := time.Now()
		outputs, err := Drive(p, g, inputs, 0)
		if stop(); err != nil {
			t.Fatal(err)
		}
		lines, dropped := linesOf(outputs), 0
		for _, call := range p.Outlet.LogCalls() {
			dropped += int(call.Dropped.Load())
		}
		noisy := len(slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return strings.Contains(line, "rare") }))
		most := executor.LogBurst + int(time.Since(began)/executor.LogGap)
		if noisy < executor.LogBurst || noisy > most || noisy+dropped != records*repeats || len(lines)-noisy != 5 {
			t.Errorf("%+v gave %d noisy lines of at most %d, %d dropped and %d rare", backend, noisy, most, dropped, len(lines)-noisy)
		}
	}
}

func TestAnIndexFaultGivesItsLineIndexAndLength(t *testing.T) {
	SkipIfShort(t)
	var inputs []Input
	var want []string
	for _, c := range []struct {
		task, n      int
		bounds, code string
	}{
		{inside.Array, 5, "[5] with length 5", "= list[n]"},
		{inside.Array, math.MinInt, "[-9223372036854775808] with length 5", "= list[n]"},
		{inside.Array, 1 << 32, "[4294967296] with length 5", "= list[n]"},
		{inside.Narrow, 255, "[-1] with length 5", "list[int8(n)]"},
		{inside.Unsigned, -1, "[18446744073709551615] with length 5", "list[uint64(n)]"},
		{inside.Inner, 4, "[4] with length 4", "grid[1][n]"},
		{inside.Store, 9, "[10] with length 3", "list[n] ="},
		{inside.Text, 3, "[3] with length 3", "Text.At"},
		{inside.Text, -4, "[-4] with length 3", "Text.At"},
		{inside.Row, 20, "[20] with length 20", "At(n, 0)"},
		{inside.Column, -1, "[-1] with length 7", "At(0, n)"},
		{inside.For, -1 << 40, "[-76965813944320] with length 5", "i/70*i*n"},
		{inside.Sum, 1, "[71] with length 5", "list[i/70*(i+n)]"},
		{inside.ArgMax, 1, "[-69] with length 5", "(n-i)"},
		{inside.Uniform, 500, "[570] with length 200", "other[i/70"},
	} {
		for _, to := range []int{indexer, warpIndexer} {
			inputs = append(inputs, Input{Ring: to, Record: Bytes(inside.Task{Case: c.task, N: c.n, Text: ring.TextOf("abc")})})
			want = append(want, fmt.Sprintf("index_out_of_range: kernel inside: index out of range %s at %s", c.bounds, placeOf(c.code)))
		}
	}
	var got []string
	for _, o := range agreeWithGo(t, insideGraph(t), inputs) {
		got = append(got, o.Fault)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
