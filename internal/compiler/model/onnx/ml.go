package onnx

import (
	"math"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// Settings that several operators take.
const (
	mlTransform = "post_transform=NONE|SOFTMAX|LOGISTIC|SOFTMAX_ZERO|PROBIT "
	mlKernel    = "coefficients rho support_vectors kernel_params kernel_type=LINEAR|POLY|RBF|SIGMOID "
	mlNodes     = "nodes_featureids nodes_truenodeids nodes_falsenodeids nodes_missing_value_tracks_true nodes_hitrates nodes_modes "
	mlOldNodes  = mlNodes + "nodes_treeids nodes_nodeids nodes_values nodes_values_as_tensor nodes_hitrates_as_tensor base_values base_values_as_tensor "
)

// mlOperators is the domain ai.onnx.ml.
var mlOperators = map[string]operator{
	"ArrayFeatureExtractor": {"", one(arrayFeatureExtractor)},
	"Binarizer":             {"threshold", one(binarizer)},
	"CategoryMapper":        {"cats_int64s cats_strings default_int64 default_string", one(categoryMapper)},
	"FeatureVectorizer":     {"inputdimensions", one(featureVectorizer)},
	"Imputer":               {"imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64", one(imputer)},
	"LabelEncoder": {
		"classes_strings keys_floats keys_int64s keys_strings keys_tensor values_floats values_int64s values_strings values_tensor " +
			"default_float default_int64 default_string default_tensor", one(labelEncoder),
	},
	"LinearClassifier": {mlTransform + "coefficients intercepts multi_class classlabels_ints classlabels_strings", linearClassifier},
	"LinearRegressor":  {mlTransform + "coefficients intercepts targets", one(linearRegressor)},
	"Normalizer":       {"norm=MAX|L1|L2", one(normalizer)},
	"OneHotEncoder":    {"cats_int64s cats_strings zeros", one(oneHotEncoder)},
	"SVMClassifier":    {mlTransform + mlKernel + "vectors_per_class prob_a prob_b classlabels_ints classlabels_strings", svmClassifier},
	"SVMRegressor":     {mlTransform + mlKernel + "n_supports one_class", one(svmRegressor)},
	"Scaler":           {"offset scale", one(scaler)},
	"TreeEnsemble": {
		mlNodes + "nodes_splits nodes_trueleafs nodes_falseleafs membership_values tree_roots leaf_targetids leaf_weights n_targets " +
			"aggregate_function=0|1|2|3 post_transform=0|1|2|3|4", one(treeEnsemble),
	},
	"TreeEnsembleClassifier": {
		mlOldNodes + mlTransform + "class_treeids class_nodeids class_ids class_weights class_weights_as_tensor classlabels_int64s classlabels_strings",
		treeEnsembleClassifier,
	},
	"TreeEnsembleRegressor": {
		mlOldNodes + mlTransform + "target_treeids target_nodeids target_ids target_weights target_weights_as_tensor n_targets " +
			"aggregate_function=AVERAGE|SUM|MIN|MAX", one(treeEnsembleRegressor),
	},
	"ZipMap": {"classlabels_int64s classlabels_strings", one(zipMap)},
}

// A model's parameters are long lists, each element of which takes far less work than a node does.
const parametersForWork = 32

// parameters returns the first of some attributes that the node has, as a flat constant. It is the zero value if there is none.
func (c *call) parameters(names ...string) (v value) {
	for _, name := range names {
		switch a := c.attribute(name); {
		case a == nil:
			continue
		case a.tensor != nil:
			v = c.constant(a.tensor)
			v.tensor = v.Reshape(v.Len())
		case len(a.floats) > 0:
			v = plain(program.Constant(c.Builder, a.floats, len(a.floats)))
		case len(a.ints) > 0:
			v = plain(program.Constant(c.Builder, a.ints, len(a.ints)))
		case len(a.texts) > 0:
			v = value{tensor: c.count(len(a.texts)), element: typeString, labels: a.texts}
		default:
			continue
		}
		c.charge(v.Len() / parametersForWork)
		break
	}
	return v
}

// neededParameters is parameters for a list that has no default.
func (c *call) neededParameters(names ...string) value {
	v := c.parameters(names...)
	if !v.Valid() {
		program.Failf("it lacks the setting %s", names[0])
	}
	return v
}

// parametersAs returns a list in a type, or the single number otherwise if the node has none.
func (c *call) parametersAs(t program.Type, otherwise float64, names ...string) tensor {
	if v := c.parameters(names...); v.Valid() && v.Len() > 0 {
		return c.Cast(v.tensor, t)
	}
	return c.Scalar(t, otherwise).Reshape(1)
}

// featureRows returns an input as a matrix with a row for each sample. It holds float32, unless the input holds float64.
func (c *call) featureRows(i int) tensor {
	x := c.in(i).tensor
	if len(x.Shape) > 2 || x.Len() == 0 {
		program.Failf("its input must be a row of features or a matrix of them, and is %s", x)
	}
	if len(x.Shape) < 2 {
		x = x.Reshape(1, x.Len())
	}
	return c.floatsOf(x)
}

func (c *compiler) floatsOf(x tensor) tensor {
	if x.Type == program.Int64 {
		return c.Cast(x, program.Float32)
	}
	return x
}

func (c *compiler) asFloat(x tensor) value { return plain(c.Cast(x, program.Float32)) }

// postTransform maps each row of scores.
func (c *compiler) postTransform(name string, scores tensor) tensor {
	switch name {
	case "LOGISTIC":
		return c.Map(program.OpSigmoid, scores)
	case "SOFTMAX":
		return c.Softmax(scores, 1)
	case "SOFTMAX_ZERO": // a score of zero takes no part, and stays zero
		isZero := c.by(program.OpLessEqual, c.Map(program.OpAbs, scores), 1e-7)
		shares := c.Softmax(c.Map(program.OpWhere, isZero, c.Identity(program.OpMax, scores.Type), scores), 1)
		return c.Map(program.OpWhere, isZero, c.Scalar(scores.Type, 0), shares)
	case "PROBIT":
		return c.Cast(c.probit(c.Cast(scores, program.Float64)), scores.Type)
	}
	return scores
}

// probit uses Winitzki's approximation of the inverse of erf, as ONNX's reference and ONNX Runtime do.
func (c *compiler) probit(p tensor) tensor {
	const a = 0.147
	logarithm := c.Map(program.OpLog, c.by(program.OpMul, c.Map(program.OpMul, p, c.complement(p)), 4))
	v := c.by(program.OpAdd, c.by(program.OpMul, logarithm, 0.5), 2/(math.Pi*a))
	root := c.Map(program.OpSqrt, c.Map(program.OpSub, c.Map(program.OpMul, v, v), c.by(program.OpDiv, logarithm, a)))
	size := c.Map(program.OpSqrt, c.by(program.OpMul, c.Map(program.OpRelu, c.Map(program.OpSub, root, v)), 2))
	return c.Map(program.OpWhere, c.by(program.OpLess, p, 0.5), c.Map(program.OpNeg, size), size)
}

// complement returns 1 - p.
func (c *compiler) complement(p tensor) tensor { return c.Map(program.OpSub, c.Scalar(p.Type, 1), p) }

func (c *call) classLabels() value {
	return c.neededParameters("classlabels_strings", "classlabels_ints", "classlabels_int64s")
}

// labelsFor returns the class labels, and fails unless there is one for each column of scores.
func (c *call) labelsFor(scores tensor) value {
	labels := c.classLabels()
	if labels.Len() != scores.Shape[1] {
		program.Failf("it has %d labels for %d classes", labels.Len(), scores.Shape[1])
	}
	return labels
}

// bestLabel returns the label of the first class whose score is highest, for each row.
func (c *call) bestLabel(scores tensor) value {
	labels := c.labelsFor(scores)
	return labels.with(c.Take(labels.tensor, c.ArgMax(scores, 1).Reshape(scores.Shape[0])))
}

// classify returns a classifier's two outputs.
func (c *call) classify(scores tensor) []value {
	return []value{c.bestLabel(scores), c.transformed(scores)}
}

func (c *call) transformed(scores tensor) value {
	return c.asFloat(c.postTransform(c.text("post_transform", "NONE"), scores))
}

// bothSides turns the margin of the second of two classes into a score for each.
func (c *compiler) bothSides(margin tensor) tensor {
	signs := program.Generate(c.Builder, []int{2}, func(i int) int64 { return int64(2*i - 1) })
	return c.Map(program.OpMul, margin, c.Cast(signs, margin.Type))
}

// zipMap leaves the scores as they are: a record has them as an array, in the order of the classes.
func zipMap(c *call) value {
	x := c.featureRows(0)
	c.labelsFor(x)
	return c.asFloat(x)
}
