//go:build cuda

package gpu_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/devicert"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/nvrtc"
	"github.com/ringbus/ringbus/internal/compiler/catalog"
	"github.com/ringbus/ringbus/internal/compiler/cppgen"
	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// ptxOf returns what the real NVRTC makes of a kernel. It gives PTX for a compute capability that it does not know.
func ptxOf(t *testing.T, k *lang.Kernel) string {
	t.Helper()
	return ptxOfCode(t, must(cppgen.Kernel(k)))
}

func ptxOfCode(t *testing.T, code executor.Code) string {
	t.Helper()
	compiler := must(nvrtc.Open(13, 12))
	program := nvrtc.Program{Name: "stage.cu", Source: devicert.Program(code, "device.cu"), Headers: devicert.Sources()}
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

// conformanceKernel returns a kernel of that package's test data, which is in the file that its package is named for.
func conformanceKernel(pkg, name string) *lang.Kernel {
	path := "../internal/testing/conformance/testdata/" + pkg + "/" + pkg + ".go"
	kernels := must(lang.Load(path, must(os.ReadFile(path)))).Kernels
	return kernels[slices.IndexFunc(kernels, func(k *lang.Kernel) bool { return k.Type.Obj().Name() == name })]
}

func TestNVRTCKeepsEachComparisonOfFloats(t *testing.T) {
	expectInstructions(t, ptxOf(t, conformanceKernel("language", "Choices")), `setp\.lt\.f32`, `\b(min|max|abs)(\.\w+)*\.f\d\d|\.sat\.`)
}

// The nvrtc backend does not optimise, and only the optimiser has failed on these: pointers into scratch, to bytes among others.
func TestNVRTCOptimisesTheTestKernelsThatHaveTeams(t *testing.T) {
	for pkg, name := range map[string]string{"counted": "Together", "teams": "Crew"} {
		if !strings.Contains(ptxOf(t, conformanceKernel(pkg, name)), "ld.shared.f64") {
			t.Errorf("%s never loads a float from shared memory", name)
		}
	}
}

func TestNVRTCKeepsATeamsLoopsInSharedMemory(t *testing.T) {
	for name, threads := range map[string]string{"option": "128", "spectrum": "256"} {
		t.Run(name, func(t *testing.T) {
			loops := regexp.MustCompile(`(?s)TeamJobs4work\w*\(\n.*?\n}\n`).FindString(ptxOf(t, must(catalog.Lookup(name))))
			expectInstructions(t, loops, `ld\.shared(\.v2)?\.f64`, `\b(ld|st)(\.v2)?\.f64`)
			// A thread steps by a constant, and the team's size is not read from the function's first parameter.
			expectInstructions(t, loops, `add\.s64\s.*, `+threads+`;`, `\b(div|rem)\.[su]\d\d|ld\.param.*work\w*param_0`)
		})
	}
}
