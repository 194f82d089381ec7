package program

import (
	"iter"
	"math"
)

// Vectors is the rows that [KindSearch] scores, which may change between two records.
type Vectors interface {
	Len() int
	// TakesLength reports whether a query may have so many elements.
	TakesLength(length int64) bool
	// All yields each key and its row, in the order that numbers them. A row is its Float32 elements, and then their norm.
	All() iter.Seq2[[]byte, []byte]
}

// Why a search fails.
const (
	SearchWrongLength = iota + 1
	SearchNotFinite
	SearchZeros    // under OpCosine
	SearchOverflow // of one of the best scores
)

const (
	// SearchSlab is how many rows a tile scores before it chooses from them. That is a panel for every four threads of a GPU's block.
	SearchSlab = 512

	keyWords = 8 // of a ring.Text
)

// Matches is the result of a search. All are Int64 but for the scores. Beyond Found, the elements are zero.
type Matches struct {
	Status, Found      Tensor // the status is 0, or why the search failed
	Rows, Scores, Keys Tensor // best first; the lowest row wins a tie
}

// Search finds the k best of the kernel's [Vectors] under OpFMA, OpDistance or OpCosine. The query is at the start of the
// input record: room for some Float32 elements, and then the number in use as an Int64.
func (b *Builder) Search(op Op, room, k int) Matches {
	results := 2 + (2+keyWords)*k
	out := b.Input(Int64, results+roundUp(room+SearchSlab+SearchSlab/BestGroup, 2)/2) // the rest is a tile's working memory
	b.keep(node{Routine: Routine{Kind: KindSearch, Op: op, From: Float32, To: Int64}, out: out, count: 1, depth: room, outputs: k})
	part := func(first, count int) Tensor { return b.Slice(out, 0, first, count, 1) }
	scores := part(2+k, k)
	scores.Type = Float64
	return Matches{Status: part(0, 1), Found: part(1, 1), Rows: part(2, k), Scores: b.Cast(scores, Float32), Keys: part(2+2*k, keyWords*k)}
}

// searcher runs KindSearch. It keeps its memory between records.
type searcher struct {
	query, panel []float32
	offsets      []int32
}

// search returns the status, and writes all that follows it.
func (s *searcher) search(op Op, out, in []byte, room, k int, vectors Vectors) (status int64) {
	if status = s.takeQuery(op, in, room, vectors); status != 0 {
		return status
	}
	rows, scores, keys := as[int64](out)[2:][:k], as[float64](out)[2+k:][:k], out[8*(2+2*k):][:8*keyWords*k]
	for i := range rows {
		rows[i], scores[i] = -1, math.Inf(-1)
	}
	s.scoreAll(op, vectors, func(first int, some []float32) { mergeBest(rows, scores, some, first) })

	clear(keys)
	number, found := int64(0), 0
	for key := range vectors.All() {
		for place, row := range rows {
			if text := keys[8*keyWords*place:]; row == number {
				text[0], found = byte(copy(text[1:], key)), found+1
			}
		}
		number++
	}
	clear(rows[found:])
	clear(scores[found:])
	if as[int64](out)[1] = int64(found); op != OpCosine && (found < min(k, vectors.Len()) || math.IsInf(scores[0], 1)) {
		return SearchOverflow
	}
	return 0
}

// takeQuery checks a record's query and copies it, for OpCosine at a norm of 1.
func (s *searcher) takeQuery(op Op, in []byte, room int, vectors Vectors) (status int64) {
	length := as[int64](in[roundUp(4*room, 8):])[0]
	if !vectors.TakesLength(length) {
		return SearchWrongLength
	}
	if len(s.query) != int(length) {
		s.query, s.panel, s.offsets = make([]float32, length), make([]float32, PanelOutputs*length), make([]int32, length)
	}
	squares := 0.0
	for i, x := range as[float32](in)[:length] {
		s.query[i], s.offsets[i], squares = x, int32(i), squares+float64(x)*float64(x) // the product is exact
	}
	switch norm := math.Sqrt(squares); {
	case !(norm < math.Inf(1)):
		return SearchNotFinite
	case op == OpCosine && norm == 0:
		return SearchZeros
	case op == OpCosine:
		for i, x := range s.query {
			s.query[i] = float32(float64(x) / norm)
		}
	}
	return 0
}

// scoreAll gives the scores of the rows, a panel at a time, with the number of the first.
func (s *searcher) scoreAll(op Op, vectors Vectors, take func(first int, scores []float32)) {
	var sums, norms [PanelOutputs]float32
	first, count := 0, 0
	for _, bytes := range vectors.All() {
		row := as[float32](bytes)
		for k := range s.query {
			s.panel[k*PanelOutputs+count] = row[k]
		}
		if norms[count], count = row[len(s.query)], count+1; count < PanelOutputs && first+count < vectors.Len() {
			continue
		}
		if clear(sums[:]); op == OpDistance {
			subtractSquares(&sums, s.query, s.offsets, s.panel)
		} else {
			addProducts(&sums, s.query, s.offsets, s.panel)
		}
		for j := 0; op == OpCosine && j < count; j++ {
			sums[j] /= norms[j] // a row of zeros gets NaN, and so never matches
		}
		take(first, sums[:count])
		first, count = first+count, 0
	}
}
