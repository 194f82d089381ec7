package trees

import (
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

func (f *lightgbmFile) compile() *Model {
	if version := f.header["version"]; version != "v2" && version != "v3" && version != "v4" {
		program.Failf("its format has the version %.40q, and only v2 to v4 are supported", version)
	}
	b := &program.Builder{}
	count, outputs := f.header.whole("max_feature_idx", 0, maxFeatures-1)+1, f.header.whole("num_tree_per_iteration", 1, maxOutputs)
	if len(f.trees)%outputs != 0 {
		program.Failf("its %d trees are not %d for each iteration", len(f.trees), outputs)
	}
	link, names := lightgbmLink(f.header["objective"]), f.featureNames(count)
	forest := lightgbmForest{featureSet: featureSet{own: count}, category: derivation{apply: lightgbmCategory}, nonzero: derivation{apply: zeroAsNaN}}
	sections, trees := make([]section, len(f.trees)), make([]program.Tree, len(f.trees))
	for i, text := range f.trees {
		s := sectionOf(text)
		if trees[i] = (program.Tree{Nodes: forest.nodes(s), FirstOutput: i % outputs}); s["is_linear"] == "1" {
			sections[i] = s
		}
	}
	input := b.Input(program.Float64, count)
	features := forest.tensor(b, encode(b, input, f.columns(count), names), &forest.category, &forest.nonzero)
	sums := b.Identity(program.OpAdd, program.Float64, outputs)
	if slices.ContainsFunc(sections, func(s section) bool { return s != nil }) {
		sums = sumLinearTrees(b, features, count, trees, sections, sums)
	} else {
		sums = b.SumTrees(features, trees, sums)
	}
	if _, average := f.header["average_output"]; average && len(trees) > 0 {
		sums = b.Map(program.OpDiv, sums, b.Scalar(program.Float64, float64(len(trees)/outputs)))
	}
	return newModel(b, input, link(b, sums), names)
}

// featureNames returns nil for the names that LightGBM makes up.
func (f *lightgbmFile) featureNames(count int) []string {
	names := f.header.words("feature_names", count)
	for i, name := range names {
		if name != "Column_"+strconv.Itoa(i) {
			return names
		}
	}
	return nil
}

// lightgbmLink takes an objective's name and its settings, such as "binary sigmoid:1".
func lightgbmLink(objective string) function {
	name, settings, _ := strings.Cut(objective, " ")
	switch name {
	case "regression", "regression_l1", "fair", "quantile", "mape":
		if settings == "sqrt" { // it was trained on the square roots of the labels
			return func(b *program.Builder, x program.Tensor) program.Tensor {
				return b.Map(program.OpMul, x, b.Map(program.OpAbs, x))
			}
		}
		return identity
	case "huber", "lambdarank", "rank_xendcg", "custom", "": // the last two have a function of the user's, and give raw scores
		return identity
	case "poisson", "gamma", "tweedie":
		return mapping(program.OpExp)
	case "cross_entropy", "xentropy":
		return mapping(program.OpSigmoid)
	case "cross_entropy_lambda", "xentlambda":
		return softplus
	case "multiclass":
		return softmax
	case "binary", "multiclassova":
		_, text, _ := strings.Cut(settings, "sigmoid:")
		text, _, _ = strings.Cut(text, " ")
		slope := parseNumber("the objective's sigmoid", text)
		return func(b *program.Builder, x program.Tensor) program.Tensor {
			if slope != 1 {
				x = b.Map(program.OpMul, x, b.Scalar(x.Type, slope))
			}
			return b.Map(program.OpSigmoid, x)
		}
	}
	program.Failf("its objective %.80q is not supported", name)
	return nil
}

// lightgbmZero is the greatest magnitude that LightGBM reads as zero.
const lightgbmZero = float64(float32(1e-35))

// lightgbmCategory converts as C does to an int, toward zero. No lower number is a category, nor is NaN.
func lightgbmCategory(b *program.Builder, x program.Tensor) program.Tensor {
	none := b.Scalar(x.Type, -1)
	return b.Map(program.OpWhere, b.Map(program.OpLess, none, x), b.Map(program.OpFloor, b.Map(program.OpAbs, x)), none)
}

func zeroAsNaN(b *program.Builder, x program.Tensor) program.Tensor {
	isZero := b.Map(program.OpLessEqual, b.Map(program.OpAbs, x), b.Scalar(x.Type, lightgbmZero))
	return b.Map(program.OpWhere, isZero, b.Scalar(x.Type, math.NaN()), x)
}

// The bits of a split's decision_type. With neither of the last two, NaN counts as zero.
const (
	isCategorical = 1 << iota
	defaultsLeft
	zeroIsMissing // and so is NaN
	nanIsMissing
)

// lightgbmForest is what a model's trees share while they are read.
type lightgbmForest struct {
	featureSet
	category, nonzero derivation
	count             nodeCount
}

// nodes returns a tree's splits, and then its leaves.
func (f *lightgbmForest) nodes(s section) []program.Node {
	leaves := s.whole("num_leaves", 1, maxNodes)
	values, splits := s.numbers("leaf_value", leaves), leaves-1
	f.count.add(splits + leaves)
	nodes := make([]program.Node, splits+leaves)
	for i := range values {
		nodes[splits+i].Leaf = values[i : i+1]
	}
	if splits == 0 {
		return nodes
	}
	child := func(what string, x float64) int { // a leaf is given as its complement
		if at := whole(what, x, -leaves, splits-1); at >= 0 {
			return at
		}
		return splits + ^int(x)
	}
	features, thresholds, decisions := s.numbers("split_feature", splits), s.numbers("threshold", splits), s.numbers("decision_type", splits)
	left, right, sets := s.numbers("left_child", splits), s.numbers("right_child", splits), f.sets(s, splits)
	for i := range splits {
		split := Split{
			Type: program.Float64, Feature: whole("split_feature", features[i], 0, f.own-1),
			Yes: child("left_child", left[i]), No: child("right_child", right[i]),
		}
		if decision := whole("decision_type", decisions[i], 0, nanIsMissing|defaultsLeft|isCategorical); decision&isCategorical == 0 {
			nodes[i] = f.numeric(split, thresholds[i], decision)
		} else {
			members := sets[whole("a categorical split's threshold", thresholds[i], 0, len(sets)-1)]
			f.count.add(len(members))
			split.Feature = f.derive(&f.category, split.Feature)
			nodes[i] = split.Among(members)
		}
	}
	return nodes
}

func (f *lightgbmForest) numeric(split Split, threshold float64, decision int) program.Node {
	// Everything that is read as zero must go the way that zero goes.
	zeroLeft := threshold >= 0
	if zeroLeft {
		threshold = max(threshold, lightgbmZero)
	} else {
		threshold = min(threshold, math.Nextafter(-lightgbmZero, -1))
	}
	split.MissingYes = zeroLeft
	if decision&(zeroIsMissing|nanIsMissing) != 0 {
		split.MissingYes = decision&defaultsLeft != 0
	}
	if decision&zeroIsMissing != 0 && split.MissingYes != zeroLeft {
		split.Feature = f.derive(&f.nonzero, split.Feature)
	}
	return split.AtMost(threshold)
}

// sets returns the members of a tree's categorical splits, which the file has as bits of 32-bit words.
func (f *lightgbmForest) sets(s section, splits int) [][]float64 {
	sets := make([][]float64, s.whole("num_cat", 0, splits))
	if len(sets) == 0 {
		return nil
	}
	bounds := s.numbers("cat_boundaries", len(sets)+1)
	words, total := s.numbers("cat_threshold", whole("cat_boundaries", bounds[len(sets)], 0, math.MaxInt32)), f.count
	for i := range sets {
		first := whole("cat_boundaries", bounds[i], 0, len(words))
		for at, word := range words[first:whole("cat_boundaries", bounds[i+1], first, len(words))] {
			for rest := uint32(whole("cat_threshold", word, 0, math.MaxUint32)); rest != 0; rest &= rest - 1 {
				total.add(1)
				sets[i] = append(sets[i], float64(32*at+bits.TrailingZeros32(rest)))
			}
		}
	}
	return sets
}
