package plan

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/compiler/model"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

// A model becomes a kernel in two steps. Reading it gives a signature. It is linked once the graph is known,
// since later kernels decide which fields pass through it.

// largeWeights is the size from which it is worth a garbage collection to return the memory that reading models took.
const largeWeights = 8 << 20

// Model describes a kernel that is a model file, search or nearest.
type Model struct {
	Kernel, Name   string
	Reads, Results *schema.Type
	State          *schema.Type // nil if it has none
	Passes         []string     // the fields that later kernels take from its input

	Operations, Weights int64 // 0 for a search of vectors that follow a topic
}

// fromModelFile reads a model, unless another entry has read it with the same settings.
func (b *builder) fromModelFile(k *kernelNode) *lang.Kernel {
	k.file = locate(b.dir, k.Use.V)
	if k.Faulty { // a setting may be missing, which the reader would ask for
		return nil
	}
	settings := model.Settings{Inputs: toLists(k.Inputs.V), Shapes: toLists(k.Shapes.V), Constants: toLists(k.Constants.V), Carry: toMap(k.Carry.V)}
	return b.useModel(k, fmt.Sprintf("%q %#v", k.file, settings), func() *model.Model {
		m, faults, err := b.opts.readModel(k.file, settings)
		if err != nil {
			b.errorf(k.Use.Pos, "cannot read the model: %v; its path is relative to the pipeline file", err)
		}
		for _, f := range faults {
			b.errorf(k.settingPos(f.Key, f.Name), "%s", f.Message)
		}
		if m != nil && m.Warning() != "" {
			b.warnf(k.Use.Pos, "%s: %s", filepath.Base(k.file), m.Warning())
		}
		return m
	})
}

// useModel gives an entry the model that has a key, which is made once. It returns a kernel that has only a signature, or nil.
func (b *builder) useModel(k *kernelNode, key string, build func() *model.Model) *lang.Kernel {
	m, tried := b.models[key]
	if !tried {
		m = build()
		b.models[key] = m
	}
	if m == nil {
		return nil
	}
	k.model = m.NewEntry()
	return &lang.Kernel{Signature: k.model.Signature()}
}

func (o Options) readModel(path string, s model.Settings) (*model.Model, []model.Fault, error) {
	file, err := o.open(path)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = file.Close() }()
	var folder fs.FS
	if o.FS != nil {
		if folder, err = fs.Sub(o.FS, filepath.ToSlash(filepath.Dir(path))); err != nil {
			return nil, nil, err
		}
	} else {
		root, err := os.OpenRoot(filepath.Dir(path)) // not even a symbolic link leads out of it
		if err != nil {
			return nil, nil, err
		}
		defer func() { _ = root.Close() }()
		folder = root.FS()
	}
	if o.BeforeOpen != nil {
		folder = notedFS{folder, filepath.Dir(path), o.BeforeOpen}
	}
	m, faults := model.Read(file, path, folder, s)
	return m, faults, nil
}

func toLists[T any](lists []config.NamedList[T]) map[string][]T {
	m := map[string][]T{}
	for _, list := range lists {
		m[list.Key.V] = list.Items
	}
	return m
}

// modelSetting is where a kernel's entry has one of the keys that only a model file takes, and the names under it.
type modelSetting struct {
	pos   config.Pos
	names []config.Value[string]
}

func (k *kernelNode) modelSettings() map[string]modelSetting {
	carry := modelSetting{pos: k.Carry.Pos}
	for _, p := range k.Carry.V {
		carry.names = append(carry.names, p.Key)
	}
	return map[string]modelSetting{"inputs": settingOf(k.Inputs), "shapes": settingOf(k.Shapes), "constants": settingOf(k.Constants), "carry": carry}
}

func settingOf[T any](lists config.Value[[]config.NamedList[T]]) modelSetting {
	s := modelSetting{pos: lists.Pos}
	for _, list := range lists.V {
		s.names = append(s.names, list.Key)
	}
	return s
}

// settingPos returns the place of a name under a model's key, or else of that key, or else of use.
func (k *kernelNode) settingPos(key, name string) config.Pos {
	s := k.modelSettings()[key]
	if i := slices.IndexFunc(s.names, func(v config.Value[string]) bool { return v.V == name }); i >= 0 {
		return s.names[i].Pos
	}
	return cmp.Or(s.pos, k.Use.Pos)
}

