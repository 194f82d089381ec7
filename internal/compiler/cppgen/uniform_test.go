package cppgen

import (
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/compiler/lang"
)

func TestWhichLoopsATeamRunsInStep(t *testing.T) {
	const each = "c.For(8, func(i int) { a[i].X++ })"
	for statement, want := range map[string]bool{
		"for range 3 { EACH }": true,
		"for n > 0 { n = min(n-1, int(math.Sqrt(9))); if n == 1 { break }; EACH }": true,
		"for range k.Steps { EACH }":                       true,
		"for n < in.Inner.N && n < copied.X { n++; EACH }": true,

		"for range 3 { n++ }":                                                   false,
		"for a[0].X < 3 { EACH }":                                               false,
		"for element.X < 3 { EACH }":                                            false,
		"for range 3 { in.Inner.N++; EACH }":                                    false,
		"for range 3 { addressed++; EACH }":                                     false,
		"for range 3 { n = twice(n); EACH }":                                    false,
		"for range 3 { k.Out.Emit(c, M{}); EACH }":                              false,
		"for range 3 { EACH; if n > 1 { return } }":                             false,
		"again: for range 3 { EACH; continue again }":                           false,
		"for range 3 { EACH; n = c.ArgMax(2, func(int) float64 { return 1 }) }": false,
		"for range 3 { c.For(a[0].X, func(i int) { a[i].X++ }) }":               false,
	} {
		k := load(t, "k.go", `package p
import ("math"; "`+lang.RingPath+`")
type M struct{ Inner struct{ N int } }
type Cell struct{ X int }
func twice(n int) int { return 2 * n }
//ring:kernel threads=4
type K struct{ Steps int; Out ring.Out[M] `+"`ring:\"max=3\"`"+` }
func (k *K) OnM(c *ring.Context, in *M) {
	var a [8]Cell
	n, addressed, copied, element := int(math.Abs(1)), 0, a[0], &a[0]
	alias := &addressed
	`+strings.ReplaceAll(statement, "EACH", each)+`
	in.Inner.N = n + *alias + copied.X + element.X
}`)
		if got := strings.Contains(translated(t, singleKernelGraph(k), "amd64").Source, "uniform_loop<"); got != want {
			t.Errorf("%s: got %t, want %t", statement, got, want)
		}
	}
}
