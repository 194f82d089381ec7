package lang

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// The race lint is compared with a model that lists the cells which each index of a body touches.

const side = 3 // of each of the model's two grids, and the number of indexes

// index is an index expression and its value, given a body's i and a number that lint cannot know.
type index struct {
	text  string
	value func(i, n int) int
}

var (
	outerIndexes = []index{
		{"0", func(_, _ int) int { return 0 }},
		{"1", func(_, _ int) int { return 1 }},
		{"in.N", func(_, n int) int { return n }},
	}
	bodyIndexes = append([]index{
		{"i", func(i, _ int) int { return i }},
		{"(i)", func(i, _ int) int { return i }},
		{"i", func(i, _ int) int { return i }},
		{"(i+1)%3", func(i, _ int) int { return (i + 1) % side }},
	}, outerIndexes...)
)

// cell is an element of one of the grids.
type cell struct {
	grid     string
	row, col int
}

// modelRow is an expression for a row, or for a pointer to one.
type modelRow struct {
	text, grid string
	at         index
}

type modelAccess struct {
	row   modelRow
	col   index
	write bool
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func randomRow(r *rand.Rand, indexes []index) modelRow {
	grid, at := pick(r, "A", "B"), pick(r, indexes...)
	return modelRow{fmt.Sprintf("in.%s[%s]", grid, at.text), grid, at}
}

// randomTeam returns a kernel whose body reaches its cells directly, through pointers and through calls.
func randomTeam(r *rand.Rand) (string, []modelAccess) {
	p, q, passed := randomRow(r, outerIndexes), randomRow(r, outerIndexes), pick(r, outerIndexes...)
	call := fmt.Sprintf("team(c, in, &%s, &%s, %s)", p.text, q.text, passed.text)
	p.text, q.text, passed.text = "p", "q", "at"
	indexes := append([]index{passed}, bodyIndexes...)

	var accesses []modelAccess
	var body strings.Builder
	for n := range 2 + r.IntN(2) {
		a := modelAccess{pick(r, p, q, randomRow(r, indexes), randomRow(r, indexes)), pick(r, indexes...), n == 0 || r.IntN(4) == 0}
		form := pick(r, "_ = %s[%s]", "get(&%s[%s])", "%s.get(%s)")
		if a.write {
			form = pick(r, "%s[%s]++", "set(&%s[%s])", "%s.set(%s)", "{ e := &%s[%s]; *e = 1 }")
		}
		fmt.Fprintf(&body, form+"\n", a.row.text, a.col.text)
		accesses = append(accesses, a)
	}
	return header + `type Row [3]int
type In struct { A, B [3]Row; N int }
func get(e *int) int { return *e }
func set(e *int) { *e = 1 }
func (r *Row) get(j int) int { return get(&r[j]) }
func (r *Row) set(j int) { set(&r[j]) }
//ring:kernel
type K struct{}
func (k *K) OnIn(c *ring.Context, in *In) { ` + call + ` }
func team(c *ring.Context, in *In, p, q *Row, at int) { c.For(3, func(i int) {
` + body.String() + "}) }", accesses
}

func races(accesses []modelAccess) bool {
	for n := range side {
		writers, users := map[cell]bool{}, map[cell]map[int]bool{}
		for i := range side {
			for _, a := range accesses {
				at := cell{a.row.grid, a.row.at.value(i, n), a.col.value(i, n)}
				if users[at] == nil {
					users[at] = map[int]bool{}
				}
				users[at][i], writers[at] = true, writers[at] || a.write
				if writers[at] && len(users[at]) > 1 {
					return true
				}
			}
		}
	}
	return false
}

func TestNoAcceptedBodyRaces(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	bodies, accepted, racy := 3000, 0, 0
	if testing.Short() {
		bodies = 300
	}
	for range bodies {
		src, accesses := randomTeam(r)
		_, err := Load("k.go", []byte(src))
		switch {
		case err != nil && !strings.Contains(err.Error(), "team body"):
			t.Fatalf("%v\n%s", err, src)
		case err == nil && races(accesses):
			t.Fatalf("lint accepts a race:\n%s", src)
		case err == nil:
			accepted++
		case races(accesses):
			racy++
		}
	}
	if accepted < bodies/10 || racy < bodies/10 {
		t.Errorf("only %d bodies were accepted and %d raced, so the test shows little", accepted, racy)
	}
}
