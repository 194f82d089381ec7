//go:build cuda

package gpu_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/executor"
)

// logCalls returns a function that gives what a pattern has matched in the emulator's log since it was last called.
func logCalls(t *testing.T, pattern string) func() []string {
	t.Helper()
	log, seen := filepath.Join(t.TempDir(), "calls"), 0
	t.Setenv("EMULATOR_LOG", log)
	return func() []string {
		matches := regexp.MustCompile(pattern).FindAllString(string(must(os.ReadFile(log))), -1)[seen:]
		seen += len(matches)
		return matches
	}
}

func TestStagesAndPartitionsShareADevice(t *testing.T) {
	emulate(t, map[string]int{"processors": 3, "shared": 3 << 10})
	uploads := logCalls(t, `upload \d+`)
	stages := append(weighStages(t, 2), executor.Stage{Name: "chain", Graph: chain(t), MaxInstances: 1})
	session := open(t, cuda.Backend{}, stages)
	restartUnderLoad(t, session, stages)
	if got, want := uploads(), []string{fmt.Sprint("upload ", tableBytes)}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	_, err := session.Start(t.Context(), stages[0].Graph)
	expectError(t, err, "GPU 0 was prepared for 2 partitions of the stage, and they all run")
	_, err = session.Start(t.Context(), chain(t))
	expectError(t, err, "not opened for these kernels")
}

func TestHelpersFillTheDeviceAndMakeWay(t *testing.T) {
	emulate(t, nil) // with places for eight blocks
	helpers := logCalls(t, `role=3 \d+`)
	expect := func(want string) {
		t.Helper()
		if got := strings.ReplaceAll(strings.Join(helpers(), " "), "role=3 ", ""); got != want {
			t.Errorf("helpers were launched in grids of %q, want %q", got, want)
		}
	}
	stages := weighStages(t, 1)
	session := open(t, cuda.Backend{}, stages)
	first := startChecked(t, session, stages[0].Graph)
	expect("7")
	second := startChecked(t, session, stages[1].Graph)
	expect("3 3")
	first.stop()
	first = startChecked(t, session, stages[0].Graph)
	expect("7 3 3")
	first.agrees(t)
	second.agrees(t)
}

func TestOpenRefusesMoreThanTheDeviceHolds(t *testing.T) {
	for want, settings := range map[string]map[string]int{
		"the partitions' 6 kernels need 3 multiprocessors to be resident at once, and the CPU emulator has 2": {"occupancy": 2},
		"MiB for stage second, 1 MiB for tables): lower max_keys, run fewer partitions here":                  {"memory": 12 << 20},
	} {
		t.Run(want, func(t *testing.T) {
			emulate(t, settings)
			_, err := cuda.Backend{}.Open(t.Context(), weighStages(t, 3))
			expectError(t, err, want)
			open(t, cuda.Backend{}, weighStages(t, 1))
		})
	}
}

func TestADeviceFaultEndsEveryPartitionWithItsName(t *testing.T) {
	emulate(t, nil)
	fault := filepath.Join(t.TempDir(), "fault")
	t.Setenv("EMULATOR_FAULT", fault)
	stages := weighStages(t, 2)
	session := must(cuda.Backend{}.Open(t.Context(), stages))
	var partitions []*executor.Instance
	for _, stage := range stages {
		partitions = append(partitions, must(session.Start(t.Context(), stage.Graph)))
	}
	if err := os.WriteFile(fault, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	var errs []error
	for _, p := range partitions {
		_, _, err := p.Outlet.Take()
		errs = append(errs, err, p.Close())
	}
	for _, err := range append(errs, session.Close()) {
		expectError(t, err, "a kernel faulted on the CPU emulator: CUDA_ERROR_ILLEGAL_ADDRESS")
	}
}
