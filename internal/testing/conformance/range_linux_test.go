package conformance

import (
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/devicert"
	"github.com/ringbus/ringbus/internal/backend/native"
)

//go:embed testdata/ranges.cc
var rangesSource string

func TestRangesThatHoistChecksLeaveNoValueOut(t *testing.T) {
	SkipIfShort(t)
	if !HasNative() {
		t.Skip("only native hoists checks")
	}
	compiler, err := native.FindCompiler()
	if err != nil {
		t.Fatal(err)
	}
	dir, files := t.TempDir(), devicert.Sources()
	files["ranges.cc"] = rangesSource
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	program := filepath.Join(dir, "ranges")
	for _, command := range [][]string{append(compiler, "-std=c++17", "-o", program, program+".cc"), {program}} {
		if out, err := exec.CommandContext(t.Context(), command[0], command[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", command[0], err, out)
		}
	}
}
