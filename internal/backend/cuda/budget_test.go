package cuda

import (
	"slices"
	"strings"
	"testing"
)

func light(occupancy int) Demand { return Demand{Occupancy: occupancy} }

func heavy(occupancy int) Demand { return Demand{BlockShape{UsefulHelpers: 4095}, occupancy} }

func TestHelpersShareWhatTheLeadsLeave(t *testing.T) {
	for _, c := range []struct {
		name       string
		processors int
		kernels    []Demand
		want       []int
	}{
		{"a light kernel has one block", 132, []Demand{light(4)}, []int{0}},
		{"a team kernel has the rest", 132, []Demand{light(4), heavy(4)}, []int{0, 526}},
		{"shares are of the device, not of blocks", 10, []Demand{heavy(1), heavy(8)}, []int{4, 39}},
		{"what one cannot use goes to the next", 10, []Demand{{BlockShape{UsefulHelpers: 3}, 2}, heavy(2)}, []int{3, 15}},
		{"thirds fill a multiprocessor exactly", 2, slices.Repeat([]Demand{heavy(3)}, 6), make([]int, 6)},
		{"helpers never take the launch that a lead needs", 132, slices.Repeat([]Demand{heavy(1)}, 126), append([]int{3, 3}, make([]int, 124)...)},
	} {
		gpu := GPU{Processors: c.processors}
		if got, err := gpu.Helpers(c.kernels), gpu.Admit(c.kernels); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, %v; want %v", c.name, got, err, c.want)
		}
	}
}

func TestWhatCannotBeResidentIsRefused(t *testing.T) {
	for want, kernels := range map[string][]Demand{
		"no block of kernel wide fits on T: give it a team of fewer than 1024 threads": {light(1), {BlockShape{Kernel: "wide", Threads: 1024}, 0}},
		"3 kernels need 3 multiprocessors to be resident at once, and T has 2":         {light(1), light(1), light(2)},
		"129 kernels in all, and T runs at most 128 at once":                           slices.Repeat([]Demand{light(100)}, 129),
	} {
		if err := (GPU{Name: "T", Processors: 2}).Admit(kernels); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
