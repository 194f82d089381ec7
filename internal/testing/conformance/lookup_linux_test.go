package conformance

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/native"
)

// childrenMemory returns the private memory that this process's children have touched.
func childrenMemory(t *testing.T) (bytes int) {
	t.Helper()
	paths, _ := filepath.Glob("/proc/[0-9]*/status") // the pattern is valid
	for _, path := range paths {
		status, _ := os.ReadFile(path) // a process that has ended has none
		touched := regexp.MustCompile(`RssAnon:\s*(\d+) kB`).FindSubmatch(status)
		if touched != nil && strings.Contains(string(status), "\nPPid:\t"+strconv.Itoa(os.Getpid())+"\n") {
			kibibytes, _ := strconv.Atoi(string(touched[1])) // it is digits
			bytes += kibibytes << 10
		}
	}
	return bytes
}

func TestALookupTakesAtMostTwiceItsKeysAndRows(t *testing.T) {
	if !HasNative() {
		t.Skip("it measures the native executor")
	}
	const rows, lookups, keyAndRowBytes = 300_000, 2, 10 + 16
	g := lookupStage(t, executor.DefaultMaxRows, shape{})
	p, _ := Start(t, native.Backend{}, g)
	before := childrenMemory(t)
	if _, err := Drive(p, g, loadShops(rows), 0); err != nil {
		t.Fatal(err)
	}
	size := rows * lookups * keyAndRowBytes
	if took := childrenMemory(t) - before; took < size || took > 2*size || before > size {
		t.Errorf("the executor took %d bytes when empty, and %d more for %d bytes of keys and rows", before, took, size)
	}
}
