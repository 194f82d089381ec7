package plan

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

const (
	defaultStage  = "main"
	tooManyStages = "a pipeline has at most %d stages; let some kernels share one"
)

var backends = append([]string{"auto"}, lang.Backends...)

// stageNode is a stage with what the builder has learned about it.
type stageNode struct {
	*Stage
	entry   *config.Stage // empty if the file does not list the stage
	kernels []*kernelNode // publishers first, once sorted
}

// assignStages puts each kernel in its stage. It leaves the stages sorted by name,
// so that their numbers do not depend on the order of the file.
func (b *builder) assignStages() {
	maxWait := cmp.Or(b.duration("max_wait", b.file.MaxWait, minWait), defaultMaxWait)
	maxHeld := cmp.Or(b.maxHeld(b.file.MaxHeld), defaultMaxHeld)
	for _, entry := range b.file.Stages {
		b.stages = append(b.stages, b.newStage(entry, maxWait, maxHeld))
	}
	listed := namesOf(b.stages, func(stage *stageNode) string { return stage.Name })
	for _, k := range b.kernels {
		name := k.Stage
		if !name.Set() {
			name = config.Value[string]{V: defaultStage, Pos: k.Name.Pos}
		}
		i := slices.IndexFunc(b.stages, func(stage *stageNode) bool { return stage.Name == name.V })
		if i < 0 {
			i = len(b.stages)
			b.stages = append(b.stages, b.newStage(&config.Stage{Name: name}, maxWait, maxHeld))
			if meant, near := suggest.Closest(name.V, listed); near && k.Stage.Set() {
				b.warnf(name.Pos, "stage %q is not listed under stages, so it has one partition; did you mean %s? If not, list it", name.V, meant)
			}
		}
		k.stage = b.stages[i]
		k.stage.kernels = append(k.stage.kernels, k)
	}
	used := namesOf(b.kernels, func(k *kernelNode) string { return k.stage.Name })
	for _, stage := range b.stages {
		if len(stage.kernels) == 0 && !b.wiringBroken {
			advice := "add stage: " + stage.Name + " to one, or remove this"
			if meant, near := suggest.Closest(stage.Name, used); near {
				advice = "did you mean " + meant + ", which a kernel has?"
			}
			b.errorf(stage.entry.Name.Pos, "no kernel is in stage %q; %s", stage.Name, advice)
		}
	}
	b.stages = slices.DeleteFunc(b.stages, func(stage *stageNode) bool { return len(stage.kernels) == 0 })
	if len(b.stages) > maxStages {
		b.errorf(b.stages[maxStages].entry.Name.Pos, tooManyStages, maxStages)
	}
	slices.SortFunc(b.stages, func(x, y *stageNode) int { return strings.Compare(x.Name, y.Name) })
}

func (b *builder) newStage(entry *config.Stage, maxWait time.Duration, maxHeld int64) *stageNode {
	b.checkName("stage", entry.Name)
	s := &Stage{
		Name:       entry.Name.V,
		Partitions: cmp.Or(b.count("partitions", entry.Partitions, maxPartitions), 1),
		Device:     entry.Device.V,
		Causal:     entry.Causal.V || !entry.Causal.Set(),
		MaxWait:    cmp.Or(b.duration("max_wait", entry.MaxWait, minWait), maxWait),
		Timing:     Timing{MaxHeld: cmp.Or(b.maxHeld(entry.MaxHeld), maxHeld)},
		Graph:      &executor.Graph{},
	}
	switch backend := entry.Backend; {
	case backend.Set() && !slices.Contains(backends, backend.V):
		b.errorf(backend.Pos, "there is no backend %q; %s", backend.V, suggest.Instead(backend.V, backends))
	case backend.V != "auto":
		s.Backend = backend.V
	}
	// device is allowed with any backend, so that a ${VAR} can choose the backend.
	if s.Device < 0 || s.Device > maxDevice {
		b.errorf(entry.Device.Pos, "device cannot be %d; write a GPU's number, from 0 to %d", s.Device, maxDevice)
	}
	return &stageNode{Stage: s, entry: entry}
}
