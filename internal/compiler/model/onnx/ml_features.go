package onnx

import (
	"math"
	"slices"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// perFeature returns a list of one number, or of one for each place along x's last axis.
func (c *call) perFeature(x tensor, otherwise float64, names ...string) tensor {
	list := c.parametersAs(x.Type, otherwise, names...)
	if list.Len() == 1 {
		return list.Reshape()
	}
	if len(x.Shape) == 0 || x.Shape[len(x.Shape)-1] != list.Len() {
		program.Failf("%s has %d values, which do not suit an input of %s", names[0], list.Len(), x)
	}
	return list
}

func scaler(c *call) value {
	x := c.floatsOf(c.in(0).tensor)
	return c.asFloat(c.Map(program.OpMul, c.Map(program.OpSub, x, c.perFeature(x, 0, "offset")), c.perFeature(x, 1, "scale")))
}

func normalizer(c *call) value {
	x := c.featureRows(0)
	var norm tensor
	switch c.text("norm", "MAX") {
	case "MAX":
		norm = c.Reduce(program.OpMax, c.Map(program.OpAbs, x), 1)
	case "L1":
		norm = reduceL1(c, x, []int{1})
	default:
		norm = reduceL2(c, x, []int{1})
	}
	return c.asFloat(c.dividedByNorm(x, norm).Reshape(c.in(0).Shape...))
}

func imputer(c *call) value {
	x, imputed, replaced := c.in(0), "imputed_value_floats", "replaced_value_float"
	if x.Type == program.Int64 {
		imputed, replaced = "imputed_value_int64s", "replaced_value_int64"
	}
	c.neededParameters(imputed)
	missing := c.matches(x.tensor, c.parametersAs(x.Type, 0, replaced).Reshape())
	return x.with(c.Map(program.OpWhere, missing, c.perFeature(x.tensor, 0, imputed), x.tensor))
}

// matches compares x with some constants for equality, by which NaN matches NaN.
func (c *compiler) matches(x, keys tensor) tensor {
	equal := c.Map(program.OpEqual, x, keys)
	if !slices.ContainsFunc(program.Values[float64](c.Builder, keys), math.IsNaN) {
		return equal
	}
	return c.Map(program.OpWhere, c.IsNaN(keys), c.IsNaN(x), equal)
}

func binarizer(c *call) value {
	x := c.floatsOf(c.in(0).tensor)
	return c.in(0).with(c.Cast(c.Map(program.OpLess, c.Scalar(x.Type, c.float("threshold", 0)), x), c.in(0).Type))
}

// arrayFeatureExtractor picks places along the last axis. A vector counts as a matrix of one row.
func arrayFeatureExtractor(c *call) value {
	x, index := c.data(0), c.in(1).Reshape(c.in(1).Len())
	if len(x.Shape) == 0 || index.Type != program.Int64 {
		program.Failf("%s cannot index %s", index, x.tensor)
	}
	outer, width := x.Shape[:len(x.Shape)-1], x.Shape[len(x.Shape)-1]
	if len(outer) == 0 {
		outer = []int{1}
	}
	inside := c.Map(program.OpAnd, c.Not(c.by(program.OpLess, index, 0)), c.by(program.OpLess, index, float64(width)))
	c.Require(inside, "an index of ArrayFeatureExtractor is out of range")
	if rows := program.Elements(outer); rows != 1 {
		index = c.Map(program.OpAdd, c.by(program.OpMul, c.count(rows), float64(width)).Reshape(rows, 1), index)
	}
	return x.with(c.Take(x.tensor, index).Reshape(append(slices.Clone(outer), c.in(1).Len())...))
}

// featureVectorizer cuts each input to its stated width, or fills it up with zeros.
func featureVectorizer(c *call) value {
	widths := c.ints("inputdimensions")
	if len(widths) != len(c.inputs) {
		program.Failf("inputdimensions has %d values for %d inputs", len(widths), len(c.inputs))
	}
	var parts []tensor
	for i, width := range widths {
		x := c.Cast(c.featureRows(i), program.Float32)
		kept := min(width, x.Shape[1])
		parts = append(parts, c.Slice(x, 1, 0, kept, 1), c.Identity(program.OpAdd, x.Type, x.Shape[0], width-kept))
	}
	return plain(c.Concat(1, parts...))
}

// placeAmong returns, for each element of x, the place of the last key that it matches, or -1.
func (c *compiler) placeAmong(x, keys value) tensor {
	if (x.element == typeString) != (keys.element == typeString) || x.Type != keys.Type && (x.Type == program.Int64 || keys.Type == program.Int64) {
		program.Failf("its input holds %v, and its keys %v", x.element, keys.element)
	}
	if x.element != typeString {
		matches := c.matches(x.Reshape(x.Len(), 1), c.Cast(keys.tensor, x.Type))
		places := c.Map(program.OpWhere, matches, c.count(keys.Len()), c.Scalar(program.Int64, -1))
		return c.Reduce(program.OpMax, places, 1).Reshape(x.Shape...)
	}
	after := map[string]int64{} // one more than the place, so that an absent text gives 0
	for i, key := range program.Values[int64](c.Builder, keys.tensor) {
		after[keys.labels[key]] = int64(i + 1)
	}
	return c.Take(program.Generate(c.Builder, []int{len(x.labels)}, func(i int) int64 { return after[x.labels[i]] - 1 }), x.tensor)
}

func oneHotEncoder(c *call) value {
	x, categories := c.data(0), c.neededParameters("cats_int64s", "cats_strings")
	if x.element != typeString {
		x = plain(c.Cast(x.tensor, program.Int64))
	}
	var hot tensor
	if shape := append(slices.Clone(x.Shape), 1); x.element == typeString || categories.element == typeString {
		hot = c.Map(program.OpEqual, c.placeAmong(x, categories).Reshape(shape...), c.count(categories.Len()))
	} else {
		hot = c.Map(program.OpEqual, x.Reshape(shape...), categories.tensor)
	}
	if c.int("zeros", 1) == 0 {
		c.Require(c.Reduce(program.OpMax, hot, len(x.Shape)), "a value is none of the categories of OneHotEncoder")
	}
	return c.asFloat(hot)
}

// translate gives the value whose key each element of the input matches, and otherwise the node's default.
func (c *call) translate(keys, values value) value {
	if keys.Len() != values.Len() || keys.Len() == 0 {
		program.Failf("it has %d keys and %d values", keys.Len(), values.Len())
	}
	var otherwise tensor
	switch {
	case values.element == typeString:
		text := "_Unused"
		if given := c.parameters("default_tensor", "default_string"); given.Valid() {
			text = first(given.labels)
		}
		otherwise = c.Scalar(program.Int64, float64(len(values.labels)))
		values.labels = append(slices.Clone(values.labels), text)
	case values.Type == program.Int64:
		otherwise = c.parametersAs(values.Type, -1, "default_tensor", "default_int64")
	default:
		otherwise = c.parametersAs(values.Type, math.Copysign(0, -1), "default_tensor", "default_float")
	}
	return values.with(c.Take(c.Concat(0, otherwise.Reshape(1), values.tensor), c.by(program.OpAdd, c.placeAmong(c.data(0), keys), 1)))
}

// translateEitherWay maps texts to their integers, or integers to their texts.
func (c *call) translateEitherWay(texts, integers value) value {
	if c.data(0).element == typeString {
		return c.translate(texts, integers)
	}
	return c.translate(integers, texts)
}

func labelEncoder(c *call) value {
	if c.opset == 1 {
		classes := c.neededParameters("classes_strings")
		return c.translateEitherWay(classes, plain(c.count(classes.Len())))
	}
	return c.translate(
		c.neededParameters("keys_tensor", "keys_floats", "keys_int64s", "keys_strings"),
		c.neededParameters("values_tensor", "values_floats", "values_int64s", "values_strings"))
}

func categoryMapper(c *call) value {
	return c.translateEitherWay(c.neededParameters("cats_strings"), c.neededParameters("cats_int64s"))
}
