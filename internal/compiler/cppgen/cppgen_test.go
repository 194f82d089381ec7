package cppgen

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/lang"
)

var update = flag.Bool("update", false, "rewrite golden files")

func load(t *testing.T, path, source string) *lang.Kernel {
	t.Helper()
	file, err := lang.Load(path, []byte(source))
	if err != nil {
		t.Fatal(err)
	}
	return file.Kernels[0]
}

// handling returns a kernel whose one handler has the given body.
func handling(t *testing.T, path, body string) *lang.Kernel {
	t.Helper()
	return load(t, path, `package p
import "`+lang.RingPath+`"
type M struct{ V int; T ring.Text }
//ring:kernel
type K struct{ Out ring.Out[M] }
func (k *K) OnM(c *ring.Context, in *M) {
`+body+"\n}")
}

func translated(t *testing.T, g *executor.Graph, arch string) executor.Code {
	t.Helper()
	code, err := assemble(g, arch, false)
	if err != nil {
		t.Fatal(err)
	}
	return code
}

func TestOutputMatchesTheGoldenFiles(t *testing.T) {
	for _, name := range []string{"rising", "faults", "team"} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join("testdata", name)
			source, err := os.ReadFile(path + ".go")
			if err != nil {
				t.Fatal(err)
			}
			code := translated(t, singleKernelGraph(load(t, path+".go", string(source))), "amd64")
			got := fmt.Sprintf("%s// scratch bytes: %v\n", code.Source, code.ScratchBytes)
			if *update {
				if err := os.WriteFile(path+".golden", []byte(got), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			want, err := os.ReadFile(path + ".golden")
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(string(want), got); diff != "" {
				t.Errorf("run with -update if this is meant (-want +got):\n%s", diff)
			}
		})
	}
}

func TestNoTextOfTheUsersReachesTheCode(t *testing.T) {
	k := handling(t, "in folder/a\"b\n#error marker\\.go", `
		// marker
		größe, __LINE__ := in.V, ring.TextOf("marker")
		//line marker.go:9
		c.Fail("marker \"; */")
		k.Out.Emit(c, M{größe, __LINE__})`)
	source := translated(t, singleKernelGraph(k), "amd64").Source
	if !strings.Contains(source, `#line 6 "aberrormarker.go"`) {
		t.Error("the file's name is not reduced to its letters")
	}
	rest := strings.ReplaceAll(source, "aberrormarker", "")
	if strings.Contains(rest, "marker") || strings.Contains(rest, "__LINE__") || strings.ContainsFunc(rest, func(r rune) bool { return r > unicode.MaxASCII }) {
		t.Errorf("the user's text is in the code:\n%s", source)
	}
}

func TestCodeIsTheSameWhateverIsOnlyKnownAtRunTime(t *testing.T) {
	const body = "k.Out.Emit(c, *in)"
	first, second := singleKernelGraph(handling(t, "here/k.go", body)), singleKernelGraph(handling(t, "there/k.go", body))
	second.Rings = slices.Repeat(second.Rings, 6)
	use := &second.Kernels[0]
	use.Name, use.Params, use.MaxKeys, use.MaxBatch, use.Inputs[0].Ring = "other", []byte{1, 2, 3, 4}, 9, 3, 5
	if diff := cmp.Diff(translated(t, first, "amd64"), translated(t, second, "amd64")); diff != "" {
		t.Error(diff)
	}
}

func TestAKernelUsedTwiceIsTranslatedOnce(t *testing.T) {
	g := singleKernelGraph(handling(t, "k.go", "k.Out.Emit(c, *in)"))
	g.Kernels = slices.Repeat(g.Kernels, 2)
	code := translated(t, g, "amd64")
	if strings.Count(code.Source, "c.emit(") != 1 || !strings.HasSuffix(code.Source, "X(0, Kernel0) X(1, Kernel1)\n") || len(code.ScratchBytes) != 2 {
		t.Errorf("scratch is %v for:\n%s", code.ScratchBytes, code.Source)
	}
}

func TestScratchHoldsOnlyWhatIsLargeAndLive(t *testing.T) {
	for body, want := range map[string]int{
		"var a [32]int; in.V = a[in.V]":                                          0,
		"var a [128]int; in.V = a[in.V]":                                         1024,
		"var a, b [128]int; in.V = a[in.V] + b[in.V]":                            2048,
		"{ var a [128]int; in.V = a[in.V] }; { var b [128]int; in.V = b[in.V] }": 1024,
		"var a [128]int; for _, v := range a { t := v; _ = t }":                  1024,
		"var a [128]int; for i, v := range a { a[127-i] = v }":                   2048,
	} {
		if got := translated(t, singleKernelGraph(handling(t, "k.go", body)), "amd64").ScratchBytes[0]; got != want {
			t.Errorf("%s: takes %d bytes, want %d", body, got, want)
		}
	}
}

func TestALongExpressionDoesNotNestDeeply(t *testing.T) {
	k := handling(t, "k.go", "in.V = in.V"+strings.Repeat(" + in.V", 2000))
	for line := range strings.Lines(translated(t, singleKernelGraph(k), "amd64").Source) {
		if len(line) > 2*maxExprBytes {
			t.Fatalf("a line is %d bytes long", len(line))
		}
	}
}

func TestFloatsBecomeIntegersAsOnTheWorkersProcessor(t *testing.T) {
	k := handling(t, "k.go", "in.V = int(float64(in.V))")
	for _, arch := range []string{"amd64", "arm64"} {
		if source := translated(t, singleKernelGraph(k), arch).Source; !strings.Contains(source, "truncate_"+arch) {
			t.Errorf("for %s:\n%s", arch, source)
		}
	}
}
