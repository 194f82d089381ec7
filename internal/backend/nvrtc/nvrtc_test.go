//go:build cuda

package nvrtc_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/nvrtc"
)

var axpy = nvrtc.Program{
	Name:    "axpy.cu",
	Source:  "#include \"axpy.h\"\nextern \"C\" __global__ void entry(double* v) { v[0] = axpy(v[1], v[2], v[3]); }",
	Headers: map[string]string{"axpy.h": "__device__ double axpy(double a, double x, double y) { return a * x + y; }"},
}

func compile(t *testing.T, p nvrtc.Program, capability int) ([]byte, error) {
	t.Helper()
	c, err := nvrtc.Open(13, 12)
	if err != nil {
		t.Fatal(err)
	}
	options, err := c.Options(capability)
	if err != nil {
		return nil, err
	}
	module, _, err := c.Compile(p, options)
	return module, err
}

func TestKnownDeviceGetsMachineCode(t *testing.T) {
	module, err := compile(t, axpy, 90)
	if err != nil || !bytes.HasPrefix(module, []byte("\x7fELF")) {
		t.Fatalf("got %.8q, %v; want an ELF file", module, err)
	}
}

func TestFutureDeviceGetsUnfusedPTX(t *testing.T) {
	module, err := compile(t, axpy, 990)
	if err != nil {
		t.Fatal(err)
	}
	ptx := string(module)
	if !strings.Contains(ptx, "mul.rn.f64") || strings.Contains(ptx, "fma.") || !strings.HasSuffix(ptx, "\x00") {
		t.Fatalf("want PTX that rounds the product and ends in NUL, got:\n%s", ptx)
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	_, tooOld := compile(t, axpy, 20)
	_, wrong := compile(t, nvrtc.Program{Name: "wrong.cu", Source: "\nint x = missing;"}, 90)
	_, absent := nvrtc.Open(2, 1)
	for want, err := range map[string]error{
		"cannot compile for compute capability 2.0":   tooOld,
		`wrong.cu(2): error: identifier "missing" is`: wrong,
		"cannot load libnvrtc.so.2 or libnvrtc.so.1":  absent,
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
