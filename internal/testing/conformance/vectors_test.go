package conformance

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/goexec"
	"github.com/ringbus/ringbus/internal/backend/lookup"
	"github.com/ringbus/ringbus/internal/compiler/model"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

const (
	queryRing, updateRing = 0, 1
	bestRows              = 5
)

var metrics = []model.Metric{model.Cosine, model.Dot, model.L2}

// liveSearch is a stage with one search for each metric, all of the same vectors. Ring 2+i has the results of kernel i.
type liveSearch struct {
	*executor.Graph
	inputs []Input
}

func newLiveSearch(tb testing.TB, dimensions, maxRows int) *liveSearch {
	tb.Helper()
	g := &executor.Graph{}
	for _, metric := range metrics {
		m, err := model.LiveSearch(dimensions, bestRows, metric)
		succeed(tb, err)
		def, err := m.NewEntry().Link()
		succeed(tb, err)
		update := def.Lookups[0].Update
		if g.Rings == nil {
			g.Rings = []executor.Ring{{Record: def.Inputs[0].Record, Trimmed: true}, {Record: update, Trimmed: true}}
		}
		k := Add(tb, g, def, nil)
		k.Name, k.Inputs = string(metric), []executor.Input{{Ring: queryRing, Projection: schema.Identity(def.Inputs[0].Record)}}
		k.Lookups, k.Updates = []executor.Lookup{{MaxRows: maxRows}}, []executor.Input{{Ring: updateRing, Projection: schema.Identity(update)}}
	}
	return &liveSearch{Graph: g}
}

// add appends an input, and returns its index.
func (s *liveSearch) add(to int, key string, vector []float32) int {
	t := s.Rings[to].Record
	record := make([]byte, t.Size)
	_, _ = binary.Encode(record, binary.LittleEndian, vector)
	binary.LittleEndian.PutUint64(record[t.Field("vector").Count.Offset:], uint64(len(vector)))
	s.inputs = append(s.inputs, Input{Ring: to, Key: key, Record: record})
	return len(s.inputs) - 1
}

func (s *liveSearch) put(key string, vector ...float32) int { return s.add(updateRing, key, vector) }
func (s *liveSearch) query(vector ...float32) int           { return s.add(queryRing, "", vector) }

func (s *liveSearch) remove(key string) {
	s.inputs[s.put(key)].Record[s.Kernels[0].Def.Lookups[0].Row.Size] = 1
}

type matches struct {
	Indexes []int64
	Scores  []float32
	Keys    []string
}

// result returns what one metric's kernel made of an input, or its fault.
func (s *liveSearch) result(outputs []Output, input, metric int) (m matches, fault string) {
	for _, o := range outputs {
		if o.Input == input && strings.Contains(o.Fault, "kernel "+string(metrics[metric])) {
			return m, o.Fault
		}
		if o.Input != input || o.Ring != 2+metric {
			continue
		}
		t := s.Rings[o.Ring].Record
		element := func(name string, i int) []byte { return o.Record[t.Field(name).Offset+i*t.Field(name).Type.Elem.Size:] }
		for i := range As[int](o.Record[t.Field("keys").Count.Offset:]) {
			m.Indexes, m.Scores = append(m.Indexes, As[int64](element("indexes", i))), append(m.Scores, As[float32](element("scores", i)))
			m.Keys = append(m.Keys, As[ring.Text](element("keys", i)).String())
		}
	}
	return m, ""
}

