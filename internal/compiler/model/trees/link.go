package trees

import "github.com/ringbus/ringbus/internal/compiler/model/program"

// function maps all of a model's outputs. Constants go through one too, since package math's results differ between processors.
type function func(b *program.Builder, x program.Tensor) program.Tensor

// link turns the sums of the trees into the prediction. XGBoost stores its base score as a prediction, hence the inverse.
type link struct{ apply, inverse function }

func identity(_ *program.Builder, x program.Tensor) program.Tensor { return x }

func mapping(op program.Op) function {
	return func(b *program.Builder, x program.Tensor) program.Tensor { return b.Map(op, x) }
}

func softmax(b *program.Builder, x program.Tensor) program.Tensor { return b.Softmax(x, 0) }

func bestClass(b *program.Builder, x program.Tensor) program.Tensor {
	return b.Cast(b.ArgMax(x, 0), x.Type)
}

func isPositive(b *program.Builder, x program.Tensor) program.Tensor {
	return b.Cast(b.Map(program.OpLess, b.Scalar(x.Type, 0), x), x.Type)
}

// xgboostEpsilon keeps XGBoost's probabilities from 0 and 1, and its expectiles apart.
const xgboostEpsilon = 1e-6

func logit(b *program.Builder, x program.Tensor) program.Tensor {
	one := b.Scalar(x.Type, 1)
	x = b.Map(program.OpMin, b.Map(program.OpMax, x, b.Scalar(x.Type, xgboostEpsilon)), b.Scalar(x.Type, 1-xgboostEpsilon))
	return b.Map(program.OpNeg, b.Map(program.OpLog, b.Map(program.OpSub, b.Map(program.OpDiv, one, x), one)))
}

// softplus is log(1 + exp(x)), in a form that cannot overflow.
func softplus(b *program.Builder, x program.Tensor) program.Tensor {
	small := b.Map(program.OpExp, b.Map(program.OpNeg, b.Map(program.OpAbs, b.Cast(x, program.Float64))))
	rest := b.Map(program.OpLog, b.Map(program.OpAdd, small, b.Scalar(program.Float64, 1)))
	return b.Map(program.OpAdd, b.Map(program.OpRelu, x), b.Cast(rest, x.Type))
}

// ascending sorts x. Its element k is the least of those that at least k+1 do not exceed.
func ascending(b *program.Builder, x program.Tensor) program.Tensor {
	n := x.Len()
	if n == 1 {
		return x
	}
	counts := b.Reduce(program.OpAdd, b.Map(program.OpLessEqual, x.Reshape(n, 1), x), 0)
	places := program.Generate(b, []int{n, 1}, func(k int) int64 { return int64(k) })
	candidates := b.Map(program.OpWhere, b.Map(program.OpLess, places, counts), x, b.Identity(program.OpMin, x.Type))
	return b.Reduce(program.OpMin, candidates, 1).Reshape(n)
}

// expectiles takes the first expectile, and for each of the others a number whose softplus is its gap from the one before.
func expectiles(b *program.Builder, x program.Tensor) program.Tensor {
	gaps := b.Map(program.OpAdd, softplus(b, x), b.Scalar(x.Type, xgboostEpsilon))
	sums := []program.Tensor{pick(b, x, []int{0})}
	for i := 1; i < x.Len(); i++ {
		sums = append(sums, b.Map(program.OpAdd, sums[i-1], pick(b, gaps, []int{i})))
	}
	return b.Concat(0, sums...)
}

// expectileGaps is the inverse of expectiles.
func expectileGaps(b *program.Builder, x program.Tensor) program.Tensor {
	rest, epsilon := x.Len()-1, b.Scalar(x.Type, xgboostEpsilon)
	gaps := b.Map(program.OpSub, b.Slice(x, 0, 1, rest, 1), b.Slice(x, 0, 0, rest, 1))
	gaps = b.Cast(b.Map(program.OpMax, b.Map(program.OpSub, gaps, epsilon), epsilon), program.Float64)
	below := b.Map(program.OpLog, b.Map(program.OpSub, b.Scalar(program.Float64, 1), b.Map(program.OpExp, b.Map(program.OpNeg, gaps))))
	return b.Concat(0, pick(b, x, []int{0}), b.Cast(b.Map(program.OpAdd, gaps, below), x.Type))
}
