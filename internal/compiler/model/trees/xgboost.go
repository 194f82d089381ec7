package trees

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

func (f *xgboostFile) compile() *Model {
	b := &program.Builder{}
	outputs := 1
	for _, name := range []string{"num_class", "num_target"} {
		if text, given := f.parameters[name]; given {
			outputs = max(outputs, parseWhole(name, text, 0, maxOutputs))
		}
	}
	link := f.link()
	input, features := f.input(b, parseWhole("num_feature", f.parameters["num_feature"], 1, maxFeatures))
	margin := link.inverse(b, f.baseScore(b, outputs))
	switch f.booster {
	case "gbtree", "dart":
		margin = f.sumTrees(b, features, margin)
	case "gblinear":
		margin = f.sumWeights(b, features, margin)
	default:
		program.Failf("its booster %.80q is not supported", f.booster)
	}
	m := newModel(b, input, link.apply(b, margin), f.featureNames)
	m.Warning = f.earlyStoppingWarning()
	return m
}

// earlyStoppingWarning tells of trees after the best round. Booster.predict uses them, but the scikit-learn classes do not.
func (f *xgboostFile) earlyStoppingWarning() string {
	best, err := strconv.Atoi(f.bestIteration)
	parallel, _ := strconv.Atoi(f.parallelTrees) // absent before XGBoost 1.6
	trees := 0
	for _, output := range f.treeInfo {
		if output == 0 {
			trees++
		}
	}
	rounds := trees / max(parallel, 1)
	if err != nil || best < 0 || best >= rounds-1 {
		return ""
	}
	return fmt.Sprintf("early stopping chose %d of its %d rounds, but all are used, as in Booster.predict; to match XGBClassifier and XGBRegressor, "+
		"save model.get_booster()[:%[1]d], or [:%[2]d] to keep all without this warning", best+1, rounds)
}

func (f *xgboostFile) savedBefore(version ...float64) bool {
	return slices.Compare(f.version, version) < 0
}

// link returns the objective's link function, as it was in the version that saved the model.
func (f *xgboostFile) link() link {
	switch f.objective {
	case "reg:squarederror", "reg:linear", "reg:squaredlogerror", "reg:pseudohubererror", "reg:absoluteerror",
		"rank:pairwise", "rank:ndcg", "rank:map":
		return link{identity, identity}
	case "binary:logistic", "reg:logistic":
		return link{mapping(program.OpSigmoid), logit}
	case "binary:logitraw":
		if f.savedBefore(1, 3, 1) {
			return link{identity, logit}
		}
		return link{identity, identity}
	case "binary:hinge":
		return link{isPositive, identity}
	case "count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft":
		return link{mapping(program.OpExp), mapping(program.OpLog)}
	case "multi:softprob":
		return link{softmax, identity}
	case "multi:softmax":
		return link{bestClass, identity}
	case "reg:quantileerror":
		if f.savedBefore(3, 4) {
			return link{identity, identity}
		}
		return link{ascending, identity}
	case "reg:expectileerror":
		return link{expectiles, expectileGaps}
	}
	program.Failf("its objective %.80q is not supported", f.objective)
	return link{}
}

// baseScore reads one number for all outputs, or from XGBoost 3.1 on a list with one for each.
func (f *xgboostFile) baseScore(b *program.Builder, outputs int) program.Tensor {
	d := &jsonDecoder{text: "[" + strings.Trim(f.parameters["base_score"], "[]") + "]"}
	var scores []float64
	if program.Try(func() { scores = numbers(d, 32, nil); d.end() }) != nil || len(scores) != 1 && len(scores) != outputs {
		program.Failf("its base_score %.80q is not a number for each of its %d outputs", f.parameters["base_score"], outputs)
	}
	return b.Broadcast(b.Cast(program.Constant(b, scores, len(scores)), program.Float32), outputs)
}

