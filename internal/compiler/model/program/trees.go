package program

import (
	"math"
	"slices"
	"unsafe"
)

// MaxTreeDepth is the most splits between a tree's root and a leaf.
const MaxTreeDepth = 4096

// Node is a split or a leaf of a decision tree, whose root is its first node.
//
// A split sends a record to In if its feature is from Low to High, both included, and is in Set, if the split has one.
// Every other record goes to Out, so NaN does. To send NaN the other way, give the rest of the numbers and swap the two.
// With Float32 features, the bounds and the members must be float32 values.
type Node struct {
	Feature   int
	Low, High float64
	Set       []float64 // ascending
	In, Out   int       // indexes of nodes

	Leaf []float64 // what a leaf adds to each output from its tree's first on; nil for a split
}

// Tree is a decision tree, all of whose leaves have the same length.
type Tree struct {
	Nodes       []Node
	FirstOutput int
}

// TreeRef places a tree in the data of KindTrees. Its positions count from the start of that.
type TreeRef struct {
	Splits    uint32 // the position of its splits: each comes before those of its Out side, and those before the ones of its In side
	Leaves    uint32
	FirstLeaf uint32 // the number that the step gives for its first. The rest follow, with Out sides before In sides.
	Irregular uint32 // 1 if a split has a set, or a Low above minus infinity
}

// Split is a [Node] in the data.
type Split[T Element] struct {
	Low, High      T
	Feature        uint32
	First, Middle  uint32 // the first leaves of its Out side and its In side, within the tree
	Set, SetLength uint32
	Sign           float32 // the feature is multiplied by it first, so that most splits need only High
}

// The trees of one step have at most this many values in their leaves together, which bounds the arena.
const maxLeafValues = 256

// SumTrees adds the leaves that some features reach to start, which has an element for each output, one tree after another.
func (b *Builder) SumTrees(features Tensor, trees []Tree, start Tensor) Tensor {
	if !features.Type.Float() || !start.Type.Float() {
		Failf("trees take floats, and not %s", features)
	}
	features = b.contiguous(features)
	for len(trees) > 0 {
		var f forest
		for ; len(trees) > 0 && (len(f.refs) == 0 || len(f.outputs) < maxLeafValues); trees = trees[1:] {
			f.add(trees[0], features.Len(), start.Len())
		}
		b.weightBytes += int64(len(f.splits))*int64(unsafe.Sizeof(Split[float64]{})) + 8*int64(len(f.values)+len(f.members))
		start = f.sum(b, features, start)
	}
	return start
}

// forest is the trees of one step.
type forest struct {
	refs    []TreeRef // their Splits count in splits
	splits  []Split[float64]
	members []float64 // of all sets; Split.Set counts in these
	values  []float64 // those of one place of all a tree's leaves lie side by side
	depths  int       // the sum of the trees' greatest depths

	// For each place of each tree's leaves: the tree, the output, and the distance from a leaf's number to its value.
	trees, outputs, shifts []int
}

func (f *forest) add(tree Tree, features, outputs int) {
	ref := TreeRef{Splits: uint32(len(f.splits)), FirstLeaf: uint32(len(f.values))}
	var leaves [][]float64
	visited, deepest := make([]bool, len(tree.Nodes)), 0
	var visit func(at, depth int)
	visit = func(at, depth int) {
		if at < 0 || at >= len(visited) || visited[at] || depth > MaxTreeDepth {
			Failf("its nodes do not form a tree of at most %d levels", MaxTreeDepth)
		}
		n := &tree.Nodes[at]
		if visited[at], deepest = true, max(deepest, depth); n.Leaf != nil {
			leaves = append(leaves, n.Leaf)
			return
		}
		if n.Feature < 0 || n.Feature >= features {
			Failf("a tree splits on feature %d, but there are %d", n.Feature, features)
		}
		own := len(f.splits)
		if f.addSplit(n, len(leaves)); n.Set != nil || !math.IsInf(f.splits[own].Low, -1) {
			ref.Irregular = 1
		}
		visit(n.Out, depth+1)
		f.splits[own].Middle = uint32(len(leaves))
		visit(n.In, depth+1)
	}
	visit(0, 0)
	for place := range leaves[0] {
		f.trees, f.outputs, f.shifts = append(f.trees, len(f.refs)), append(f.outputs, tree.FirstOutput+place), append(f.shifts, place*len(leaves))
		for _, leaf := range leaves {
			if len(leaf) != len(leaves[0]) || tree.FirstOutput < 0 || tree.FirstOutput+len(leaf) > outputs {
				Failf("a tree's leaves do not fit the model's %d outputs", outputs)
			}
			f.values = append(f.values, leaf[place])
		}
	}
	ref.Leaves = uint32(len(leaves))
	f.refs, f.depths = append(f.refs, ref), f.depths+deepest
}

