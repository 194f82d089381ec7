package onnx

import (
	"math"
	"slices"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// branchMode is a node's test, in the order in which TreeEnsemble numbers them.
type branchMode uint8

const (
	branchLEQ branchMode = iota
	branchLT
	branchGTE
	branchGT
	branchEQ
	branchNEQ
	branchMember
	branchLeaf
)

var branchNames = []string{"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF"}

// ensemble is the trees of any of the three operators.
type ensemble struct {
	nodes   []ensembleNode
	roots   []int
	targets int
	votes   int // that the file lists
}

type ensembleNode struct {
	mode             branchMode
	missingYes       bool
	feature, yes, no int
	values           []float64 // the threshold, or the members
	votes            []leafVote
}

// leafVote is what a leaf gives one target.
type leafVote struct {
	target int
	weight float64
}

const maxEnsembleTargets = 1 << 16

// parameterColumn returns a list that has an element for each of n nodes or leaves, or any number of them if n is negative.
func parameterColumn[T program.Element](c *call, n int, names ...string) (list []T) {
	if v := c.parameters(names...); v.Valid() {
		list = program.Values[T](c.Builder, v.tensor)
	}
	if n >= 0 && len(list) != n {
		program.Failf("%s has %d values, where %d belong", names[0], len(list), n)
	}
	return list
}

// indexBelow returns an index of the file, which must be less than n.
func indexBelow(n int, index int64, what string) int {
	if index < 0 || index >= int64(n) {
		program.Failf("it names %s %d, but there are %d", what, index, n)
	}
	return int(index)
}

// newEnsemble reads what all three operators have in common. The nodes are yet to be joined.
func (c *call) newEnsemble(targets int, modes []branchMode, thresholds []float64) *ensemble {
	if targets < 1 || targets > maxEnsembleTargets {
		program.Failf("it must have from 1 to %d targets or classes, and has %d", maxEnsembleTargets, targets)
	}
	e, width := &ensemble{nodes: make([]ensembleNode, len(modes)), targets: targets}, c.featureRows(0).Shape[1]
	var missing []int64
	if c.parameters("nodes_missing_value_tracks_true").Valid() {
		missing = parameterColumn[int64](c, len(modes), "nodes_missing_value_tracks_true")
	}
	for i, feature := range parameterColumn[int64](c, len(modes), "nodes_featureids") {
		if e.nodes[i].mode = modes[i]; modes[i] != branchLeaf {
			e.nodes[i].feature, e.nodes[i].values = indexBelow(width, feature, "feature"), thresholds[i:i+1]
			e.nodes[i].missingYes = len(missing) > 0 && missing[i] != 0
		}
	}
	return e
}

// ensembleByIDs reads the older two operators, whose nodes are named by a tree's ID and their own. A tree's first is its root.
// The settings of the leaves start with a prefix.
func (c *call) ensembleByIDs(targets int, prefix string) *ensemble {
	names := c.required("nodes_modes").texts
	modes := convert(len(names), func(i int) branchMode {
		mode := slices.Index(branchNames, names[i])
		if mode < 0 {
			program.Failf("the node mode %.40q is not supported", names[i])
		}
		return branchMode(mode)
	})
	e := c.newEnsemble(targets, modes, parameterColumn[float64](c, len(modes), "nodes_values", "nodes_values_as_tensor"))
	ids := func(n int, name string) []int64 { return parameterColumn[int64](c, n, name) }
	trees := ids(len(modes), "nodes_treeids")
	find := e.indexNodes(trees, ids(len(modes), "nodes_nodeids"))
	yes, no := ids(len(modes), "nodes_truenodeids"), ids(len(modes), "nodes_falsenodeids")
	for i, mode := range modes {
		if mode != branchLeaf {
			e.nodes[i].yes, e.nodes[i].no = find(trees[i], yes[i]), find(trees[i], no[i])
		}
	}
	weights := parameterColumn[float64](c, -1, prefix+"_weights", prefix+"_weights_as_tensor")
	e.votes = len(weights)
	trees, leaves := ids(len(weights), prefix+"_treeids"), ids(len(weights), prefix+"_nodeids")
	for i, target := range ids(len(weights), prefix+"_ids") {
		leaf := &e.nodes[find(trees[i], leaves[i])]
		leaf.votes = append(leaf.votes, leafVote{indexBelow(targets, target, prefix), weights[i]})
	}
	return e
}

// indexNodes sets the roots, and returns a function that gives a node's place. Nearly every node is as far from its root as its
// ID says, so only the others are kept in a map, which for millions of nodes would take seconds.
func (e *ensemble) indexNodes(trees, ids []int64) (find func(tree, id int64) int) {
	roots, others := map[int64]int64{}, map[[2]int64]int{}
	place := func(tree, id int64) (at int, found bool) {
		if at := roots[tree] + id; at >= 0 && at < int64(len(ids)) && trees[at] == tree && ids[at] == id {
			return int(at), true
		}
		at, found = others[[2]int64{tree, id}]
		return at, found
	}
	for i, tree := range trees {
		if _, rooted := roots[tree]; !rooted {
			e.roots, roots[tree] = append(e.roots, i), int64(i)
		}
		if at, found := place(tree, ids[i]); !found {
			others[[2]int64{tree, ids[i]}] = i
		} else if at != i {
			program.Failf("tree %d has two nodes with the ID %d", tree, ids[i])
		}
	}
	return func(tree, id int64) int {
		at, found := place(tree, id)
		if !found {
			program.Failf("tree %d has no node %d", tree, id)
		}
		return at
	}
}

func (c *call) baseValues(x tensor, targets int) tensor {
	base := c.parametersAs(x.Type, 0, "base_values", "base_values_as_tensor")
	if base.Len() != 1 && base.Len() != targets {
		program.Failf("it has %d base values for %d targets or classes", base.Len(), targets)
	}
	return c.Broadcast(base, targets)
}

func treeEnsembleRegressor(c *call) value {
	x, e := c.featureRows(0), c.ensembleByIDs(c.int("n_targets", 1), "target")
	return c.transformed(c.aggregateTrees(e, x, c.text("aggregate_function", "SUM"), c.baseValues(x, e.targets)))
}

// treeEnsembleClassifier follows the exporters' convention for two classes: if the leaves all name one of them, their sum is the
// score of the second. It is a probability if no weight is negative and no transform makes one, and otherwise a margin.
func treeEnsembleClassifier(c *call) []value {
	x, e := c.featureRows(0), c.ensembleByIDs(c.classLabels().Len(), "class")
	base, classes := c.baseValues(x, e.targets), parameterColumn[int64](c, -1, "class_ids")
	if e.targets != 2 || len(classes) == 0 || slices.Min(classes) != slices.Max(classes) {
		return c.classify(c.aggregateTrees(e, x, "SUM", base))
	}
	transform := c.text("post_transform", "NONE")
	isProbability := transform == "NONE" || transform == "PROBIT"
	for _, n := range e.nodes {
		for i, vote := range n.votes {
			n.votes[i].target, isProbability = 0, isProbability && vote.weight >= 0
		}
	}
	e.targets = 1
	score := c.aggregateTrees(e, x, "SUM", c.Slice(base, 0, int(classes[0]), 1, 1))
	if isProbability {
		return c.classify(c.Concat(1, c.complement(score), score))
	}
	return c.classify(c.bothSides(score))
}

// treeEnsemble lists its splits and its leaves apart, and names each by its place.
func treeEnsemble(c *call) value {
	numbers := parameterColumn[int64](c, -1, "nodes_modes")
	splits := len(numbers)
	modes := convert(splits, func(i int) branchMode { return branchMode(indexBelow(int(branchLeaf), numbers[i], "node mode")) })
	e := c.newEnsemble(c.int("n_targets", 1), modes, parameterColumn[float64](c, splits, "nodes_splits"))
	weights := parameterColumn[float64](c, -1, "leaf_weights")
	for i, target := range parameterColumn[int64](c, len(weights), "leaf_targetids") {
		e.nodes = append(e.nodes, ensembleNode{mode: branchLeaf, votes: []leafVote{{indexBelow(e.targets, target, "target"), weights[i]}}})
	}
	children := func(side string) []int {
		places, isLeaf := parameterColumn[int64](c, splits, "nodes_"+side+"nodeids"), parameterColumn[int64](c, splits, "nodes_"+side+"leafs")
		return convert(splits, func(i int) int {
			if isLeaf[i] != 0 {
				return splits + indexBelow(len(weights), places[i], "leaf")
			}
			return indexBelow(splits, places[i], "node")
		})
	}
	yes, no, members := children("true"), children("false"), parameterColumn[float64](c, -1, "membership_values")
	for i, mode := range modes {
		if e.nodes[i].yes, e.nodes[i].no = yes[i], no[i]; mode != branchMember {
			continue
		}
		if len(members) == 0 {
			program.Failf("membership_values has too few sets")
		}
		end := slices.IndexFunc(members, math.IsNaN)
		if end < 0 {
			end = len(members)
		}
		e.nodes[i].values, members = members[:end], members[min(end+1, len(members)):]
	}
	for _, root := range parameterColumn[int64](c, -1, "tree_roots") {
		e.roots = append(e.roots, indexBelow(splits, root, "node"))
	}
	x := c.featureRows(0)
	aggregate := []string{"AVERAGE", "SUM", "MIN", "MAX"}[indexBelow(4, int64(c.int("aggregate_function", 1)), "aggregate_function")]
	transform := []string{"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"}[indexBelow(5, int64(c.int("post_transform", 0)), "post_transform")]
	return c.real(0).with(c.postTransform(transform, c.aggregateTrees(e, x, aggregate, c.Identity(program.OpAdd, x.Type, e.targets))))
}
