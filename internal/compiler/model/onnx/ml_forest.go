package onnx

import (
	"math"
	"slices"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/compiler/model/trees"
)

// forestBuilder turns an ensemble into the trees of [program.Builder.SumTrees].
type forestBuilder struct {
	*ensemble
	input   tensor
	op      program.Op // OpAdd, OpMin or OpMax
	visited []bool
	budget  int // of values in leaves, each of which has a place for every target that its tree names

	// A set cannot hold NaN. A split that sends NaN with its members reads a copy of its feature, in which one stands for NaN.
	copies     []filledFeature
	copyPlaces map[filledFeature]int

	// Of the tree that is being built: its nodes, and the votes of those that are leaves.
	built  []program.Node
	leaves []builtLeaf
}

type filledFeature struct {
	feature int
	filler  float64
}

type builtLeaf struct {
	node  int
	votes []leafVote
}

// aggregateTrees returns the scores for each row of x, with base added.
func (c *call) aggregateTrees(e *ensemble, x tensor, aggregate string, base tensor) tensor {
	f := forestBuilder{
		ensemble: e, input: x, op: program.OpAdd,
		visited: make([]bool, len(e.nodes)), budget: 1<<22 + 64*(len(e.nodes)+e.votes), copyPlaces: map[filledFeature]int{},
	}
	if op, extreme := map[string]program.Op{"MIN": program.OpMin, "MAX": program.OpMax}[aggregate]; extreme {
		f.op = op
	}
	budget := f.budget
	forest := convert(len(e.roots), func(i int) program.Tree { return f.tree(e.roots[i]) })
	c.charge((len(e.nodes) + budget - f.budget) * x.Shape[0] / parametersForWork)
	return c.Concat(0, convert(x.Shape[0], func(row int) tensor {
		features := f.withCopies(c.compiler, c.Slice(x, 0, row, 1, 1).Reshape(x.Shape[1]))
		var scores tensor
		switch aggregate {
		case "SUM":
			return c.SumTrees(features, forest, base).Reshape(1, e.targets)
		case "AVERAGE":
			scores = c.by(program.OpDiv, c.SumTrees(features, forest, c.Identity(program.OpAdd, x.Type, e.targets)), float64(max(len(forest), 1)))
		default:
			scores = f.extreme(c.compiler, features, forest)
		}
		return c.Map(program.OpAdd, scores, base).Reshape(1, e.targets)
	})...)
}

func (f *forestBuilder) withCopies(c *compiler, features tensor) tensor {
	n := len(f.copies)
	if n == 0 {
		return features
	}
	picked := c.Select(features, c.Positions(n, func(i int) int { return f.copies[i].feature }), n)
	fillers := c.Cast(program.Generate(c.Builder, []int{n}, func(i int) float64 { return f.copies[i].filler }), features.Type)
	return c.Concat(0, features, c.Map(program.OpWhere, c.Map(program.OpEqual, picked, picked), picked, fillers))
}

// extreme returns the least or the greatest vote for each target, or zero for one that has none. Each tree is summed by itself.
func (f *forestBuilder) extreme(c *compiler, features tensor, forest []program.Tree) tensor {
	none := c.Identity(f.op, features.Type, 1, f.targets)
	best := none
	for part := range slices.Chunk(forest, max(256/f.targets, 1)) {
		for i := range part {
			part[i].FirstOutput = i * f.targets
		}
		votes := c.SumTrees(features, part, c.Identity(program.OpAdd, features.Type, len(part)*f.targets))
		best = c.Map(f.op, best, c.Reduce(f.op, votes.Reshape(len(part), f.targets), 0))
	}
	return c.Map(program.OpWhere, c.Map(program.OpEqual, best, none), c.Scalar(features.Type, 0), best)
}

func (f *forestBuilder) tree(root int) program.Tree {
	f.built, f.leaves = f.built[:0], f.leaves[:0]
	f.add(root, 0)
	low, high, none := 0, f.targets-1, map[program.Op]float64{program.OpMin: math.Inf(1), program.OpMax: math.Inf(-1)}[f.op]
	if f.op == program.OpAdd { // a boosted tree names only one class
		low, high = high, low
		for _, leaf := range f.leaves {
			for _, vote := range leaf.votes {
				low, high = min(low, vote.target), max(high, vote.target)
			}
		}
	}
	width := max(high-low, 0) + 1
	f.spend(width * len(f.leaves))
	values := slices.Repeat([]float64{none}, width*len(f.leaves))
	for i, leaf := range f.leaves {
		own := values[i*width:][:width]
		for _, vote := range leaf.votes {
			switch v := &own[vote.target-low]; f.op {
			case program.OpMin:
				*v = min(*v, vote.weight)
			case program.OpMax:
				*v = max(*v, vote.weight)
			default:
				*v += vote.weight
			}
		}
		f.built[leaf.node].Leaf = own
	}
	return program.Tree{Nodes: slices.Clone(f.built), FirstOutput: low}
}

func (f *forestBuilder) spend(values int) {
	if f.budget -= values; f.budget < 0 {
		program.Failf("its leaves are too large once each has a value for every target of its tree")
	}
}

// add builds a node and all below it, and returns its place. Splits may share a leaf, but not another split.
func (f *forestBuilder) add(at, depth int) int {
	n, place := f.nodes[at], len(f.built)
	if f.built = append(f.built, program.Node{}); n.mode == branchLeaf {
		f.leaves = append(f.leaves, builtLeaf{place, n.votes})
		f.spend(len(n.votes))
		return place
	}
	f.visit(at, depth)
	// Exporters write a set as a chain of tests for equality, which all lead to one node.
	n.values = slices.Clone(n.values)
	for next := f.nodes[n.no]; n.mode == branchEQ && next.mode == branchEQ && next.feature == n.feature && next.yes == n.yes; next = f.nodes[n.no] {
		f.visit(n.no, depth)
		n.values, n.no, n.missingYes = append(n.values, next.values...), next.no, n.missingYes || next.missingYes
	}
	s := trees.Split{Type: f.input.Type, Feature: n.feature, MissingYes: n.missingYes, Yes: f.add(n.yes, depth+1), No: f.add(n.no, depth+1)}
	f.built[place] = f.test(s, n.mode, n.values)
	return place
}

func (f *forestBuilder) visit(at, depth int) {
	if f.visited[at] || depth >= program.MaxTreeDepth {
		program.Failf("its nodes do not form trees of at most %d levels", program.MaxTreeDepth)
	}
	f.visited[at] = true
}

func (f *forestBuilder) test(s trees.Split, mode branchMode, values []float64) program.Node {
	switch {
	case mode == branchLEQ:
		return s.AtMost(values[0])
	case mode == branchLT:
		return s.Below(values[0])
	case mode == branchGTE && !math.IsNaN(values[0]):
		return s.Not().Below(values[0])
	case mode == branchGT && !math.IsNaN(values[0]):
		return s.Not().AtMost(values[0])
	case mode == branchNEQ:
		s = s.Not()
	}
	values = slices.DeleteFunc(values, func(x float64) bool { return math.IsNaN(x) || s.Type == program.Float32 && float64(float32(x)) != x })
	if len(values) == 0 {
		return s.AtMost(math.NaN())
	}
	if s.MissingYes {
		filled := filledFeature{s.Feature, values[0]}
		if _, made := f.copyPlaces[filled]; !made {
			f.copyPlaces[filled], f.copies = f.input.Shape[1]+len(f.copies), append(f.copies, filled)
		}
		s.Feature = f.copyPlaces[filled]
	}
	return s.Among(values)
}
