package onnx

import (
	"slices"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// rowsLike returns a list of parameters as a matrix whose rows are as long as x's.
func (c *call) rowsLike(x tensor, name string) tensor {
	list := c.neededParameters(name)
	if list.Len() == 0 || list.Len()%x.Shape[1] != 0 {
		program.Failf("%s has %d values, which do not suit %d features", name, list.Len(), x.Shape[1])
	}
	return c.Cast(list.tensor, x.Type).Reshape(list.Len()/x.Shape[1], x.Shape[1])
}

// linearScores multiplies the input by the coefficients, and adds the list of that name.
func (c *call) linearScores(intercepts string) tensor {
	x := c.featureRows(0)
	weights := c.rowsLike(x, "coefficients")
	return c.linear(x, weights, c.Broadcast(c.parametersAs(x.Type, 0, intercepts), weights.Shape[0]))
}

func linearRegressor(c *call) value {
	scores := c.linearScores("intercepts")
	if targets := c.int("targets", 1); targets != scores.Shape[1] {
		program.Failf("it has coefficients for %d targets, and not for %d", scores.Shape[1], targets)
	}
	return c.transformed(scores)
}

func linearClassifier(c *call) []value {
	scores := c.linearScores("intercepts")
	if scores.Shape[1] == 1 && c.classLabels().Len() == 2 {
		scores = c.bothSides(scores)
	}
	return c.classify(scores)
}

// svmKernels returns the kernel function of each row of the input with each of so many support vectors. They are float64,
// since a decision is a sum of thousands of them that mostly cancel.
func (c *call) svmKernels(count int) tensor { return c.Cast(c.kernelValues(count), program.Float64) }

func (c *call) kernelValues(count int) tensor {
	x := c.Cast(c.featureRows(0), program.Float32)
	vectors := c.rowsLike(x, "support_vectors")
	if vectors.Shape[0] != count {
		program.Failf("it has %d support vectors, and not %d", vectors.Shape[0], count)
	}
	parameters := program.Values[float64](c.Builder, c.Broadcast(c.parametersAs(x.Type, 0, "kernel_params"), 3))
	gamma, offset, degree := parameters[0], parameters[1], parameters[2]
	scaled := func() tensor {
		return c.by(program.OpAdd, c.by(program.OpMul, c.linear(x, vectors, tensor{}), gamma), offset)
	}
	switch c.text("kernel_type", "LINEAR") {
	case "POLY":
		return c.by(program.OpPow, scaled(), degree)
	case "SIGMOID":
		return c.Map(program.OpTanh, scaled())
	case "RBF":
		return c.Map(program.OpExp, c.by(program.OpMul, c.Distances(c.rows(x), vectors), gamma))
	}
	return c.linear(x, vectors, tensor{})
}

func svmRegressor(c *call) value {
	var scores tensor
	if count := c.int("n_supports", 0); count == 0 {
		scores = c.linearScores("rho")
	} else {
		kernels := c.svmKernels(count)
		scores = c.linear(kernels, c.rowsLike(kernels, "coefficients"), c.parametersAs(kernels.Type, 0, "rho"))
	}
	if scores.Shape[1] != 1 {
		program.Failf("it has coefficients for %d targets, and not for 1", scores.Shape[1])
	}
	if c.flag("one_class") {
		zero, plus, minus := c.Scalar(scores.Type, 0), c.Scalar(scores.Type, 1), c.Scalar(scores.Type, -1)
		scores = c.Map(program.OpWhere, c.Map(program.OpLess, zero, scores), plus, minus)
	}
	return c.transformed(scores)
}

const maxSVMClasses = 256

// svmClassifier has a decision for each pair of classes, which is a vote for the first if it is positive.
func svmClassifier(c *call) []value {
	counts := c.ints("vectors_per_class")
	if len(counts) == 0 {
		return c.classify(c.linearScores("rho"))
	}
	if len(counts) < 2 || len(counts) > maxSVMClasses || slices.Min(counts) < 0 {
		program.Failf("vectors_per_class must have a count for each of 2 to %d classes", maxSVMClasses)
	}
	var pairs [][2]int
	starts := []int{0}
	for i, count := range counts {
		starts = append(starts, starts[i]+count)
		for j := i + 1; j < len(counts); j++ {
			pairs = append(pairs, [2]int{i, j})
		}
	}
	decisions := c.svmDecisions(pairs, starts)
	firstWins := c.Map(program.OpLess, c.Scalar(decisions.Type, 0), decisions)
	label := c.bestLabel(c.Reduce(program.OpAdd, c.pairMatrices(firstWins, pairs), 2).Reshape(decisions.Shape[0], len(counts)))
	switch {
	case c.parameters("prob_a").Valid():
		decisions = c.svmProbabilities(decisions, pairs)
	case len(counts) == 2:
		decisions = c.bothSides(decisions)
	}
	return []value{label, c.transformed(decisions)}
}

// svmDecisions takes the first support vector of each class, and then their number. A support vector has a coefficient against
// each class but its own.
func (c *call) svmDecisions(pairs [][2]int, starts []int) tensor {
	classes, count := len(starts)-1, starts[len(starts)-1]
	kernels := c.svmKernels(count)
	coefficients := program.Values[float64](c.Builder, c.rowsLike(kernels, "coefficients").Reshape(classes-1, count))
	weights := program.Generate(c.Builder, []int{len(pairs), count}, func(at int) float64 {
		switch i, j, vector := pairs[at/count][0], pairs[at/count][1], at%count; {
		case vector >= starts[i] && vector < starts[i+1]:
			return coefficients[(j-1)*count+vector]
		case vector >= starts[j] && vector < starts[j+1]:
			return coefficients[i*count+vector]
		}
		return 0
	})
	return c.linear(kernels, weights, c.Broadcast(c.parametersAs(kernels.Type, 0, "rho"), len(pairs)))
}

// pairMatrices takes the chance that the first of each pair of classes wins. For each row it returns a matrix of the chance
// that each class wins against each other, whose diagonal is zero.
func (c *compiler) pairMatrices(chances tensor, pairs [][2]int) tensor {
	rows, k, width := chances.Shape[0], pairs[len(pairs)-1][1]+1, 1+2*len(pairs)
	places := make([]int, k*k)
	for at, pair := range pairs {
		places[pair[0]*k+pair[1]], places[pair[1]*k+pair[0]] = 1+at, 1+len(pairs)+at
	}
	all := c.Concat(1, c.Identity(program.OpAdd, chances.Type, rows, 1), chances, c.complement(chances))
	return c.Select(all, c.Positions(rows*k*k, func(i int) int { return i/(k*k)*width + places[i%(k*k)] }), rows, k, k)
}

// The sweeps that are unrolled. libsvm seldom needs more than five.
const svmSweeps = 16

// svmProbabilities couples the pairs' chances by the second method of Wu, Lin and Weng: it minimises p'Qp over probabilities p,
// one element at a time. It stops where libsvm does, since that is too early for the result not to depend on it.
func (c *call) svmProbabilities(decisions tensor, pairs [][2]int) tensor {
	const least = 1e-7
	odds := c.Map(program.OpFMA, c.perFeature(decisions, 0, "prob_b"), c.perFeature(decisions, 0, "prob_a"), decisions)
	r := c.pairMatrices(c.by(program.OpMin, c.by(program.OpMax, c.Map(program.OpSigmoid, c.Map(program.OpNeg, odds)), least), 1-least), pairs)
	rows, k, losses := r.Shape[0], r.Shape[1], c.swapLast(r)
	diagonal, unit := c.Reduce(program.OpAdd, c.Map(program.OpMul, losses, losses), 2), c.Map(program.OpEqual, c.count(k), c.count(k).Reshape(k, 1))
	q := c.Map(program.OpWhere, unit, diagonal, c.Map(program.OpNeg, c.Map(program.OpMul, r, losses)))
	gradient := func(p tensor) tensor { // Qp - p'Qp
		qp := c.MatMul(q, p, tensor{})
		return c.Map(program.OpSub, qp, c.MatMul(p.Reshape(rows, 1, k), qp, tensor{}))
	}
	settled := func(p tensor) tensor {
		return c.by(program.OpLess, c.Reduce(program.OpMax, c.Map(program.OpAbs, gradient(p)), 1), 0.005/float64(k))
	}
	p := c.Broadcast(c.Scalar(program.Float64, 1/float64(k)), rows, k, 1)
	for range svmSweeps {
		next := p
		for t := range k {
			step := c.Slice(c.Map(program.OpDiv, gradient(next), diagonal), 1, t, 1, 1)
			next = c.Map(program.OpWhere, c.Slice(unit, 1, t, 1, 1), c.Map(program.OpSub, next, step), next)
			next = c.Map(program.OpDiv, next, c.complement(step))
		}
		p = c.Map(program.OpWhere, settled(p), p, next)
	}
	c.Require(settled(p), "the probabilities of SVMClassifier do not converge")
	return p.Reshape(rows, k)
}
