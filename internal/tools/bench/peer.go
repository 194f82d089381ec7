package bench

import (
	"cmp"
	"context"
	_ "embed" // for the script
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// peerScript runs a model with its own library. It takes the place of [RunProcess] for the peers' roles.
//
//go:embed peer.py
var peerScript []byte

const peerFile = "peer.py"

// The roles of peerScript.
const (
	roleAnswers role = "library's answers"
	roleLibrary role = "bare library"
	roleServing role = "library worker"
)

// peerSpec is the part of a processSpec that only peerScript reads.
type peerSpec struct {
	Model     string
	Field     string
	Keys      int
	Tolerance float64
	Seconds   float64 // for which the bare library runs at each batch size
}

// peerReport is the part of a processReport that only peerScript writes.
type peerReport struct {
	Answers    [][]float32
	CPUSeconds float64 // for each record
	Note       string
}

// unavailableError says what a trial needs and this machine lacks. Its rows are then not measured, which is no failure.
type unavailableError string

func (e unavailableError) Error() string { return string(e) }

func isUnavailable(err error) bool {
	_, is := errors.AsType[unavailableError](err)
	return is
}

func (m *model) peerSpec(r role) processSpec {
	return processSpec{Role: r, Peer: peerSpec{Model: m.name, Field: m.field, Keys: m.keys, Tolerance: modelTolerance}}
}

// findModules returns an unavailableError unless Python runs, and has NumPy and the modules.
func (bed *testbed) findModules(ctx context.Context, modules ...string) error {
	ctx, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	printed, err := exec.CommandContext(ctx, bed.opts.Python, "-c", "import numpy, "+strings.Join(modules, ", ")).CombinedOutput()
	if err == nil {
		return nil
	}
	lines := strings.Split(strings.TrimSpace(string(printed)), "\n")
	return unavailableError(fmt.Sprintf("the peer needs a --python with numpy and %s: %s", strings.Join(modules, " and "), cmp.Or(lines[len(lines)-1], err.Error())))
}

// writeForPeer saves the script and a model's cases where the script looks for them.
func (m *model) writeForPeer(bed *testbed, inputs, answers [][]float32, period int) error {
	cases, err := json.Marshal(struct {
		Inputs, Answers [][]float32
		Period          int
	}{inputs, answers, period})
	return errors.Join(err, os.WriteFile(bed.path(m.name+".cases"), cases, 0o600), os.WriteFile(bed.path(peerFile), peerScript, 0o600))
}

// askPeer has the model's library answer the first so many records.
func (m *model) askPeer(ctx context.Context, bed *testbed, inputs [][]float32, records int) (modelCases, error) {
	if err := bed.findModules(ctx, m.library); err != nil {
		return modelCases{}, err
	}
	if err := m.writeForPeer(bed, inputs, nil, records); err != nil {
		return modelCases{}, err
	}
	p, err := bed.start(ctx, m.peerSpec(roleAnswers), func(error) {})
	if err != nil {
		return modelCases{}, err
	}
	p.kill()
	return modelCases{inputs, p.ready.Peer.Answers}, nil
}

// preparePeer returns what prepares a trial of the model's library, which may need more modules.
func (m *model) preparePeer(modules ...string) func(context.Context, *testbed) error {
	return func(ctx context.Context, bed *testbed) error {
		if err := bed.findModules(ctx, append([]string{m.library}, modules...)...); err != nil {
			return err
		}
		if err := m.prepare(ctx, bed); err != nil {
			return err
		}
		return m.writeForPeer(bed, m.cases.inputs, m.cases.answers, len(m.cases.answers))
	}
}

// libraryTrial is the library alone, on one thread. It times and checks itself, and reports its best batch size.
func (m *model) libraryTrial() *trial {
	return &trial{
		name: string(roleLibrary), spec: m.peerSpec(roleLibrary), prepare: m.preparePeer(), startsWorker: true,
		newLoad: func() load { return load{subject: modelResults} },
		run: func(ctx context.Context, t *turn) sample {
			t.spec.Peer.Seconds = t.scaled(turnLength / 2).Seconds()
			if t.startWorker(ctx); ctx.Err() != nil {
				return sample{}
			}
			return sample{cpuSeconds: t.worker().ready.Peer.CPUSeconds, note: t.worker().ready.Peer.Note}
		},
	}
}

// servingTrial is a NATS worker that calls the library for each message.
func (m *model) servingTrial() *trial {
	t := throughputTrial(func() load { return m.load(oneAtATime) }, m.peerSpec(roleServing))
	t.prepare = m.preparePeer("msgpack")
	return t
}