// checkModelKeys refuses the keys that only a model file takes on any other kernel, and on a model those that it cannot use.
func (b *builder) checkModelKeys(k *kernelNode) {
	if pos, written := k.writtenAt("cuda"); written && k.model != nil {
		b.errorf(pos, "cuda replaces a kernel's handlers, but %s has none; remove it, since that runs on a GPU as it is", k.signature.Name)
		k.Options = slices.DeleteFunc(k.Options, func(o config.Option) bool { return o.Key.V == "cuda" })
	}
	if !model.IsFile(k.Use.V) {
		for key, s := range k.modelSettings() {
			if s.pos.Line > 0 {
				b.errorf(s.pos, "%s is for model files, but kernel %q runs %s; remove it", key, k.Name.V, k.signature.Name)
			}
		}
		return
	}
	for key, pos := range map[string]config.Pos{"params": k.Params.Pos, "tables": k.Tables.Pos, "tick": k.Tick.Pos} {
		if pos.Line > 0 {
			b.errorf(pos, "%s has no effect on a model file, which takes inputs, shapes, constants and carry; remove it", key)
		}
	}
	k.Params.V, k.Tables.V, k.Lookups, k.Tick.Pos = nil, nil, nil, config.Pos{}
}

// linkModels lets through each model the fields that later kernels declare, and then makes its program.
func (b *builder) linkModels() {
	b.passDeletes()
	edges := slices.DeleteFunc(slices.Clone(b.edges), func(e *edge) bool { return e.from.kernel.model == nil || e.to.port == noPort })
	for grown := true; grown; { // a field that passes through one model is declared by it, for the model before it
		grown = false
		for _, e := range b.updateEdges {
			if k := e.from.kernel; k.model != nil {
				grown = k.model.Pass(e.lookup.def().Row, e.lookup.rename()) || grown
				*k.signature = k.model.Signature()
			}
		}
		for _, e := range slices.Backward(edges) {
			k := e.from.kernel
			grown = k.model.Pass(e.to.inputRecord(), e.to.rename()) || grown
			*k.signature = k.model.Signature()
		}
	}
	weightBytes := 0
	for _, k := range b.kernels {
		if k.model == nil {
			continue
		}
		if def, err := k.model.Link(); err != nil {
			b.errorf(k.Use.Pos, "%s: %v", k.signature.Name, err)
		} else {
			*k.planned.Def, weightBytes = *def, weightBytes+len(def.Program.Data)
		}
	}
	for _, m := range b.models {
		if m != nil {
			m.Release()
		}
	}
	if weightBytes > largeWeights { // a running worker allocates so little that the copies made while reading would stay for minutes
		debug.FreeOSMemory()
	}
	for _, e := range edges {
		b.warnOfMisspeltResult(e)
	}
	for _, e := range b.updateEdges {
		b.warnOfUnusedModel(e)
	}
}

// warnOfMisspeltResult warns of a field that passes through a model, though its name is nearly that of a result.
func (b *builder) warnOfMisspeltResult(e *edge) {
	from := e.from.kernel
	for _, declared := range e.to.inputRecord().WireNames() {
		name := cmp.Or(e.to.rename()[declared], declared)
		meant, near := suggest.Closest(name, from.model.Results().WireNames())
		if near && slices.Contains(from.model.Passed(), name) && from.model.Reads().Field(name) == nil {
			b.warnf(e.to.pos, "%s has no output %q, so kernel %q gets that field from the input of %q; did you mean rename: {%s: %s}?",
				from.signature.Name, name, e.to.kernel.Name.V, from.Name.V, declared, meant)
		}
	}
}

// warnOfMissingFeatures warns of a feature that a kernel never publishes, since trees would take it as missing in silence.
func (b *builder) warnOfMissingFeatures(e *edge) {
	if e.to.kernel.model == nil {
		return
	}
	var absent []string
	for _, f := range e.to.kernel.model.Reads().WireFields() {
		if name := cmp.Or(e.to.rename()[f.Name], f.Name); f.NullIsNaN && e.from.outputRecord().Field(name) == nil {
			absent = append(absent, name)
		}
	}
	if absent != nil {
		b.warnf(e.to.pos, "kernel %q does not publish %s, so for %s that is always a missing value; publish it, or feed it from another field with rename",
			e.from.kernel.Name.V, suggest.Or(absent), e.to.kernel.signature.Name)
	}
}

// describeModels lists the models of a plan that has no errors.
func (b *builder) describeModels() (list []Model) {
	for _, k := range b.kernels {
		if k.model != nil {
			p := *k.planned.Def.Program
			if len(k.signature.Lookups) > 0 {
				p.Operations, p.Weights = 0, 0
			}
			list = append(list, Model{k.Name.V, k.signature.Name, k.model.Reads(), k.model.Results(), k.signature.State, k.model.Passed(), p.Operations, p.Weights})
		}
	}
	return list
}
