package trees

import (
	"math"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

const saveXGBoost = `save the model with XGBoost's booster.save_model("model.json")`

// xgboostFile is what prediction needs of a file. Its fields are named after the file's keys.
type xgboostFile struct {
	version       []float64
	parameters    map[string]string // learner_model_param
	objective     string
	featureNames  []string
	booster       string
	hasModel      bool
	trees         []xgboostTree
	parallelTrees string    // num_parallel_tree: the trees of one round for each output
	treeInfo      []float64 // each tree's output
	weightDrop    []float64 // each tree's factor, if it was trained with dropout
	weights       []float64 // of gblinear: for each feature and then for the bias, one for each output
	columns       []categories
	bestIteration string // set by early stopping

	nodes nodeCount
}

// xgboostTree is a tree whose categorical splits have yet to be given their derived features.
type xgboostTree struct {
	nodes       []program.Node
	categorical []categoricalSplit
}

type categoricalSplit struct {
	Split
	node    int
	members []float64
}

func readXGBoost(d decoder) *xgboostFile {
	if d.peek() == '[' {
		program.Failf("it is a JSON array, such as dump_model writes, which lacks the objective and the base score; %s", saveXGBoost)
	}
	if d.peek() != '{' {
		program.Failf("it is not JSON; %s", saveXGBoost)
	}
	f := &xgboostFile{}
	members(d, map[string]func(){
		"version": func() {
			if d.peek() == '[' {
				f.version = numbers(d, 64, nil)
			} else {
				skip(d)
			}
		},
		"learner": func() { f.readLearner(d) },
		"tree_info": func() {
			program.Failf(`it is what LightGBM's dump_model gives; save the model with booster.save_model("model.txt")`)
		},
	})
	switch d.end(); {
	case f.booster == "":
		program.Failf("it is no XGBoost model; %s", saveXGBoost)
	case !f.hasModel:
		program.Failf("it has only XGBoost's settings, as save_config gives them; %s", saveXGBoost)
	}
	return f
}

func (f *xgboostFile) readLearner(d decoder) {
	members(d, map[string]func(){
		"learner_model_param": func() { f.parameters = readParameters(d) },
		"objective":           func() { members(d, map[string]func(){"name": func() { f.objective = d.string() }}) },
		"attributes":          func() { members(d, map[string]func(){"best_iteration": func() { f.bestIteration = d.string() }}) },
		"feature_names": func() {
			d.array(func() {
				f.featureNames = append(f.featureNames, strings.Clone(d.string()))
				whole("the number of feature names", float64(len(f.featureNames)), 0, maxFeatures)
			})
		},
		"gradient_booster": func() {
			model := func() { f.readModel(d) }
			members(d, map[string]func(){
				"name":        func() { f.booster = d.string() },
				"model":       model,
				"gbtree":      func() { members(d, map[string]func(){"model": model}) }, // of the booster dart
				"weight_drop": func() { f.weightDrop = numbers(d, 32, nil) },
			})
		},
	})
}

// readParameters returns those that prediction needs. XGBoost writes each as a string.
func readParameters(d decoder) map[string]string {
	parameters := map[string]string{}
	d.object(func(key string) {
		switch key {
		case "base_score", "num_class", "num_feature", "num_target":
			parameters[key] = d.string()
		default:
			skip(d)
		}
	})
	return parameters
}

func (f *xgboostFile) readModel(d decoder) {
	f.hasModel = true
	members(d, map[string]func(){
		"gbtree_model_param": func() { members(d, map[string]func(){"num_parallel_tree": func() { f.parallelTrees = d.string() }}) },
		"tree_info":          func() { f.treeInfo = numbers(d, 64, nil) },
		"weight_drop":        func() { f.weightDrop = numbers(d, 32, nil) },
		"weights":            func() { f.weights = numbers(d, 32, nil) },
		"cats":               func() { members(d, map[string]func(){"enc": func() { d.array(func() { f.readColumn(d) }) }}) },
		"trees": func() {
			var t xgboostArrays
			d.array(func() {
				t.read(d)
				f.nodes.add(len(t.left) + len(t.categories))
				f.trees = append(f.trees, t.tree())
				whole("the number of trees", float64(len(f.trees)), 0, maxTrees)
			})
		},
	})
}

// The types of categories whose values XGBoost stores as signed numbers of the same width, with that width.
var unsignedCategoryBits = map[float64]int{12: 16, 14: 32, 16: 64}

// readColumn reads a feature's categories: numbers, or the bytes of texts and the offsets at which those start.
func (f *xgboostFile) readColumn(d decoder) {
	var values, offsets []float64
	var kind float64
	members(d, map[string]func(){
		"values":  func() { values = numbers(d, 64, nil) },
		"offsets": func() { offsets = numbers(d, 64, nil) },
		"type":    func() { kind = d.number(64) },
	})
	f.nodes.add(len(offsets))
	var c categories
	if len(offsets) == 0 {
		for i, value := range values {
			if bits, unsigned := unsignedCategoryBits[kind]; unsigned && value < 0 {
				values[i] += math.Ldexp(1, bits)
			}
		}
		c.numbers = values
	}
	for i := 1; i < len(offsets); i++ {
		first := whole("offsets", offsets[i-1], 0, len(values))
		var text []byte
		for _, value := range values[first:whole("offsets", offsets[i], first, len(values))] {
			text = append(text, byte(int(value)))
		}
		c.texts = append(c.texts, string(text))
	}
	f.columns = append(f.columns, c)
	whole("the number of features with categories", float64(len(f.columns)), 0, maxFeatures)
}

// xgboostArrays is one tree as the file has it. Its memory is used again for the next.
type xgboostArrays struct {
	left, right, features, conditions, defaultLeft, splitTypes []float64 // by node
	baseWeights, leafWeights                                   []float64
	categoryNodes, segments, sizes                             []float64 // by categorical split
	categories                                                 []float64
	leafSize                                                   int
}

func (t *xgboostArrays) read(d decoder) {
	arrays := map[string]*[]float64{
		"left_children": &t.left, "right_children": &t.right, "split_indices": &t.features, "split_conditions": &t.conditions,
		"default_left": &t.defaultLeft, "split_type": &t.splitTypes, "base_weights": &t.baseWeights, "leaf_weights": &t.leafWeights,
		"categories_nodes": &t.categoryNodes, "categories_segments": &t.segments, "categories_sizes": &t.sizes, "categories": &t.categories,
	}
	for _, array := range arrays {
		*array = (*array)[:0]
	}
	t.leafSize = 1
	d.object(func(key string) {
		switch array := arrays[key]; {
		case key == "split_conditions" || key == "base_weights" || key == "leaf_weights":
			*array = numbers(d, 32, *array)
		case array != nil:
			*array = numbers(d, 64, *array)
		case key == "tree_param":
			members(d, map[string]func(){"size_leaf_vector": func() { t.leafSize = max(parseWhole("size_leaf_vector", d.string(), 0, maxOutputs), 1) }})
		default:
			skip(d)
		}
	})
}

// tree converts every node. One that pruning has deleted is a leaf that no split leads to.
func (t *xgboostArrays) tree() xgboostTree {
	n := len(t.left)
	if n == 0 || len(t.right) != n || len(t.features) != n || len(t.conditions) != n || len(t.defaultLeft) != n ||
		len(t.segments) != len(t.categoryNodes) || len(t.sizes) != len(t.categoryNodes) {
		program.Failf("a tree's arrays are absent or differ in length")
	}
	tree := xgboostTree{nodes: make([]program.Node, n)}
	var values []float64
	for at := range n {
		if t.left[at] != -1 {
			tree.nodes[at] = t.split(at).Below(t.conditions[at])
			continue
		}
		values = append(values, t.leaf(at)...)
		if len(values) > max(n, len(t.baseWeights), len(t.leafWeights)) {
			program.Failf("a tree has more leaves than weights")
		}
	}
	for at := range n {
		if t.left[at] == -1 {
			tree.nodes[at].Leaf, values = values[:t.leafSize], values[t.leafSize:]
		}
	}
	tree.categorical = t.categoricalSplits()
	return tree
}

func (t *xgboostArrays) split(at int) Split {
	return Split{
		Type: program.Float32, Feature: whole("split_indices", t.features[at], 0, maxFeatures), MissingYes: t.defaultLeft[at] != 0,
		Yes: whole("left_children", t.left[at], 0, len(t.left)-1), No: whole("right_children", t.right[at], 0, len(t.left)-1),
	}
}

func (t *xgboostArrays) leaf(at int) []float64 {
	if t.leafSize == 1 {
		return t.conditions[at : at+1]
	}
	weights, row := t.baseWeights, float64(at)
	if len(t.leafWeights) > 0 { // from XGBoost 3.2 on
		weights, row = t.leafWeights, t.right[at]
	}
	return weights[whole("a leaf's row of weights", row, 0, len(weights)/t.leafSize-1)*t.leafSize:][:t.leafSize]
}

// categoricalSplits returns splits whose members go right.
func (t *xgboostArrays) categoricalSplits() (splits []categoricalSplit) {
	listed, end := 0, 0
	for at, kind := range t.splitTypes {
		if kind == 0 {
			continue
		}
		if listed == len(t.categoryNodes) || t.categoryNodes[listed] != float64(at) || at >= len(t.left) {
			program.Failf("a categorical split has no categories")
		}
		first := whole("categories_segments", t.segments[listed], end, len(t.categories))
		end = first + whole("categories_sizes", t.sizes[listed], 0, len(t.categories)-first)
		if listed++; t.left[at] == -1 { // pruned
			continue
		}
		s := categoricalSplit{Split: t.split(at).Not(), node: at}
		for _, category := range t.categories[first:end] {
			s.members = append(s.members, float64(whole("categories", category, 0, 1<<24-1)))
		}
		splits = append(splits, s)
	}
	return splits
}
