package snapshot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

const now ring.Time = 1000

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// graphOf returns a graph whose one kernel, k, has a state of a Go type, or none if that is empty.
func graphOf(t testing.TB, state string) *executor.Graph {
	t.Helper()
	declared, argument := "", ""
	if state != "" {
		declared, argument = "type state "+state, "s *state,"
	}
	file, err := lang.Load("k.go", fmt.Appendf(nil, `package p
import "github.com/ringbus/ringbus/ringkernel/ring"
type In struct{ V int }
type Count int32
%s
//ring:kernel
type K struct{}
func (k *K) OnIn(c *ring.Context, %s in *In) {}`, declared, argument))
	must(t, err)
	return &executor.Graph{Kernels: []executor.Kernel{{Name: "k", Def: file.Kernels[0]}}}
}

// holding returns a snapshot in which key a has a state.
func holding(t testing.TB, g *executor.Graph, state []byte) *Snapshot {
	t.Helper()
	s := Empty(g)
	s.Now, s.Kernels[0].State.Stamp = now, 77
	copy(s.Kernels[0].Add([]byte("a"), Never).State(), state)
	return s
}

// packed lays numbers end to end; padding is spelled out.
func packed(values ...any) (out []byte) {
	for _, v := range values {
		out, _ = binary.Append(out, binary.LittleEndian, v)
	}
	return out
}

func fit(t *testing.T, s *Snapshot, g *executor.Graph) *Kernel {
	t.Helper()
	migrated, err := s.Migrate(g)
	must(t, err)
	k := migrated.Kernel("k")
	must(t, k.check())
	return k
}

func TestFieldsAreMatchedByName(t *testing.T) {
	for _, c := range []struct {
		name, from, to string
		stored, want   []byte
	}{
		{"reordered, and one new", "struct{ A int64; b float64 }", "struct{ b float64; New int64; A int64 }",
			packed(int64(-1), 2.5), packed(2.5, int64(0), int64(-1))},
		{"within arrays of structs", "struct{ P [2]struct{ X, Y int32 } }", "struct{ P [2]struct{ Y, Z, X int32 } }",
			packed([]int32{1, 2, 3, 4}), packed([]int32{2, 0, 1, 4, 0, 3})},
		{"by Go name, whatever the tag or the type's name", "struct{ A, B int32 `json:\"-\"` }", "struct{ B Count `json:\"A\"`; A int32 `json:\"B\"` }",
			packed([]int32{1, 2}), packed([]int32{2, 1})},
		{"widened", "struct{ A int8; B uint8; C uint16; F float32 }", "struct{ A int64; B int32; C uint32; F float64 }",
			packed(int8(-128), uint8(255), uint16(65535), float32(0.1)), packed(int64(-128), int32(255), uint32(65535), float64(float32(0.1)))},
		{"widened in an array", "struct{ A [2]int16 }", "struct{ A [2]int32 }", packed([]int16{-2, 3}), packed([]int32{-2, 3})},
	} {
		t.Run(c.name, func(t *testing.T) {
			k := fit(t, holding(t, graphOf(t, c.from), c.stored), graphOf(t, c.to))
			if e := Entry(k.State.Entries); string(k.Key(e)) != "a" || !bytes.Equal(e.State(), c.want) || k.State.Stamp != 77 {
				t.Errorf("key %q has %v at stamp %d, want %v", k.Key(e), e.State(), k.State.Stamp, c.want)
			}
		})
	}
}

func TestWhatWouldLoseStateIsRefused(t *testing.T) {
	for _, c := range []struct{ from, to, want string }{
		{"struct{ A, B int64 }", "struct{ A int64 }", "kernel k stored field B as int64, and it is now gone"},
		{"struct{ A int64 }", "struct{ A float64 }", "field A as int64, and it is now float64"},
		{"struct{ A int32 }", "struct{ A float64 }", "field A as int32, and it is now float64"},
		{"struct{ A int64 }", "struct{ A int32 }", "field A as int64, and it is now int32"},
		{"struct{ A int32 }", "struct{ A uint64 }", "field A as int32, and it is now uint64"},
		{"struct{ A uint32 }", "struct{ A int32 }", "field A as uint32, and it is now int32"},
		{"struct{ A int64 }", "struct{ A ring.Time }", "field A as int64, and it is now ring.Time"},
		{"struct{ A [2]int8 }", "struct{ A [3]int8 }", "field A as [2]int8, and it is now [3]int8"},
		{"struct{ A [9]struct{ X bool } }", "struct{ A [9]struct{ Y bool } }", ": kernel k stored field A[].X as bool, and it is now gone. "},
		{"struct{ A, B bool }", "struct{ A int8 }", "A as bool, and it is now int8; kernel k stored field B"},
		{"struct{ A bool }", "", "kernel k is now stateless, but has state for 1 key"},
	} {
		s, to := holding(t, graphOf(t, c.from), nil), graphOf(t, c.to)
		wantRefusal(t, s, to, c.want)
		s.Now = Never // with no live key, nothing can be lost
		if k := fit(t, s, to); k.Len() != 0 {
			t.Errorf("a dead key went from %s to %s", c.from, c.to)
		}
	}
}

