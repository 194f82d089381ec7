package model

import (
	"fmt"
	"math"
	"unsafe"

	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/record/table"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

// Metric is how search compares two vectors.
type Metric string

// The metrics.
const (
	Cosine Metric = "cosine"
	Dot    Metric = "dot"
	L2     Metric = "l2" // the squared distance, so the lowest is the best
)

const (
	maxBest          = 100
	maxSearchColumns = 4096

	// nearestCapacity is the least length of the array that nearest reads. Raw payloads and stored links have that layout, so it must not change.
	nearestCapacity = 1024

	// A slab is the rows that one step scores. Its scores stay in the cache until the next step has chosen from them.
	slabRows = 2048
	maxSlabs = 1000
)

// Why a query fails.
const (
	notFinite = "vector must hold only finite numbers"
	allZeros  = "vector is all zeros, so it has no direction"
	overflows = "vector is so large that a score does not fit in a float32"
)

// SearchSignature describes search before it has a table. Its arrays are as long as they can be.
func SearchSignature() lang.Signature {
	var params, in, out record
	params.add(schema.Field{Name: "k", Type: schema.Scalar(schema.Int64), Optional: true, Default: literal(schema.Int64, "10")})
	params.add(schema.Field{Name: "metric", Type: schema.Scalar(schema.Text), Optional: true, Default: literal(schema.Text, string(Cosine))})
	params.add(schema.Field{Name: "dimensions", Type: schema.Scalar(schema.Int64), Optional: true, Default: literal(schema.Int64, "0")})
	in.add(counted("vector", schema.Float32, maxSearchColumns))
	out.add(counted("indexes", schema.Int64, maxBest))
	out.add(counted("scores", schema.Float32, maxBest))
	s := searchSignature("search", &in, &out)
	s.Doc = "Search finds the k rows of a table that best match a vector.\n\nIts records are sized by the table and k. If the table follows a topic, they also have the rows' keys."
	s.Size, s.Params = params.size, []lang.Param{
		{Field: params.fields[0], Doc: "how many rows to give", Min: "1", Max: fmt.Sprint(maxBest)},
		{Field: params.fields[1], Doc: "cosine, dot, or l2 for squared distances"},
		{Field: params.fields[2], Doc: "the length of each vector; with 0, that of the first row", Min: "0", Max: fmt.Sprint(maxSearchColumns)},
	}
	return s
}

// NearestSignature describes nearest before it has a table.
func NearestSignature() lang.Signature {
	m := newNearest(0)
	s := searchSignature(m.name, &m.in, &m.out)
	s.Doc = "Nearest finds the row of a table that has the highest cosine similarity to a vector.\n\nFor a table of more than 1,024 columns, vector is as long as a row."
	return s
}

func searchSignature(name string, in, out *record) lang.Signature {
	return lang.Signature{
		Name:    name,
		Inputs:  []lang.Input{{Name: "vector", Record: in.named("")}},
		Outputs: []lang.Output{{Name: "out", Record: out.named(""), MaxEmits: 1}},
		Tables:  []lang.Table{{Name: "vectors", Elem: schema.Float32, MaxCols: maxSearchColumns}},
	}
}

func literal(kind schema.Kind, text string) []byte {
	value, _ := schema.Parse(schema.Scalar(kind), text) // the callers' are constants
	return value
}

func counted(name string, kind schema.Kind, length int) schema.Field {
	return schema.Field{Name: name, Type: arrayOf(kind, length), Count: &schema.Field{Type: schema.Scalar(schema.Int64)}}
}

// Check says why m is no metric, or returns nil.
func (m Metric) Check() error {
	if m != Cosine && m != Dot && m != L2 {
		return fmt.Errorf("metric cannot be %q; %s", m, suggest.Instead(string(m), []string{string(Cosine), string(Dot), string(L2)}))
	}
	return nil
}

// Search returns the stock kernel search for a table of float32, which it consumes.
func Search(t *table.Table, k int, metric Metric) (*Model, error) {
	m, candidates := newModel("search", "search", &program.Builder{}), t.Rows
	m.port, m.digest = "vector", digestOf(t.Cells, fmt.Sprintf("search %d %d %s", t.Cols, k, metric))
	for _, norm := range t.Norms {
		if norm == 0 && metric == Cosine {
			candidates--
		}
	}
	if k = min(k, candidates); k == 0 {
		return nil, fmt.Errorf("the table holds only rows of zeros, which never match under %s", Cosine)
	}
	return m, program.Try(func() {
		b := m.builder
		query := b.Input(program.Float32, t.Cols)
		rows, scores := best(b, t, query, k, metric)
		if metric != Cosine {
			b.Require(isFinite(b, scores), overflows)
		}
		m.binding.Loads = []program.Field{{Tensor: query, Kind: schema.Float32, Offset: m.in.add(schema.Field{Name: "vector", Type: arrayOf(schema.Float32, t.Cols), Tensor: true})}}
		m.binding.Stores = []program.Field{
			{Tensor: rows, Kind: schema.Int64, Offset: m.out.add(schema.Field{Name: "indexes", Type: arrayOf(schema.Int64, k)})},
			{Tensor: scores, Kind: schema.Float32, Offset: m.out.add(schema.Field{Name: "scores", Type: arrayOf(schema.Float32, k)})},
		}
	})
}

// newNearest returns nearest with its records, for a table of so many columns.
func newNearest(columns int) *Model {
	m := newModel("nearest", "nearest", &program.Builder{})
	m.port, m.passesNothing = "vector", true
	m.in.add(counted("vector", schema.Float32, max(columns, nearestCapacity)))
	m.out.add(schema.Field{Name: "index", Type: schema.Scalar(schema.Int64)})
	m.out.add(schema.Field{Name: "score", Type: schema.Scalar(schema.Float64)})
	return m
}

// Nearest returns the stock kernel nearest for a table of float32, which it consumes.
func Nearest(t *table.Table) (*Model, error) {
	m := newNearest(t.Cols)
	m.digest = digestOf(t.Cells, fmt.Sprintf("nearest %d", t.Cols))
	return m, program.Try(func() {
		b := m.builder
		query, length := b.Input(program.Float32, t.Cols), b.Input(program.Int64)
		b.Require(b.Map(program.OpEqual, length, b.Scalar(program.Int64, float64(t.Cols))), "vector must have as many elements as the table has columns")
		row, score := best(b, t, query, 1, Cosine)
		b.Require(b.Map(program.OpLessEqual, b.Scalar(program.Int64, 0), row), "vectors holds only rows of zeros")
		m.binding.Loads = []program.Field{{Tensor: query, Kind: schema.Float32}, {Tensor: length, Kind: schema.Int64, Offset: m.in.fields[1].Offset}}
		m.binding.Stores = []program.Field{{Tensor: row, Kind: schema.Int64}, {Tensor: b.Cast(score, program.Float64), Kind: schema.Float64, Offset: m.out.fields[1].Offset}}
	})
}

// best returns the k rows that best match a query, and their scores.
func best(b *program.Builder, t *table.Table, query program.Tensor, k int, metric Metric) (rows, scores program.Tensor) {
	b.Require(isFinite(b, query), notFinite)
	if metric == Cosine {
		query = normalised(b, query)
	}
	cells := unsafe.Slice((*float32)(unsafe.Pointer(unsafe.SliceData(t.Cells))), t.Rows*t.Cols)
	window := program.Window{Tensor: query, Starts: []int32{0}, Offsets: b.Grid(0, []int{t.Cols}, []int{1})}
	list, perSlab := b.NewBest(k), roundUp(roundUp(t.Rows, maxSlabs)/maxSlabs, slabRows)
	for first := 0; first < t.Rows; first += perSlab {
		count := min(perSlab, t.Rows-first)
		slab, bias := cells[first*t.Cols:][:count*t.Cols], program.Tensor{}
		if metric == Cosine {
			bias = program.Constant(b, normaliseRows(slab, t.Norms[first:][:count]), count)
		}
		if weights := program.Constant(b, slab, count, t.Cols); metric == L2 {
			list.Add(b.Distances(window, weights))
		} else {
			list.Add(b.Dense(window, weights, bias))
		}
	}
	rows, scores = list.Result()
	return rows, metric.present(b, scores)
}

// present turns scores of which the highest is the best into those that a result has.
func (m Metric) present(b *program.Builder, scores program.Tensor) program.Tensor {
	switch m {
	case Cosine: // rounding can pass the ends of the range
		return b.Map(program.OpMax, b.Map(program.OpMin, scores, b.Scalar(program.Float32, 1)), b.Scalar(program.Float32, -1))
	case L2: // unlike a negation, this makes no -0
		return b.Map(program.OpSub, b.Scalar(program.Float32, 0), scores)
	}
	return scores
}

func isFinite(b *program.Builder, t program.Tensor) program.Tensor {
	return b.Map(program.OpLess, b.Map(program.OpAbs, t), b.Scalar(t.Type, math.Inf(1)))
}

// normalised returns a vector at a length of 1. It works in Float64, where no square of a Float32 overflows or vanishes.
func normalised(b *program.Builder, vector program.Tensor) program.Tensor {
	wide := b.Cast(vector, program.Float64)
	length := b.Map(program.OpSqrt, b.Reduce(program.OpAdd, b.Map(program.OpMul, wide, wide), 0))
	b.Require(b.Map(program.OpLess, b.Scalar(program.Float64, 0), length), allZeros)
	return b.Cast(b.Map(program.OpDiv, wide, length), program.Float32)
}

// normaliseRows scales rows to a length of 1, in place. It returns their bias, which keeps a row of zeros from matching.
func normaliseRows(cells []float32, norms []float64) []float32 {
	bias, columns := make([]float32, len(norms)), len(cells)/len(norms)
	for i, norm := range norms {
		if norm == 0 {
			bias[i] = float32(math.Inf(-1))
			continue
		}
		for j, row := 0, cells[i*columns:][:columns]; j < columns; j++ {
			row[j] = float32(float64(row[j]) / norm)
		}
	}
	return bias
}
