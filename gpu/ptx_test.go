//go:build cuda

package gpu_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/ringbus/ringbus/gpu/nvrtc"
	"github.com/ringbus/ringbus/internal/catalog"
	"github.com/ringbus/ringbus/internal/kernel"
	"github.com/ringbus/ringbus/internal/resident"
	"github.com/ringbus/ringbus/internal/translate"
)

// ptxOf returns what the real NVRTC makes of a kernel. It gives PTX for a compute capability that it does not know.
func ptxOf(t *testing.T, k *kernel.Kernel) string {
	t.Helper()
	compiler := must(nvrtc.Open(13, 12))
	program := nvrtc.Program{Name: "stage.cu", Source: resident.Program(must(translate.Kernel(k)), "device.cu"), Headers: resident.Sources()}
	ptx, _, err := compiler.Compile(program, must(compiler.Options(91)))
	if err != nil {
		t.Fatal(err)
	}
	return string(ptx)
}

// expectInstructions requires a match of one pattern, which shows that the code is there, and none of the other.
func expectInstructions(t *testing.T, ptx, present, absent string) {
	t.Helper()
	if !regexp.MustCompile(present).MatchString(ptx) {
		t.Errorf("no instruction matches %s", present)
	}
	if found := regexp.MustCompile(`.*(`+absent+`).*`).FindAllString(ptx, 10); found != nil {
		t.Errorf("these match %s: %q", absent, found)
	}
}

func TestNVRTCKeepsEachComparisonOfFloats(t *testing.T) {
	const path = "../internal/conformance/testdata/language/language.go"
	kernels := must(kernel.Load(path, must(os.ReadFile(path)))).Kernels
	choices := kernels[len(kernels)-1]
	if choices.Type.Obj().Name() != "Choices" {
		t.Fatalf("the last kernel of %s is %s", path, choices.Name)
	}
	expectInstructions(t, ptxOf(t, choices), `setp\.lt\.f32`, `\b(min|max|abs)(\.\w+)*\.f\d\d|\.sat\.`)
}

func TestNVRTCKeepsATeamsLoopsInSharedMemory(t *testing.T) {
	for name, threads := range map[string]string{"option": "128", "spectrum": "256"} {
		t.Run(name, func(t *testing.T) {
			loops := regexp.MustCompile(`(?s)Crew4work\w*\(\n.*?\n}\n`).FindString(ptxOf(t, must(catalog.Lookup(name))))
			expectInstructions(t, loops, `ld\.shared(\.v2)?\.f64`, `\b(ld|st)(\.v2)?\.f64`)
			// A thread steps by a constant, and the team's size is not read from the function's first parameter.
			expectInstructions(t, loops, `add\.s64\s.*, `+threads+`;`, `\b(div|rem)\.[su]\d\d|ld\.param.*work\w*param_0`)
		})
	}
}
