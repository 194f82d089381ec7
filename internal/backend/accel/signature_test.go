package accel

import (
	"slices"
	"testing"
)

func TestParameterNamesAreReadOrLeftOut(t *testing.T) {
	for source, want := range map[string][]string{
		"__global__ void f(const float*in,int\n\tn) {}":                                      {"in", "n"},
		"void __global__ __launch_bounds__(32, 2) f(Pair<int, Pair<A, B>> p, int n = 4) {}":  {"p", "n"},
		"__global__ void f(float rows[][4], float (*cube)[2][2]) {}":                         {"rows", "cube"},
		"__global__ void f(int* /* a, b */, int n) {} // __global__ void f(int x, int y) {}": {"", "n"},
		"__global__ void f(int, int);\n__global__ void f(int a, int b) noexcept {}":          {"a", "b"},
		"__global__ void half(int x, int y) { f(1, 2); }\n__global__ void f(T a, T b) {}":    {"a", "b"},

		"__global__ void f(PARAMETERS) {}":                                              nil,
		"__global__ void f(\n#if A\nint a,\n#endif\nint b) {}":                          nil,
		"__global__ void f(T a, T b) {} namespace n { __global__ void f(T b, T a) {} }": nil,
	} {
		if got := parameterNames(Source{Text: source, Entry: "n::f<a::b>"}, 2); !slices.Equal(got, want) {
			t.Errorf("%s gave %q, want %q", source, got, want)
		}
	}
}
