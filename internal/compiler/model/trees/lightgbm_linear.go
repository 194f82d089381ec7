package trees

import (
	"slices"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// linearLeaves is the leaves of some trees that were trained with linear_tree. Each gives a constant plus a sum of terms, or
// its plain value if the feature of any term is missing.
type linearLeaves struct {
	plain, constants       []float64
	features, coefficients [][]float64
	terms                  int // the most of any leaf
}

// add takes a tree's leaves, and makes each give its number among all. The section of a tree that is not linear is nil.
func (l *linearLeaves) add(tree program.Tree, s section, features int) {
	first, count := len(l.plain), (len(tree.Nodes)+1)/2
	for _, n := range tree.Nodes[count-1:] {
		l.plain, n.Leaf[0] = append(l.plain, n.Leaf[0]), float64(len(l.plain))
	}
	constants, lengths, total := l.plain[first:], make([]float64, count), 0
	if s != nil {
		constants, lengths = s.numbers("leaf_const", count), s.numbers("num_features", count)
	}
	for _, length := range lengths {
		total += whole("num_features", length, 0, features)
	}
	indexes, coefficients := s.numbers("leaf_features", total), s.numbers("leaf_coeff", total)
	for _, index := range indexes {
		whole("leaf_features", index, 0, features-1)
	}
	for _, length := range lengths {
		n := int(length)
		l.features, l.coefficients = append(l.features, indexes[:n]), append(l.coefficients, coefficients[:n])
		indexes, coefficients, l.terms = indexes[n:], coefficients[n:], max(l.terms, n)
	}
	l.constants = append(l.constants, constants...)
}

// values returns what some leaves give. The last of the features is a zero, which fills up the leaves that have fewer terms.
func (l *linearLeaves) values(b *program.Builder, features, leaves program.Tensor) program.Tensor {
	n, terms := leaves.Len(), max(l.terms, 1)
	places := b.Map(program.OpFMA, program.Generate(b, []int{terms}, func(k int) int64 { return int64(k) }), leaves.Reshape(n, 1), b.Scalar(program.Int64, float64(terms)))
	take := func(rows [][]float64, filler float64) program.Tensor {
		return b.Take(program.Generate(b, []int{len(rows), terms}, func(i int) float64 {
			if row := rows[i/terms]; i%terms < len(row) {
				return row[i%terms]
			}
			return filler
		}), places)
	}
	x := b.Take(features, b.Cast(take(l.features, float64(features.Len()-1)), program.Int64))
	starts, offsets := b.Grid(0, []int{n}, []int{terms}), b.Grid(0, []int{terms}, []int{1})
	sums := b.Fold(program.OpFMA, b.Take(program.Constant(b, l.constants, len(l.constants)), leaves),
		program.Window{Tensor: x, Starts: starts, Offsets: offsets}, program.Window{Tensor: take(l.coefficients, 0), Starts: starts, Offsets: offsets})
	missing := b.Reduce(program.OpMax, b.IsNaN(x), 1).Reshape(n)
	return b.Map(program.OpWhere, missing, b.Take(program.Constant(b, l.plain, len(l.plain)), leaves), sums)
}

// The iterations that are taken at once, which bounds the arena.
const linearIterations = 64

// sumLinearTrees is [program.Builder.SumTrees] for linear leaves, whose terms use the first own features.
func sumLinearTrees(b *program.Builder, features program.Tensor, own int, trees []program.Tree, sections []section, sums program.Tensor) program.Tensor {
	outputs := sums.Len()
	features = b.Concat(0, features, b.Identity(program.OpAdd, program.Float64, 1))
	for part := range slices.Chunk(trees, linearIterations*outputs) {
		var l linearLeaves
		for i := range part {
			l.add(part[i], sections[i], own)
			part[i].FirstOutput = i
		}
		sections = sections[len(part):]
		leaves := b.Cast(b.SumTrees(features, part, b.Identity(program.OpAdd, program.Float64, len(part))), program.Int64)
		sums = b.Fold(program.OpAdd, sums, program.Window{
			Tensor: l.values(b, features, leaves), Starts: b.Grid(0, []int{outputs}, []int{1}), Offsets: b.Grid(0, []int{len(part) / outputs}, []int{outputs}),
		})
	}
	return sums
}
