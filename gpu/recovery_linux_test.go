package gpu_test

import (
	_ "embed"
	"errors"
	"testing"
	"time"

	"github.com/ringbus/ringbus/gpu/testdata/teams"
	"github.com/ringbus/ringbus/internal/backend/cuda"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/cppgen"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/testing/conformance"
)

// This file has no cuda build tag, so that the GPU check can run it on a real GPU.

//go:embed testdata/teams/wrecker.cu
var wreckerCUDA string

const illegalAddress, endlessLoop = -1, -2

// breakDevice sends a fatal value to one of two instances of a session, and calls end to wait for the failure. It checks
// that the other instance ends with the cause, and that the session then starts two that work.
func breakDevice(t *testing.T, value float64, cause string, end func(*executor.Instance)) {
	t.Helper()
	g := &executor.Graph{}
	k := conformance.AddWithSources(t, g, must(must(lang.Load("teams.go", teamsSource)).Bind("solo", lang.Stateful((*teams.Solo).OnValue))), nil)
	k.MaxKeys, k.Options.CUDA, k.CUDASource = 100, "wrecker.cu", wreckerCUDA
	g.Code = must(cppgen.Graph(g))
	session := open(t, cuda.Backend{}, []executor.Stage{{Name: "main", Graph: g, MaxInstances: 2}})
	victim, bystander := must(session.Start(t.Context(), g)), must(session.Start(t.Context(), g))
	must(answers(victim, 100))

	key := []byte("poison")
	copy(victim.Inlet.Record(0), conformance.Bytes(teams.Value{Value: value}))
	victim.Inlet.Push(key, 1, 1, 0)
	victim.Inlet.Flush()
	end(victim)
	_ = victim.Close() // it has the cause only if the child has ended by now
	began := time.Now()
	startChecked(t, session, g).agrees(t)
	t.Logf("answers resumed %v after the close", time.Since(began))

	_, _, err := bystander.Outlet.Take()
	expectError(t, err, cause)
	_, err = bystander.Save(t.Context())
	expectError(t, err, cause)
	expectError(t, bystander.Close(), cause)
	startChecked(t, session, g).agrees(t)
}

func checkIllegalAddress(t *testing.T) {
	t.Helper()
	breakDevice(t, illegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS", func(p *executor.Instance) {
		_, _, err := p.Outlet.Take()
		expectError(t, err, "CUDA_ERROR_ILLEGAL_ADDRESS")
	})
}

func checkEndlessLoop(t *testing.T) {
	t.Helper()
	breakDevice(t, endlessLoop, "stage main: the cuda executor was killed, because kernel solo hung", func(p *executor.Instance) {
		// As a watchdog would, it waits for progress to stand still.
		for progress := uint64(0); progress != p.Progress(); time.Sleep(time.Second) {
			progress = p.Progress()
		}
		p.Stop()
		if _, _, err := p.Outlet.Take(); !errors.Is(err, executor.ErrStopped) {
			t.Errorf("Take gave %v", err)
		}
	})
}

func TestACardRecoversFromAnIllegalAddress(t *testing.T) {
	needGPU(t)
	checkIllegalAddress(t)
}

func TestACardRecoversFromAnEndlessLoop(t *testing.T) {
	needGPU(t)
	checkEndlessLoop(t)
}
