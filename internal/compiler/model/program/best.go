package program

import "math"

// Best finds the k highest of very many Float32 scores, which it is given a part at a time.
type Best struct {
	builder *Builder
	k, rows int
	list    Tensor // see KindBest
}

// NewBest returns a search that has had no scores.
func (b *Builder) NewBest(k int) *Best {
	list := Generate(b, []int{2, k}, func(i int) int64 { return [2]int64{-1, int64(math.Float64bits(math.Inf(-1)))}[i/k] })
	return &Best{builder: b, k: k, list: list}
}

// Add takes the scores of the next rows, which must not be constant. Minus infinity and NaN are never among the best.
func (s *Best) Add(scores Tensor) {
	b, rows := s.builder, scores.Len()
	scores = b.contiguous(scores)
	groups, terms := roundUp(rows, BestGroup)/BestGroup, min(rows, BestGroup)
	starts := b.Positions(groups, func(i int) int { return min(i*BestGroup, rows-terms) }) // the last may overlap the one before it
	highest := b.Fold(OpMax, b.Identity(OpMax, Float32, groups), Window{scores, starts, b.Grid(0, []int{terms}, []int{1})})
	n := node{Routine: Routine{Kind: KindBest, From: Float32, To: Int64}, count: rows, depth: s.rows, outputs: s.k}
	n.operands = [3]Window{{Tensor: scores}, {Tensor: s.list}, {Tensor: highest}}
	s.list, s.rows = b.add(n, s.list.Shape), s.rows+rows
}

// Result returns the best rows, highest first, and their scores. The lowest row wins a tie. If too few scores were numbers
// above minus infinity, the last rows are -1.
func (s *Best) Result() (rows, scores Tensor) {
	b := s.builder
	scores = b.Slice(s.list, 0, 1, 1, 1).Reshape(s.k)
	scores.Type = Float64
	return b.Slice(s.list, 0, 0, 1, 1).Reshape(s.k), b.Cast(scores, Float32)
}
