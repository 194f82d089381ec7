package program

import "math"

// Op is an operator on single elements. All of its operands have one type, but for OpWhere's first.
type Op uint8

// The operators. Integers wrap, and a comparison gives a bool.
const (
	OpCopy Op = iota
	OpNeg
	OpAbs
	OpRelu // NaN stays
	OpAdd
	OpSub
	OpMul
	OpDiv // of integers: toward zero, and 0 for a divisor of 0
	OpMin // NaN if either is, and the first of two that are equal
	OpMax
	OpLess
	OpLessEqual
	OpEqual
	OpFMA   // a + b*c, rounded once
	OpWhere // b if the Int64 a is not 0, and else c

	OpAnd // bit by bit, for Int64 only

	// These are for floats only. They work in float64, whose result a Float32 then rounds.
	OpFloor
	OpRound // halves go to the even neighbour
	OpSqrt
	OpExp
	OpLog
	OpTanh
	OpSigmoid
	OpErf // to the precision of Float32
	OpSin // NaN beyond 2^50
	OpCos
	OpPow

	OpDistance // a - (b-c)², for KindDense and KindSearch only
	OpCosine   // OpFMA on vectors that are scaled to a norm of 1, for KindSearch only
)

// ops has each operator's name, which is that of its struct in runtime/model_ops.h, and its number of operands.
var ops = [...]struct {
	name     string
	operands int
}{
	OpCopy: {"Copy", 1}, OpNeg: {"Neg", 1}, OpAbs: {"Abs", 1}, OpRelu: {"Relu", 1},
	OpAdd: {"Add", 2}, OpSub: {"Sub", 2}, OpMul: {"Mul", 2}, OpDiv: {"Div", 2}, OpMin: {"Min", 2}, OpMax: {"Max", 2},
	OpLess: {"Less", 2}, OpLessEqual: {"LessEqual", 2}, OpEqual: {"Equal", 2}, OpFMA: {"FMA", 3}, OpWhere: {"Where", 3}, OpAnd: {"And", 2},
	OpFloor: {"Floor", 1}, OpRound: {"Round", 1}, OpSqrt: {"Sqrt", 1}, OpExp: {"Exp", 1}, OpLog: {"Log", 1}, OpTanh: {"Tanh", 1},
	OpSigmoid: {"Sigmoid", 1}, OpErf: {"Erf", 1}, OpSin: {"Sin", 1}, OpCos: {"Cos", 1}, OpPow: {"Pow", 2}, OpDistance: {"Distance", 3},
	OpCosine: {"Cosine", 3},
}

func (op Op) String() string { return ops[op].name }

// Operands returns how many the operator takes.
func (op Op) Operands() int { return ops[op].operands }

// routine returns the routine that applies op to some operands, and fails if their types do not suit it.
func (op Op) routine(operands []Tensor) Routine {
	from := operands[len(operands)-1].Type
	suits := len(operands) == op.Operands() && (op < OpAnd || (op == OpAnd) == (from == Int64))
	for i, t := range operands {
		if op == OpWhere && i == 0 {
			suits = suits && t.Type == Int64
		} else {
			suits = suits && t.Type == from
		}
	}
	if !suits {
		Failf("%v cannot be applied to %v", op, operands)
	}
	if op == OpLess || op == OpLessEqual || op == OpEqual {
		return Routine{Op: op, From: from, To: Int64}
	}
	return Routine{Op: op, From: from, To: from}
}

// function returns an operator whose operands and result are all of one type.
func function[T Element](op Op) func(a, b, c T) T {
	switch op {
	case OpNeg:
		return func(a, _, _ T) T { return -a }
	case OpAbs:
		return func(a, _, _ T) T { return choose(a <= 0, 0-a, a) }
	case OpRelu:
		return func(a, _, _ T) T { return choose(a < 0, 0, a) }
	case OpAdd:
		return func(a, b, _ T) T { return a + b }
	case OpSub:
		return func(a, b, _ T) T { return a - b }
	case OpMul:
		return func(a, b, _ T) T { return a * b }
	case OpDiv:
		whole := typeFor[T]() == Int64
		return func(a, b, _ T) T {
			if whole && b == 0 {
				return 0
			}
			return a / b
		}
	case OpMin:
		return func(a, b, _ T) T { return choose(b < a || isNaN(b), b, a) }
	case OpMax:
		return func(a, b, _ T) T { return choose(a < b || isNaN(b), b, a) }
	case OpFMA:
		return multiplyAdd[T]()
	case OpAnd:
		return func(a, b, _ T) T { return T(int64(a) & int64(b)) }
	case OpPow:
		return func(a, b, _ T) T { return T(pow(float64(a), float64(b))) }
	}
	return func(a, _, _ T) T { return T(floatFunctions[op](float64(a))) }
}

var floatFunctions = [...]func(float64) float64{
	OpFloor: math.Floor, OpRound: math.RoundToEven, OpSqrt: math.Sqrt,
	OpExp: exp, OpLog: log, OpTanh: tanh, OpSigmoid: sigmoid, OpErf: erf, OpSin: sin, OpCos: cos,
}

func multiplyAdd[T Element]() func(a, b, c T) T {
	switch typeFor[T]() {
	case Float32:
		return func(a, b, c T) T { return T(fma32(float32(b), float32(c), float32(a))) }
	case Float64:
		return func(a, b, c T) T { return T(math.FMA(float64(b), float64(c), float64(a))) }
	}
	return func(a, b, c T) T { return a + b*c }
}

func compares[T Element](op Op, a, b T) bool { return a < b && op != OpEqual || a == b && op != OpLess }

func choose[T Element](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}

func isNaN[T Element](x T) bool { return x != x } //nolint:gocritic // only NaN differs from itself
