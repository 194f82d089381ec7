package ringbus_test

import (
	"os"
	"testing"

	"golang.org/x/tools/go/packages"
)

// CI cross-compiles the worker for Windows. macOS builds the same files of ours, so it is
// checked from source, which takes a small part of the time that compiling would.
func TestTheWorkerTypeChecksOnMacOS(t *testing.T) {
	if testing.Short() {
		t.Skip("it type-checks every dependency")
	}
	t.Parallel()
	worker, err := packages.Load(&packages.Config{
		Context: t.Context(),
		Mode:    packages.NeedName | packages.NeedImports | packages.NeedDeps | packages.NeedSyntax | packages.NeedTypes,
		Env:     append(os.Environ(), "GOOS=darwin", "GOARCH=arm64", "CGO_ENABLED=0"),
	}, "./cmd/worker")
	if err != nil || len(worker) != 1 {
		t.Fatalf("loaded %v: %v", worker, err)
	}
	for p := range packages.Postorder(worker) {
		for _, err := range p.Errors {
			t.Error(err)
		}
	}
}
