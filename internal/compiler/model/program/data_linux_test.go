package program_test

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

func TestARunningMachineReadsSharedDataFromTheFile(t *testing.T) {
	b := &program.Builder{}
	x := b.Input(program.Int64, 2)
	runner := link(t, b, x, b.Take(program.Generate(b, []int{1 << 18}, func(i int) int64 { return int64(3 * i) }), x))
	for range 2 { // each executor that starts has a new file
		file, err := os.Create(filepath.Join(t.TempDir(), "tables"))
		if err != nil {
			t.Fatal(err)
		}
		offset, last := os.Getpagesize(), len(runner.Data)-1
		if _, err := file.WriteAt(runner.Data, int64(offset)); err != nil {
			t.Fatal(err)
		}
		if err := runner.ShareData(file, offset); err != nil {
			t.Fatal(err)
		}
		changed := runner.Data[last] + 1
		if _, err := file.WriteAt([]byte{changed}, int64(offset+last)); err != nil || runner.Data[last] != changed {
			t.Errorf("the data is not the file's (%v)", err)
		}
		_, _ = file.WriteAt([]byte{changed - 1}, int64(offset+last))
		_ = file.Close()
		runtime.GC()
		if got := run(t, runner, []float64{1, 1<<18 - 1})["0"]; !slices.Equal(got, []float64{3, 3<<18 - 3}) {
			t.Errorf("got %v", got)
		}
	}
}
