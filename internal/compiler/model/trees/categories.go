package trees

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// categories are those of a column of the data frame on which a model was trained. Its trees know only their codes, which
// are their places in the list. A record gives a category that is a number as that number, and one that is text as its code.
type categories struct {
	numbers []float64
	texts   []string
}

// needCodes reports whether a record's value may differ from its code.
func (c categories) needCodes() bool {
	for code, number := range c.numbers {
		if number != float64(code) {
			return true
		}
	}
	for code, text := range c.texts {
		if number, err := strconv.ParseFloat(text, 64); err == nil && number != float64(code) && !math.IsNaN(number) && !math.IsInf(number, 0) {
			return true
		}
	}
	return false
}

// searchTree returns a tree that gives a category's code, and NaN for any other value.
func (c categories) searchTree(feature int, name string) []program.Node {
	if len(c.texts) > 0 {
		program.Failf("the categories of feature %s are text that looks like numbers, so a record's number could be a category or its code; %s", name, trainOnCodes)
	}
	codes := make([]int, len(c.numbers))
	for code, number := range c.numbers {
		if codes[code] = code; !(math.Abs(number) < 1<<53) {
			program.Failf("feature %s has the category %v, which a float64 cannot tell from its neighbours; %s", name, number, trainOnCodes)
		}
	}
	slices.SortFunc(codes, func(x, y int) int { return cmp.Compare(c.numbers[x], c.numbers[y]) })
	var nodes []program.Node
	var add func(codes []int) int
	add = func(codes []int) int {
		at, s := len(nodes), Split{Type: program.Float64, Feature: feature}
		if len(codes) == 1 {
			s.Yes, s.No = at+1, at+2
			nodes = append(nodes, s.between(c.numbers[codes[0]], c.numbers[codes[0]]), program.Node{Leaf: []float64{float64(codes[0])}}, program.Node{Leaf: []float64{math.NaN()}})
			return at
		}
		nodes = append(nodes, program.Node{})
		s.Yes, s.No = add(codes[:len(codes)/2]), add(codes[len(codes)/2:])
		nodes[at] = s.Below(c.numbers[codes[len(codes)/2]])
		return at
	}
	add(codes)
	return nodes
}

const trainOnCodes = "train on the column's codes, df[column].cat.codes, and send those"

// encode returns the features with the code of each category in its place, or NaN for a value that is no category.
// It takes the columns that need codes, by feature.
func encode(b *program.Builder, input program.Tensor, columns map[int]categories, names []string) program.Tensor {
	if len(columns) == 0 {
		return input
	}
	var trees []program.Tree
	var count nodeCount
	order := b.Grid(0, input.Shape, []int{1})
	for i, feature := range slices.Sorted(maps.Keys(columns)) {
		count.add(4 * len(columns[feature].numbers))
		trees = append(trees, program.Tree{Nodes: columns[feature].searchTree(feature, featureName(names, feature)), FirstOutput: i})
		order[feature] = int32(input.Len() + i)
	}
	codes := b.SumTrees(b.Cast(input, program.Float64), trees, b.Identity(program.OpAdd, input.Type, len(trees)))
	return b.Select(b.Concat(0, input, codes), order, input.Shape...)
}

func featureName(names []string, feature int) string {
	if feature < len(names) {
		return fmt.Sprintf("%.80q", names[feature])
	}
	return strconv.Itoa(feature)
}