func TestLiveSearchFollowsEachUpdateAndRefusesBadVectors(t *testing.T) {
	s, inf := newLiveSearch(t, 0, 4), float32(math.Inf(1))
	type expectation struct {
		input, metric int
		want          matches
		fault         string
	}
	var all []expectation
	gives := func(input, metric int, want matches) { all = append(all, expectation{input, metric, want, ""}) }
	fails := func(input, metric int, fault string) { all = append(all, expectation{input, metric, matches{}, fault}) }

	gives(s.query(1, 2, 3), 0, matches{})
	fails(s.query(), 1, "as many elements")
	fails(s.put("empty"), 0, "wrong_length: kernel cosine: a row of vectors needs at least one element")
	fails(s.put("endless", 1, inf, 1), 0, "out_of_range")
	s.put("long key", 3, 0)
	s.put("b", 0, 0)
	s.put("a", 3, 0)
	s.put("c", 0, 4)
	fails(s.put("c", 1, 2, 3), 2, "needs exactly 2 elements")
	fails(s.put("d", 1, 2), 1, "too_many_rows: kernel dot: lookup vectors is full at 4 rows; raise its max_rows")
	at := s.query(3, 0)
	gives(at, 0, matches{[]int64{1, 3, 2}, []float32{1, 1, 0}, []string{"a", "long key", "c"}})
	gives(at, 1, matches{[]int64{1, 3, 0, 2}, []float32{9, 9, 0, 0}, []string{"a", "long key", "b", "c"}})
	gives(at, 2, matches{[]int64{1, 3, 0, 2}, []float32{0, 0, 9, 25}, []string{"a", "long key", "b", "c"}})
	fails(s.query(1, 2, 3), 2, "as many elements")
	fails(s.query(0, 0), 0, "all zeros")
	fails(s.query(inf, 0), 1, "only finite numbers")
	at = s.query(0, 3e38)
	gives(at, 0, matches{[]int64{2, 1, 3}, []float32{1, 0, 0}, []string{"c", "a", "long key"}})
	fails(at, 1, "does not fit in a float32")
	fails(at, 2, "does not fit in a float32")

	s.remove("b")
	s.remove("absent")
	s.put("a", -1, 0)
	gives(s.query(2, 0), 1, matches{[]int64{2, 0, 1}, []float32{6, 0, -2}, []string{"long key", "c", "a"}})
	for _, key := range []string{"a", "c", "long key"} {
		s.remove(key)
	}
	longest := slices.Repeat([]float32{1}, 4096) // an emptied table takes any length again
	s.put("e", longest...)
	gives(s.query(longest...), 1, matches{[]int64{0}, []float32{4096}, []string{"e"}})

	outputs := agreeWithGo(t, s.Graph, s.inputs)
	for _, e := range all {
		got, fault := s.result(outputs, e.input, e.metric)
		if !cmp.Equal(got, e.want) || !strings.Contains(fault, e.fault) || e.fault == "" && fault != "" {
			t.Errorf("input %d under %s gives %v and the fault %q, want %v and %q", e.input, metrics[e.metric], got, fault, e.want, e.fault)
		}
	}
}

// churn adds updates of some keys of many lengths, among queries that come alone and in bursts. It returns the rows that are left.
func (s *liveSearch) churn(r *rand.Rand, updates, length int) map[string][]float32 {
	vector := func() (v []float32) {
		coarse := r.IntN(2) == 0 // these tie
		for range length {
			if v = append(v, float32(r.NormFloat64())); coarse {
				v[len(v)-1] = float32(min(len(v)%4, r.IntN(2)))
			}
		}
		return v
	}
	rows := map[string][]float32{}
	for i := range updates {
		n := r.IntN(updates)
		key := fmt.Sprint(n, strings.Repeat("-", max(n%200-150, 0)))
		if rows[key] = vector(); r.IntN(5) == 0 {
			s.remove(key)
			delete(rows, key)
		} else {
			s.put(key, rows[key]...)
		}
		for n := []int{1, 3, 40}[r.IntN(3)]; i%(updates/6) == 0 && n > 0; n-- {
			s.query(vector()...)
		}
	}
	for range 20 {
		s.query(vector()...)
	}
	return rows
}

// searchFile returns what the stock kernel gives for a query if the same rows are in a file.
func searchFile(t *testing.T, rows *lookup.Rows, vectors map[string][]float32, metric model.Metric, query []byte) (m matches) {
	t.Helper()
	var keys []string
	var cells []float32
	for key := range rows.All() {
		keys, cells = append(keys, string(key)), append(cells, vectors[string(key)]...)
	}
	if !slices.Equal(slices.Sorted(slices.Values(keys)), slices.Sorted(maps.Keys(vectors))) {
		t.Fatalf("%d rows were saved, and are not the %d that were put", len(keys), len(vectors))
	}
	file := someTable(schema.Float32, len(keys), len(cells)/len(keys), func() (x float32) { x, cells = cells[0], cells[1:]; return x })
	search, err := model.Search(file, bestRows, metric)
	succeed(t, err)
	def, err := search.NewEntry().Link()
	succeed(t, err)
	g := &executor.Graph{}
	AddWithSources(t, g, def, nil)
	best := As[struct {
		Indexes [bestRows]int64
		Scores  [bestRows]float32
	}](Run(t, goexec.Backend{}, g, []Input{{Record: query}})[0].Record)
	for _, index := range best.Indexes {
		m.Keys = append(m.Keys, keys[index])
	}
	return matches{best.Indexes[:], best.Scores[:], m.Keys}
}