func (f *forest) addSplit(n *Node, firstLeaf int) {
	s := Split[float64]{Low: n.Low, High: n.High, Sign: 1, Feature: uint32(n.Feature), First: uint32(firstLeaf), Set: uint32(len(f.members)), SetLength: uint32(len(n.Set))}
	switch {
	case n.Set == nil && math.IsInf(n.High, 1):
		s.Low, s.High, s.Sign = -n.High, -n.Low, -1
	case n.Set != nil && len(n.Set) == 0:
		s.High = math.NaN() // nothing is in an empty set
	}
	f.splits, f.members = append(f.splits, s), append(f.members, n.Set...)
}

func (f *forest) sum(b *Builder, features, start Tensor) Tensor {
	data := encodeForest[float64](f)
	if features.Type == Float32 {
		data = encodeForest[float32](f)
	}
	n := node{Routine: Routine{Kind: KindTrees, From: features.Type, To: Int64}, count: len(f.refs), depth: f.depths}
	n.operands = [3]Window{{Tensor: features}, {Tensor: constantOf(Float32, []int{len(data) / 4}, data)}}
	leaves := b.add(n, []int{len(f.refs)})

	// Each output has a row of the same length. Its unused places take a last value of zero.
	places := make([][]int, start.Len())
	row := 0
	for place, output := range f.outputs {
		places[output] = append(places[output], place)
		row = max(row, len(places[output]))
	}
	shape := []int{len(places), row}
	pick := func(from []int, unused int) func(int) int {
		return func(i int) int {
			if own := places[i/row]; i%row < len(own) {
				return from[own[i%row]]
			}
			return unused
		}
	}
	index := b.Select(leaves, b.Positions(Elements(shape), pick(f.trees, 0)), shape...)
	// One output needs no shift. Several always get one, so that the routines do not depend on the number of trees.
	if shift := pick(f.shifts, len(f.values)); len(places) > 1 {
		index = b.Map(OpAdd, index, Generate(b, shape, func(i int) int64 { return int64(shift(i)) }))
	}
	values := b.Take(b.Cast(Constant(b, append(f.values, 0), len(f.values)+1), start.Type), index)
	return b.Fold(OpAdd, start, Window{values, b.Grid(0, shape[:1], shape[1:]), b.Grid(0, shape[1:], []int{1})})
}

// encodeForest returns the data of KindTrees: the trees, their splits, and the members of their sets.
func encodeForest[T Element](f *forest) []byte {
	refs, splits, members := slices.Clone(f.refs), make([]Split[T], len(f.splits)), make([]T, len(f.members))
	splitsAt, splitWords := uint32(len(bytesOf(refs))/4), uint32(unsafe.Sizeof(Split[T]{})/4)
	for i := range refs {
		refs[i].Splits = splitsAt + refs[i].Splits*splitWords
	}
	for i, s := range f.splits {
		set := splitsAt + uint32(len(splits))*splitWords + s.Set*uint32(unsafe.Sizeof(T(0))/4)
		splits[i] = Split[T]{Low: T(s.Low), High: T(s.High), Sign: s.Sign, Feature: s.Feature, First: s.First, Middle: s.Middle, Set: set, SetLength: s.SetLength}
	}
	for i, member := range f.members {
		members[i] = T(member)
	}
	joined := slices.Concat(bytesOf(refs), bytesOf(splits), bytesOf(members))
	return append(allocate(len(joined))[:0], joined...)
}

// findLeaves is KindTrees.
func findLeaves[T Element](out []int64, features []T, data []byte) {
	for tree, ref := range as[TreeRef](data)[:len(out)] {
		splits := as[Split[T]](data[4*ref.Splits:])
		at, first, end := uint32(0), uint32(0), ref.Leaves
		for end-first > 1 {
			s := &splits[at]
			x := features[s.Feature] * T(s.Sign)
			in := s.Low <= x && x <= s.High
			if in && s.SetLength > 0 {
				_, in = slices.BinarySearch(as[T](data[4*s.Set:])[:s.SetLength], x)
			}
			if in {
				at, first = at+s.Middle-first, s.Middle
			} else {
				at, end = at+1, s.Middle
			}
		}
		out[tree] = int64(ref.FirstLeaf + first)
	}
}
