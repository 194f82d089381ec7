package executor

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// ErrNoSwap says that a graph cannot take the place of another in a running executor. It needs an executor of its own.
var ErrNoSwap = errors.New("the change needs a new executor")

// Revision is a graph and the one that is to take its place.
type Revision struct{ From, To *Graph }

// CheckSwap returns nil if next differs from g only in its data: its parameters, tables and weights, whatever their sizes.
// Otherwise its error matches [ErrNoSwap].
func (g *Graph) CheckSwap(next *Graph) error {
	if len(g.Kernels) != len(next.Kernels) {
		return fmt.Errorf("%w: the stage has other kernels", ErrNoSwap)
	}
	for i := range g.Kernels {
		k, other := &g.Kernels[i], &next.Kernels[i]
		if !sameCode(k.Def, other.Def) {
			return fmt.Errorf("%w: kernel %s has other code or records", ErrNoSwap, other.Name)
		}
		if !reflect.DeepEqual(k.settings(), other.settings()) {
			return fmt.Errorf("%w: kernel %s has other inputs, options or bounds", ErrNoSwap, other.Name)
		}
	}
	if !reflect.DeepEqual(g.wiring(), next.wiring()) {
		return fmt.Errorf("%w: the stage has other rings", ErrNoSwap)
	}
	if g.Code.Source != next.Code.Source || g.Code.DeviceSource != next.Code.DeviceSource {
		return fmt.Errorf("%w: the kernels compile to other code", ErrNoSwap)
	}
	return nil
}

// sameCode compares two kernels, apart from a model's program and the name of its file.
func sameCode(a, b *lang.Kernel) bool {
	if (a.Program == nil) != (b.Program == nil) || !slices.Equal(a.File.Reasons, b.File.Reasons) {
		return false
	}
	if a.Program == nil && (a.Name != b.Name || a.File.Path != b.File.Path || a.Digest() != b.Digest()) {
		return false
	}
	return reflect.DeepEqual(unnamedSignature(a.Signature), unnamedSignature(b.Signature))
}

func unnamedSignature(s lang.Signature) lang.Signature {
	s.Name, s.Doc, s.State, s.Inputs, s.Outputs = "", "", unnamed(s.State), slices.Clone(s.Inputs), slices.Clone(s.Outputs)
	for i := range s.Inputs {
		s.Inputs[i].Record = unnamed(s.Inputs[i].Record)
	}
	for i := range s.Outputs {
		s.Outputs[i].Record = unnamed(s.Outputs[i].Record)
	}
	return s
}

func unnamed(t *schema.Type) *schema.Type {
	if t == nil {
		return nil
	}
	own := *t
	own.Name = ""
	return &own
}

// settings returns k without its code and data.
func (k *Kernel) settings() Kernel {
	own := *k
	own.Def, own.Params, own.Tables, own.Lookups = nil, nil, nil, k.lookupsWithoutData()
	return own
}

// wiring returns g without its kernels.
func (g *Graph) wiring() Graph {
	own := *g
	own.Kernels, own.Code, own.AvailableMemory, own.Rings = nil, Code{}, nil, slices.Clone(g.Rings)
	for i := range own.Rings {
		own.Rings[i].Record = unnamed(own.Rings[i].Record)
	}
	return own
}

// WithoutData returns a copy of g that keeps none of its tables and weights in memory. A model's program has only its Operations.
func (g *Graph) WithoutData() *Graph {
	own := *g
	own.Kernels = slices.Clone(g.Kernels)
	for i := range own.Kernels {
		k := &own.Kernels[i]
		if k.Tables, k.Lookups = nil, k.lookupsWithoutData(); k.Def.Program != nil {
			def := *k.Def
			def.Program, k.Def = &program.Program{Operations: def.Program.Operations}, &def
		}
	}
	return &own
}

// Swapper is implemented by every engine but a test's fake.
type Swapper interface {
	// PrepareSwap does the slow part of taking the data of a graph that has passed [Graph.CheckSwap].
	// Commit is called at most once, while the kernels have nothing to do. Then free is called once.
	PrepareSwap(ctx context.Context, next *Graph) (commit func(context.Context) error, free func(), err error)
}

// Swap is the data of a graph, ready to replace that of a running instance. The instance's state is not touched.
type Swap struct {
	inst   *Instance
	commit func(context.Context) error // nil once it was called
	free   func()
}

// PrepareSwap brings the data of next within the kernels' reach, while they go on running. The instance's session must have
// been given next by [Session.Revise]. Any goroutine may call it. The caller must close the swap.
func (inst *Instance) PrepareSwap(ctx context.Context, next *Graph) (*Swap, error) {
	swapper, swaps := inst.engine.(Swapper)
	if !swaps {
		return nil, ErrNoSwap
	}
	if err := inst.layout.Graph.CheckSwap(next); err != nil {
		return nil, err
	}
	commit, free, err := swapper.PrepareSwap(ctx, next)
	if err != nil {
		return nil, err
	}
	return &Swap{inst: inst, commit: commit, free: sync.OnceFunc(free)}, nil
}

// Commit makes every later origin see the new data. Its time depends on neither the state nor the tables.
//
// The inlet's goroutine calls it, once every origin that it pushed has been released. A commit that begins and then fails
// stops the instance, since only some of its kernels may have changed.
func (s *Swap) Commit(ctx context.Context) error {
	commit := s.commit
	if commit == nil {
		return errors.New("the swap was already committed or closed")
	}
	if inFlight := s.inst.Inlet.inFlight(); inFlight != 0 {
		return fmt.Errorf("parameters cannot change while %d inputs are in flight", inFlight)
	}
	s.commit = nil
	if err := commit(ctx); err != nil {
		s.inst.Stop()
		return fmt.Errorf("changing the kernels' parameters: %w", err)
	}
	return nil
}

// Close frees what the instance no longer needs: the old data after a commit, and otherwise the new.
// It may take a while, and may follow [Instance.Close].
func (s *Swap) Close() {
	s.commit = nil
	s.free()
}