func wantRefusal(t *testing.T, s *Snapshot, g *executor.Graph, want string) {
	t.Helper()
	_, err := s.Restore(g)
	if _, refused := errors.AsType[*RefusedError](err); !refused || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "worker ctl export") {
		t.Errorf("got %v, want a refusal that says %q, and the way out", err, want)
	}
}

func TestKernelsAreMatchedByName(t *testing.T) {
	g := graphOf(t, "struct{ A int64 }")
	s, added := holding(t, g, packed(int64(5))), g.Kernels[0]
	added.Name = "added"
	restored, err := s.Restore(&executor.Graph{Kernels: []executor.Kernel{added, g.Kernels[0]}})
	must(t, err)
	if diff := cmp.Diff([]executor.KernelState{{Limit: 1024}, s.Kernels[0].State}, restored.Kernels); diff != "" {
		t.Error(diff)
	}
	wantRefusal(t, s, &executor.Graph{Kernels: []executor.Kernel{added}}, "kernel k is no longer in this stage, but has state for 1 key")
}

// aged has two live keys, whose last inputs came at 910 and 990 if the ttl is 100, between two dead ones.
func aged(g *executor.Graph) *Snapshot {
	s := Empty(g)
	k := &s.Kernels[0]
	k.Add([]byte("forgotten"), math.MinInt64)
	k.Add([]byte("old"), k.Expiry(910))
	k.Add([]byte("new"), k.Expiry(990))
	k.Add([]byte("expired"), now)
	s.Now, k.State.Free, k.State.Forgot, k.State.NextSweep = now, []uint32{0}, true, 1005
	return s
}

func TestAnUnchangedKernelKeepsEveryBit(t *testing.T) {
	g := graphOf(t, "struct{ A int8 }")
	g.Kernels[0].TTL = 100
	if diff := cmp.Diff(aged(g).Kernels[0].State, fit(t, aged(g), g).State); diff != "" {
		t.Error(diff)
	}
}

func TestANewTTLCountsFromTheLastInput(t *testing.T) {
	for _, c := range []struct {
		from, to time.Duration
		want     map[string]ring.Time
	}{
		{100, 500, map[string]ring.Time{"old": 1410, "new": 1490}},
		{100, 50, map[string]ring.Time{"new": 1040}},
		{100, 0, map[string]ring.Time{"old": Never, "new": Never}},
		{100, math.MaxInt64, map[string]ring.Time{"old": Never, "new": Never}},
		{0, 50, map[string]ring.Time{"old": 1050, "new": 1050}},
	} {
		g := graphOf(t, "struct{ A int8 }")
		g.Kernels[0].TTL = c.from
		s, got := aged(g), map[string]ring.Time{}
		g.Kernels[0].TTL = c.to
		k := fit(t, s, g)
		for e := range k.Live(math.MinInt64) {
			got[string(k.Key(e))] = e.Expires()
		}
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Errorf("from %d to %d: %s", c.from, c.to, diff)
		}
	}
}

func TestOnlyLiveKeysCountTowardMaxKeys(t *testing.T) {
	g := graphOf(t, "struct{ A int8 }")
	s := aged(g)
	g.Kernels[0].MaxKeys = 2
	if k := fit(t, s, g); k.Len() != 2 || k.State.Limit != 2 || k.State.Free != nil {
		t.Errorf("got %+v, want a full table of two", k.State)
	}
	g.Kernels[0].MaxKeys = 1
	wantRefusal(t, s, g, "kernel k has state for 2 keys, but max_keys is now 1")
}
