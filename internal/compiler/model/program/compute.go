package program

import "math"

// view is an [Operand] of a step that runs.
type view struct {
	data           []byte
	index, offsets []int32
}

// start returns the element at which an item starts.
func (v *view) start(item int) int {
	if v.index == nil {
		return item
	}
	return int(v.index[item])
}

// compute runs a step that touches no record.
func compute(r Routine, count, depth, outputs int, out []byte, v [3]view) {
	if r.Kind != KindDense && r.Kind != KindBest {
		out = out[:count*sizeOf(r.To)]
	}
	switch {
	case r.Kind == KindMap:
		mapItems(r, out, v[0], v[1], v[2])
	case r.Kind == KindDense:
		dense(r.Op, as[float32](out)[:count*outputs], outputs, v[0], as[float32](v[1].data), as[float32](v[2].data))
	case r.Kind == KindBest:
		copy(out[:16*outputs], v[1].data)
		mergeBest(as[int64](out)[:outputs], as[float64](out)[outputs:2*outputs], as[float32](v[0].data)[:count], depth)
	case r.From == Float32:
		computeAs[float32](r, depth, out, v)
	case r.From == Float64:
		computeAs[float64](r, depth, out, v)
	default:
		computeAs[int64](r, depth, out, v)
	}
}

func computeAs[T Element](r Routine, depth int, out []byte, v [3]view) {
	switch r.Kind {
	case KindTrees:
		findLeaves(as[int64](out), as[T](v[0].data), v[1].data)
	case KindTake:
		for i, results := 0, as[T](out); i < len(results); i++ {
			results[i] = as[T](v[1].data)[min(max(as[int64](v[0].data)[v[0].start(i)], 0), int64(depth-1))]
		}
	default:
		if r.Op != OpFMA {
			v[2] = v[1]
		}
		fold(function[T](r.Op), as[T](out), v[0], v[1], v[2])
	}
}

func mapItems(r Routine, out []byte, a, b, c view) {
	switch r.From {
	case Float32:
		mapFrom[float32](r, out, a, b, c)
	case Float64:
		mapFrom[float64](r, out, a, b, c)
	default:
		mapFrom[int64](r, out, a, b, c)
	}
}

func mapFrom[T Element](r Routine, out []byte, a, b, c view) {
	if r.Op.Operands() < 3 {
		c = a
	}
	if r.Op.Operands() < 2 {
		b = a
	}
	x, y, z := as[T](a.data), as[T](b.data), as[T](c.data)
	switch {
	case r.Op == OpCopy && r.To == Float32:
		fill(out, func(i int) float32 { return float32(x[a.start(i)]) })
	case r.Op == OpCopy && r.To == Float64:
		fill(out, func(i int) float64 { return float64(x[a.start(i)]) })
	case r.Op == OpCopy:
		fill(out, func(i int) int64 { return toInteger(x[a.start(i)]) })
	case r.Op == OpWhere:
		fill(out, func(i int) T { return choose(as[int64](a.data)[a.start(i)] != 0, y[b.start(i)], z[c.start(i)]) })
	case r.Op == OpLess || r.Op == OpLessEqual || r.Op == OpEqual:
		fill(out, func(i int) int64 { return choose[int64](compares(r.Op, x[a.start(i)], y[b.start(i)]), 1, 0) })
	default:
		f := function[T](r.Op)
		fill(out, func(i int) T { return f(x[a.start(i)], y[b.start(i)], z[c.start(i)]) })
	}
}

func fill[T Element](out []byte, item func(i int) T) {
	for i, results := 0, as[T](out); i < len(results); i++ {
		results[i] = item(i)
	}
}

func fold[T Element](f func(a, b, c T) T, out []T, a, b, c view) {
	for i := range out {
		sum, x, y := as[T](a.data)[a.start(i)], as[T](b.data)[b.start(i):], as[T](c.data)[c.start(i):]
		for k, offset := range b.offsets {
			sum = f(sum, x[offset], y[c.offsets[k]])
		}
		out[i] = sum
	}
}

func dense(op Op, out []float32, outputs int, in view, weights, bias []float32) {
	for item := range len(out) / outputs {
		x := as[float32](in.data)[in.start(item):]
		for first := 0; first < outputs; first += PanelOutputs {
			sums, panel := [PanelOutputs]float32(bias[first:]), weights[first*len(in.offsets):]
			if op == OpFMA {
				addProducts(&sums, x, in.offsets, panel)
			} else {
				subtractSquares(&sums, x, in.offsets, panel)
			}
			copy(out[item*outputs:][first:outputs], sums[:])
		}
	}
}

// addProducts takes nearly all of a network's time. It works on four sums at once, in registers of their own, and leaves to fma32
// only the terms that need it.
func addProducts(sums *[PanelOutputs]float32, x []float32, offsets []int32, panel []float32) {
	for first := 0; first < PanelOutputs; first += 4 {
		s0, s1, s2, s3 := sums[first], sums[first+1], sums[first+2], sums[first+3]
		for k, offset := range offsets {
			term, w := float64(x[offset]), (*[4]float32)(panel[k*PanelOutputs+first:])
			w0, w1, w2, w3 := float64(w[0]), float64(w[1]), float64(w[2]), float64(w[3])
			t0, t1, t2, t3 := term*w0+float64(s0), term*w1+float64(s1), term*w2+float64(s2), term*w3+float64(s3) // the products are exact
			if term != 0 && (mayRoundTwice(t0) || mayRoundTwice(t1) || mayRoundTwice(t2) || mayRoundTwice(t3)) {
				s0, s1, s2, s3 = fma32(x[offset], w[0], s0), fma32(x[offset], w[1], s1), fma32(x[offset], w[2], s2), fma32(x[offset], w[3], s3)
			} else {
				s0, s1, s2, s3 = float32(t0), float32(t1), float32(t2), float32(t3)
			}
		}
		sums[first], sums[first+1], sums[first+2], sums[first+3] = s0, s1, s2, s3
	}
}

func subtractSquares(sums *[PanelOutputs]float32, x []float32, offsets []int32, panel []float32) {
	for k, offset := range offsets {
		for j, weight := range (*[PanelOutputs]float32)(panel[k*PanelOutputs:]) {
			sums[j] = fma32(weight-x[offset], x[offset]-weight, sums[j])
		}
	}
}

// mergeBest is KindBest. It has no use for the highest of each group, which only saves time.
func mergeBest(rows []int64, best []float64, scores []float32, firstRow int) {
	for i, score := range scores {
		at := len(best)
		for ; at > 0 && float64(score) > best[at-1]; at-- {
			if at < len(best) {
				rows[at], best[at] = rows[at-1], best[at-1]
			}
		}
		if at < len(best) {
			rows[at], best[at] = int64(firstRow+i), float64(score)
		}
	}
}

// toInteger is [Builder.Cast] to Int64, for one element.
func toInteger[T Element](x T) int64 {
	switch f := float64(x); {
	case T(1)/2 == 0 || math.Abs(f) < 1<<63:
		return int64(x)
	case isNaN(f):
		return 0
	}
	return choose[int64](x < 0, math.MinInt64, math.MaxInt64)
}