// input returns the model's input, and the Float32 features that its trees know. As in XGBoost, a value that is none of a
// column's categories is an error.
func (f *xgboostFile) input(b *program.Builder, count int) (input, features program.Tensor) {
	if len(f.columns) > count {
		program.Failf("it has categories for %d features, but there are %d", len(f.columns), count)
	}
	columns, kind := map[int]categories{}, program.Float32
	for feature, c := range f.columns {
		if c.needCodes() {
			columns[feature] = c
		}
		if slices.ContainsFunc(c.numbers, func(x float64) bool { return x >= 1<<24 || x <= -1<<24 }) {
			kind = program.Float64 // a float32 would merge it with its neighbours
		}
	}
	input = b.Input(kind, count)
	features = encode(b, input, columns, f.featureNames)
	for _, feature := range slices.Sorted(maps.Keys(columns)) {
		missing := func(t program.Tensor) program.Tensor { return b.IsNaN(pick(b, t, []int{feature})) }
		b.Require(b.Map(program.OpEqual, missing(input), missing(features)),
			fmt.Sprintf("feature %s is none of the categories on which the model was trained", featureName(f.featureNames, feature)))
	}
	return input, f.withMissingCodes(b, b.Cast(features, program.Float32))
}

// withMissingCodes reads -1 as missing in the columns of text, since that is the code that pandas gives a missing value.
func (f *xgboostFile) withMissingCodes(b *program.Builder, features program.Tensor) program.Tensor {
	if !slices.ContainsFunc(f.columns, func(c categories) bool { return len(c.texts) > 0 }) {
		return features
	}
	codes := program.Generate(b, features.Shape, func(i int) float32 {
		if i < len(f.columns) && len(f.columns[i].texts) > 0 {
			return -1
		}
		return float32(math.NaN())
	})
	return b.Map(program.OpWhere, b.Map(program.OpEqual, features, codes), b.Scalar(program.Float32, math.NaN()), features)
}

// missingCategory stands for NaN in a categorical feature, so that a split's members can include it.
const missingCategory = -2

// xgboostCategory drops the fraction. No negative number is a category.
func xgboostCategory(b *program.Builder, x program.Tensor) program.Tensor {
	category := b.Map(program.OpMax, b.Map(program.OpFloor, x), b.Scalar(x.Type, -1))
	return b.Map(program.OpWhere, b.Map(program.OpEqual, x, x), category, b.Scalar(x.Type, missingCategory))
}

func (f *xgboostFile) sumTrees(b *program.Builder, features, margin program.Tensor) program.Tensor {
	if len(f.treeInfo) != len(f.trees) || len(f.weightDrop) != len(f.trees) && (len(f.weightDrop) > 0 || f.booster == "dart") {
		program.Failf("it has %d trees, but tree_info or weight_drop has another length", len(f.trees))
	}
	set, category := featureSet{own: features.Len()}, &derivation{apply: xgboostCategory}
	trees := make([]program.Tree, len(f.trees))
	for i, tree := range f.trees {
		for _, n := range tree.nodes {
			whole("split_indices", float64(n.Feature), 0, set.own-1)
			for j := 0; j < len(n.Leaf) && len(f.weightDrop) > 0; j++ {
				n.Leaf[j] *= f.weightDrop[i]
			}
		}
		for _, s := range tree.categorical {
			if s.Feature = set.derive(category, s.Feature); s.MissingYes {
				s.members = append(s.members, missingCategory)
			}
			tree.nodes[s.node] = s.Among(s.members)
		}
		trees[i] = program.Tree{Nodes: tree.nodes, FirstOutput: whole("tree_info", f.treeInfo[i], 0, margin.Len()-1)}
	}
	return b.SumTrees(set.tensor(b, features, category), trees, margin)
}

// sumWeights is the booster gblinear, to which a missing value adds nothing. It gives every output the first base score.
func (f *xgboostFile) sumWeights(b *program.Builder, features, margin program.Tensor) program.Tensor {
	count, outputs := features.Len(), margin.Len()
	weights := b.Cast(program.Constant(b, f.weights, count+1, outputs), program.Float32)
	bias := b.Map(program.OpAdd, b.Slice(weights, 0, count, 1, 1), pick(b, margin, []int{0}))
	present := b.Map(program.OpWhere, b.IsNaN(features), b.Scalar(program.Float32, 0), features)
	return b.MatMul(present.Reshape(1, count), b.Slice(weights, 0, 0, count, 1), bias).Reshape(outputs)
}

func parseWhole(what, text string, least, most int) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		program.Failf("%s is %.40q, where a whole number belongs", what, text)
	}
	return whole(what, float64(n), least, most)
}
