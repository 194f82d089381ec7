package gpu_test

import (
	"math"
	"slices"
	"testing"

	"github.com/ringbus/ringbus/gpu"
	"github.com/ringbus/ringbus/internal/testing/conformance"
)

func TestBuffersAreCopiedAndCounted(t *testing.T) {
	ctx, m := t.Context(), accelerator(t).Memory()
	long := make([]int64, 1<<20+3) // more than passes at once
	for i := range long {
		long[i] = int64(i) * 7
	}
	from, to := must(gpu.Upload(ctx, m, long)), must(gpu.Alloc[int64](ctx, m, 5))
	if !slices.Equal(contents(t, from), long) {
		t.Error("a long buffer came back changed")
	}
	succeed(t, from.Slice(2, 9).Slice(1, 3).CopyTo(ctx, to.Slice(1, 5)))
	succeed(t, to.Slice(4, 5).Write(ctx, []int64{-1}))
	expectEqual(t, contents(t, to), []int64{0, 21, 28, 0, -1})
	expectEqual(t, contents(t, must(gpu.Upload(ctx, m, []bool{}))), []bool{})

	both := int64(8 * (len(long) + 5))
	succeed(t, from.Slice(0, 1).Free())
	succeed(t, from.Free())
	expectEqual(t, m.Usage(), gpu.MemoryUsage{Buffers: 2, Bytes: 40, PeakBytes: both, LimitBytes: m.Usage().LimitBytes, Allocations: 3})
	expectIs(t, from.Read(ctx, long), gpu.ErrFreed)
	expectIs(t, to.CopyTo(ctx, from), gpu.ErrFreed)
}

func TestBuffersRefuseWhatCannotWork(t *testing.T) {
	ctx, m := t.Context(), accelerator(t).Memory()
	b, foreign := must(gpu.Alloc[int32](ctx, m, 4)), must(gpu.Alloc[int32](ctx, accelerator(t).Memory(), 4))
	for want, err := range map[string]error{
		"because of its string":                  failure(gpu.Alloc[struct{ Names [2]string }](ctx, m, 1)),
		"because of its ptr":                     failure(gpu.Alloc[*int32](ctx, m, 1)),
		"has no size":                            failure(gpu.Alloc[struct{}](ctx, m, 1)),
		"cannot hold -1":                         failure(gpu.Alloc[byte](ctx, m, -1)),
		"cannot hold 9":                          failure(gpu.Alloc[int64](ctx, m, math.MaxInt)),
		"out of memory":                          failure(gpu.Alloc[byte](ctx, m, math.MaxInt)),
		"has 5 values, and the buffer only 4":    b.Write(ctx, make([]int32, 5)),
		"4 values, and its destination only 3":   b.CopyTo(ctx, b.Slice(1, 4)),
		"the buffers overlap":                    b.Slice(0, 2).CopyTo(ctx, b.Slice(1, 4)),
		"belong to different accelerators: Read": b.CopyTo(ctx, foreign),
	} {
		expectError(t, err, want)
	}
	succeed(t, b.Slice(0, 2).CopyTo(ctx, b.Slice(2, 4)))
}

func TestTheMemoryLimitTakesBackThePool(t *testing.T) {
	conformance.SkipIfShort(t)
	ctx, a := t.Context(), openOn(t, device(t), gpu.Options{MemoryLimit: 1000})
	scale, values := compiled(t, a, scaleFloats), make([]float32, 120)
	succeed(t, failure(scale.Run(ctx, scaling(values, values, 1)))) // the second has no room to be rounded up
	expectEqual(t, a.Memory().Usage().PooledBytes, 512+480)
	succeed(t, failure(gpu.Alloc[byte](ctx, a.Memory(), 1000)))
	expectIs(t, failure(gpu.Alloc[byte](ctx, a.Memory(), 1)), gpu.ErrOutOfMemory)
	expectError(t, failure(scale.Run(ctx, scaling(values, values, 1))), "argument 0 (in): out of memory: 480 bytes are wanted, and buffers hold 1000 of the limit of 1000")
	expectEqual(t, a.Memory().Usage(), gpu.MemoryUsage{Buffers: 1, Bytes: 1000, PeakBytes: 1000, LimitBytes: 1000, Allocations: 3})
}

func TestEachLevelOfReuse(t *testing.T) {
	for reuse, want := range map[gpu.Reuse][3]int64{gpu.ReuseSimilar: {2, 4, 1024}, gpu.ReuseExact: {4, 2, 1760}, gpu.ReuseNone: {6, 0, 0}} {
		a := accelerator(t)
		scale := compiled(t, a, scaleFloats)
		for run, n := range []int{100, 100, 120} {
			values, out := slices.Repeat([]float32{3}, n), make([]float32, n)
			e := scaling(values, out, 2)
			e.Reuse, e.Args[2] = reuse, gpu.Scalar(int32(3-run)) // what it leaves alone must not show an earlier run's
			succeed(t, failure(scale.Run(t.Context(), e)))
			expectEqual(t, out, append(slices.Repeat([]float32{6}, 3-run), make([]float32, n-3+run)...))
		}
		u := a.Memory().Usage()
		expectEqual(t, [3]int64{u.Allocations, u.Reuses, u.PooledBytes}, want)
	}
}

func TestThePoolIsBounded(t *testing.T) {
	a := accelerator(t)
	probe := compiled(t, a, "probe")
	for n := 1; n <= 100; n++ {
		e := probing(gpu.Output(make([]int32, n)), 0, 0)
		e.Reuse = gpu.ReuseExact
		succeed(t, failure(probe.Run(t.Context(), e)))
	}
	expectEqual(t, a.Memory().Usage().PooledBytes, 4*(37+100)*64/2)
}