func TestLiveSearchAgreesWithAFileAndAcrossARestore(t *testing.T) {
	for _, c := range []struct{ updates, length int }{{3000, 7}, {240, 1300}} { // several slabs of a page, and several pages
		s := newLiveSearch(t, 0, 3000)
		vectors := s.churn(rand.New(rand.NewPCG(uint64(c.length), 4)), c.updates, c.length)
		want := agreeWithGo(t, s.Graph, s.inputs)

		half := len(s.inputs) / 2
		carryOn := func(backend executor.Backend, states []executor.KernelState, from, to int) ([]Output, []executor.KernelState) {
			p, stop := Start(t, backend, s.Graph)
			defer stop()
			succeed(t, p.Restore(t.Context(), states))
			outputs, err := Drive(p, s.Graph, s.inputs[:to], from)
			succeed(t, err)
			states, err = p.Save(t.Context())
			succeed(t, err)
			return outputs, states
		}
		var last []executor.KernelState
		for _, backend := range Backends(t) {
			first, states := carryOn(backend, make([]executor.KernelState, len(metrics)), 0, half)
			second, states := carryOn(backend, states, half, len(s.inputs))
			if difference := Differ(want, append(first, second...)); difference != "" {
				t.Errorf("after a restore on %s: %s", backend.Name(), difference)
			}
			if last != nil && !cmp.Equal(last[0].Lookups, states[0].Lookups) {
				t.Errorf("%s saves other rows", backend.Name())
			}
			last = states
		}

		for input := len(s.inputs) - 4; input < len(s.inputs); input++ {
			for i, metric := range metrics {
				got, _ := s.result(want, input, i)
				inFile := searchFile(t, last[i].Lookups[0], vectors, metric, s.inputs[input].Record)
				near := func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-5 }
				if metric == model.Cosine && !slices.EqualFunc(got.Scores, inFile.Scores, near) || metric != model.Cosine && !cmp.Equal(got, inFile) {
					t.Errorf("under %s a topic gives %v, and a file %v", metric, got, inFile)
				}
			}
		}
	}
}

func TestSavedVectorsMustFitTheirTable(t *testing.T) {
	for want, s := range map[string]*liveSearch{
		"its vectors have 2 elements, and dimensions is 3":       newLiveSearch(t, 3, 10),
		"it has 2 rows, and holds at most 1; raise its max_rows": newLiveSearch(t, 0, 1),
	} {
		rows := &lookup.Rows{RowBytes: 12}
		rows.Add([]byte("a"))
		rows.Add([]byte("b"))
		p, _ := Start(t, goexec.Backend{}, s.Graph)
		if err := p.Restore(t.Context(), []executor.KernelState{{Lookups: []*lookup.Rows{rows}}, {}, {}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// BenchmarkSearch compares vectors that follow a topic with the same in a file, for queries that come alone and in tiles.
func BenchmarkSearch(b *testing.B) {
	const rows, length = 50_000, 128
	r := rand.New(rand.NewPCG(1, 2))
	file := someTable(schema.Float32, rows, length, func() float32 { return float32(r.NormFloat64()) })
	for _, source := range []string{"topic", "stated", "file"} {
		s := newLiveSearch(b, map[string]int{"stated": length}[source], rows)
		s.Kernels, s.Rings = s.Kernels[:1], s.Rings[:3]
		saved := &lookup.Rows{RowBytes: 4*length + 4}
		for i := range rows {
			copy(saved.Add(fmt.Append(nil, i)), append(slices.Clone(file.Cells[4*length*i:][:4*length]), Bytes(float32(file.Norms[i]))...))
		}
		for i := range 256 {
			s.query(new(As[[length]float32](file.Cells[4*length*i:]))[:]...)
		}
		states := []executor.KernelState{{Lookups: []*lookup.Rows{saved}}}
		if source == "file" {
			m, err := model.Search(file, bestRows, model.Cosine)
			succeed(b, err)
			def, err := m.NewEntry().Link()
			succeed(b, err)
			s.Graph, states[0].Lookups = &executor.Graph{}, nil
			AddWithSources(b, s.Graph, def, nil)
		}
		for _, backend := range Backends(b) {
			for _, burst := range []int{1, len(s.inputs)} {
				b.Run(fmt.Sprintf("%s/%s/burst=%d", backend.Name(), source, burst), func(b *testing.B) {
					p, _ := Start(b, backend, s.Graph)
					succeed(b, p.Restore(b.Context(), states))
					for b.Loop() {
						if outputs := exchange(b, p, s.inputs[:burst]); len(outputs) != burst || outputs[0].Ring < 0 {
							b.Fatalf("got %v", outputs)
						}
					}
					b.ReportMetric(float64(b.N*burst)/b.Elapsed().Seconds(), "queries/s")
				})
			}
		}
	}
}
