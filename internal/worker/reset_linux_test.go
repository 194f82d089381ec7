package worker_test

import (
	"os"
	"slices"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/internal/worker/control"
)

func children(t *testing.T) (ids []int) {
	all, err := procfs.AllProcs()
	must(t, err)
	for _, p := range all {
		if stat, err := p.Stat(); err == nil && stat.PPID == os.Getpid() { // it may have exited meanwhile
			ids = append(ids, p.PID)
		}
	}
	return ids
}

// It is not parallel, so that its worker-cuda is this process's only child.
func TestOnlyAFullResetReplacesWorkerCUDAAndOtherStagesKeepTheirState(t *testing.T) {
	if !slices.Contains(conformance.Names(), "cuda") {
		t.Skip("RINGBUS_TEST_BACKENDS does not list cuda")
	}
	o := newOperator(t, false)
	o.worker(twoStages, worker.Options{Backend: worker.CUDA})
	o.send(10)
	o.wantMean(10)
	first := children(t)
	members := o.members(1)
	wantSame(t, "hard", o.command(members, control.Reset, control.Request{Stage: "a", Level: control.Hard}), "a/0 running empty")
	wantSame(t, "the process", children(t), first)

	wantSame(t, "full", o.command(members, control.Reset, control.Request{Stage: "a", Level: control.Full}), "a/0 running empty, b/0 running, b/1 running")
	if second := children(t); len(second) != 1 || slices.Equal(first, second) {
		t.Errorf("after the process %v came %v", first, second)
	}
	o.send(20)
	o.wantMean(15)
}
