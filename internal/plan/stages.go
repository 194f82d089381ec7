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

// group is a stage with what has been learned about it.
type group struct {
	*Stage
	entry *config.Stage // empty if the file does not list the stage
	units []*unit       // publishers first, once sorted
}

// groupUnits puts each unit in its stage. It leaves the stages sorted by name,
// so that their numbers do not depend on the order of the file.
func (b *builder) groupUnits() {
	maxWait := cmp.Or(b.duration("max_wait", b.file.MaxWait, minWait), defaultMaxWait)
	for _, entry := range b.file.Stages {
		b.groups = append(b.groups, b.newGroup(entry, maxWait))
	}
	listed := namesOf(b.groups, func(g *group) string { return g.Name })
	var used []string
	for _, u := range b.units {
		name := u.Stage
		if !name.Set() {
			name = config.Value[string]{V: defaultStage, Pos: u.Name.Pos}
		}
		i := slices.IndexFunc(b.groups, func(g *group) bool { return g.Name == name.V })
		if i < 0 {
			i = len(b.groups)
			b.groups = append(b.groups, b.newGroup(&config.Stage{Name: name}, maxWait))
			if meant, near := suggest.Closest(name.V, listed); near && u.Stage.Set() {
				b.warnf(name.Pos, "stage %q is not listed under stages, so it has one partition; did you mean %s? If not, list it", name.V, meant)
			}
		}
		u.group = b.groups[i]
		u.group.units = append(u.group.units, u)
		if len(u.group.units) == 1 {
			used = append(used, name.V)
		}
	}
	for _, g := range b.groups {
		if len(g.units) == 0 && !b.miswired {
			b.refuseEmpty(g, used)
		}
	}
	b.groups = slices.DeleteFunc(b.groups, func(g *group) bool { return len(g.units) == 0 })
	if len(b.groups) > maxStages {
		b.errorf(b.groups[maxStages].entry.Name.Pos, tooManyStages, maxStages)
	}
	slices.SortFunc(b.groups, func(x, y *group) int { return strings.Compare(x.Name, y.Name) })
}

func (b *builder) refuseEmpty(g *group, used []string) {
	advice := "add stage: " + g.Name + " to one, or remove this"
	if meant, near := suggest.Closest(g.Name, used); near {
		advice = "did you mean " + meant + ", which a kernel has?"
	}
	b.errorf(g.entry.Name.Pos, "no kernel is in stage %q; %s", g.Name, advice)
}

func (b *builder) newGroup(entry *config.Stage, maxWait time.Duration) *group {
	b.checkName("stage", entry.Name)
	s := &Stage{
		Name:       entry.Name.V,
		Partitions: cmp.Or(b.count("partitions", entry.Partitions, maxPartitions), 1),
		Device:     entry.Device.V,
		Causal:     entry.Causal.V || !entry.Causal.Set(),
		MaxWait:    cmp.Or(b.duration("max_wait", entry.MaxWait, minWait), maxWait),
		Graph:      &executor.Graph{},
	}
	switch backend := entry.Backend; {
	case backend.Set() && !slices.Contains(backends, backend.V):
		b.errorf(backend.Pos, "there is no backend %q; %s", backend.V, suggest.Instead(backend.V, backends))
	case backend.V != "auto":
		s.Backend = backend.V
	}
	// A device beside another backend is allowed, so that a variable can choose between them.
	if s.Device < 0 || s.Device > maxDevice {
		b.errorf(entry.Device.Pos, "device cannot be %d; write a GPU's number, from 0 to %d", s.Device, maxDevice)
	}
	return &group{Stage: s, entry: entry}
}
