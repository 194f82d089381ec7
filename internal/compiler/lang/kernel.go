// Package lang is the front end of the kernel language, a subset of Go. [Load] parses and type-checks one
// file, refuses what lies outside the subset, and describes each kernel in it.
//
// A kernel has a [Signature], which is all that a pipeline is checked against, and an implementation, which
// only backends read. Backends rely on what Load proves of that: every value has a fixed size, there is no heap,
// recursion or nil pointer, a handler's emits are bounded, the threads of a team cannot race, and a call that fails
// has written no state outside its handler's [Undo].
package lang

import (
	"go/ast"
	"go/token"
	"go/types"
	"unsafe"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// File is a source file that has passed every check of the language. It is immutable.
type File struct {
	Path    string // as messages show it
	Fset    *token.FileSet
	Syntax  *ast.File
	Package *types.Package
	Info    *types.Info
	Sizes   types.Sizes
	Kernels []*Kernel // in source order
	Reasons []string  // the distinct arguments of c.Fail; a fault names one by its index
	Usage

	functions map[*types.Func]*function
	digest    func() string // of the file's tokens, computed at the first call
}

// Kernel is a [Signature] and its [Implementation]: one //ring:kernel type in Go source, or a model.
type Kernel struct {
	Signature

	File     *File
	Type     *types.Named
	syntax   *ast.StructType
	Handlers []InputHandler // one for each of Inputs
	Tick     *types.Func    // nil unless Ticks is set
	Logs     []LogCall      // those that its handlers reach
	Features                // of all handlers together

	Undo         map[*types.Func]Undo // for each handler, and Tick
	LoggedStores map[ast.Expr]bool    // the left sides of the stores that Undo.Unlogged leaves out; only a team's leader logs

	// Program is set for a model, which has no Go source. Of the fields above it has only File, with its Path and Reasons.
	Program *program.Program

	Compiled   *Compiled // nil unless the kernel is compiled into this program
	CUDASource string    // the text of Options.CUDA, if that is compiled in too
}

// InputHandler is the OnX method of one input port.
type InputHandler struct {
	Method *types.Func
	Writes bool // it can change its message, so it needs a copy of its own
	Probes []Probe
}

// Compiled is a kernel's Go code, bound once so that a call needs no reflection.
type Compiled struct {
	New      func() unsafe.Pointer // allocates a zero kernel struct
	Handlers []Handler             // one for each of Inputs
	Tick     Handler               // nil if the kernel has none; it ignores in
}

// Handler calls one method of the kernel k. A stateless one ignores state.
type Handler func(k unsafe.Pointer, c *ring.Context, state, in unsafe.Pointer)
