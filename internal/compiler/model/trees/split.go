package trees

import (
	"math"
	"slices"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// Split is a node of a tree whose test has yet to be chosen. Its methods return the node.
type Split struct {
	Type       program.Type // of the features. A threshold need not be a value of this type.
	Feature    int
	Yes, No    int  // the nodes for a feature that passes the test, and for one that does not
	MissingYes bool // NaN goes to Yes
}

// Not returns the split that tests for the opposite. NaN goes where it did.
func (s Split) Not() Split {
	s.Yes, s.No, s.MissingYes = s.No, s.Yes, !s.MissingYes
	return s
}

// AtMost tests for feature <= threshold.
func (s Split) AtMost(threshold float64) program.Node {
	if s.Type == program.Float32 && float64(float32(threshold)) > threshold {
		threshold = s.next(threshold, math.Inf(-1))
	} else if s.Type == program.Float32 {
		threshold = float64(float32(threshold))
	}
	switch {
	case !s.MissingYes:
		return s.between(math.Inf(-1), threshold)
	case math.IsNaN(threshold):
		return s.Not().between(math.Inf(-1), math.Inf(1))
	}
	return s.Not().between(s.next(threshold, math.Inf(1)), math.Inf(1))
}

// Below tests for feature < threshold.
func (s Split) Below(threshold float64) program.Node {
	if s.Type == program.Float32 && float64(float32(threshold)) < threshold {
		return s.AtMost(threshold)
	}
	return s.AtMost(s.next(threshold, math.Inf(-1)))
}

// next rounds x to the features' type, and returns its neighbour on the side of an infinity, or NaN if there is none.
func (s Split) next(x, toward float64) float64 {
	if s.Type == program.Float32 {
		x = float64(float32(x))
	}
	switch {
	case x == toward:
		return math.NaN()
	case s.Type == program.Float32:
		return float64(math.Nextafter32(float32(x), float32(toward)))
	}
	return math.Nextafter(x, toward)
}

// between sends NaN to No, and everything else too if a bound is NaN.
func (s Split) between(low, high float64) program.Node {
	return program.Node{Feature: s.Feature, Low: low, High: high, In: s.Yes, Out: s.No}
}

// Among tests for a feature that is one of some values of its type, which it sorts. NaN goes to No, whatever MissingYes says.
func (s Split) Among(members []float64) program.Node {
	slices.Sort(members)
	if members = slices.Compact(slices.DeleteFunc(members, math.IsNaN)); len(members) == 0 {
		return s.between(math.NaN(), math.NaN())
	}
	n := s.between(members[0], members[len(members)-1])
	if len(members) > 1 {
		n.Set = members
	}
	return n
}

// derivation makes features from others, element by element.
type derivation struct {
	apply    function
	features []int       // those that it reads
	places   map[int]int // for each of those, where its result is among all features
}

// featureSet is a model's own features, and after them those that its splits derive.
type featureSet struct {
	own, derived int
}

// derive returns the index of the feature that d makes from one of the model's own.
func (f *featureSet) derive(d *derivation, feature int) int {
	if _, made := d.places[feature]; !made {
		if d.places == nil {
			d.places = map[int]int{}
		}
		d.features, d.places[feature] = append(d.features, feature), f.own+f.derived
		f.derived++
	}
	return d.places[feature]
}

// tensor returns all the features.
func (f *featureSet) tensor(b *program.Builder, own program.Tensor, derivations ...*derivation) program.Tensor {
	if f.derived == 0 {
		return own
	}
	parts, order := []program.Tensor{own}, b.Grid(0, []int{f.own + f.derived}, []int{1})
	next := int32(f.own)
	for _, d := range derivations {
		parts = append(parts, d.apply(b, pick(b, own, d.features)))
		for _, feature := range d.features {
			order[d.places[feature]] = next
			next++
		}
	}
	return b.Select(b.Concat(0, parts...), order, len(order))
}

// pick returns some elements of t.
func pick(b *program.Builder, t program.Tensor, places []int) program.Tensor {
	return b.Select(t, b.Positions(len(places), func(i int) int { return places[i] }), len(places))
}
