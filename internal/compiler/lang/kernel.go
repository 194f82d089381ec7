// Package lang reads kernels from Go source: it finds them, describes them,
// and checks that they keep to the kernel language.
package lang

import (
	"go/ast"
	"go/token"
	"go/types"
	"unsafe"

	"github.com/ringbus/ringbus/internal/record/schema"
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
	Kernels []*Kernel
	Reasons []string // the distinct arguments of c.Fail; a fault names one by its index
}

// Kernel describes one //ring:kernel type.
type Kernel struct {
	Name    string // what selects it: the registered name, or else the Go type's
	Doc     string
	File    *File
	Type    *types.Named
	Threads int // the size of a message's team: a power of two, 1 for none

	// What the directive says, which a pipeline may override.
	Settings              Settings
	Options               Options  // Settings, resolved
	Subscribes, Publishes []string // the kernels that it links to directly

	Size    int // of the kernel's struct, which holds Params, Outputs and Tables
	Params  []Param
	Inputs  []Input
	Outputs []Output
	Tables  []Table

	State   *schema.Type // nil if the kernel is stateless
	Tick    *types.Func  // nil if it has no Tick method
	Forgets bool         // some handler can reach c.Forget
	Clocks  bool         // some handler can reach c.Now or c.Stamp
	Joins   bool         // some handler can reach a team call, such as c.For
	Reduces bool         // some handler can reach one that gives a result, such as c.Sum

	Compiled   *Compiled // nil unless the kernel is compiled into this program
	CUDASource string    // the text of Options.CUDA, if that is compiled in too
}

// Param is an exported field that a pipeline sets.
type Param struct {
	schema.Field
	Doc string

	// The bounds, which [Kernel.CheckBounds] enforces. Each is empty if there is none.
	Min, Max           string // literals
	MinParam, MaxParam string // the wire names of other parameters, of the same kind
}

// Input is an OnX method.
type Input struct {
	Name   string // of the port
	Method *types.Func
	Record *schema.Type
	Writes bool // the handler can change its message, so it needs a copy of its own
}

// Output is a ring.Out field. The field holds the port's index in Outputs, as a uint32.
type Output struct {
	Name     string // of the port
	Offset   int
	Record   *schema.Type
	MaxEmits int  // for one handled message or one key's tick
	Rekeys   bool // some handler can reach EmitKey on it
}

// Table is a ring.Table field.
type Table struct {
	Name    string
	Offset  int
	Elem    schema.Kind
	MaxCols int // the length of the shortest array passed to Dot; 0 if there is none
}

// Compiled is a kernel's Go code, bound once so that a call needs no reflection.
type Compiled struct {
	New      func() unsafe.Pointer // allocates a zero kernel struct
	Handlers []Handler             // one for each of Inputs
	Tick     Handler               // nil if the kernel has none; it ignores in
}

// Handler calls one method of the kernel k. A stateless one ignores state.
type Handler func(k unsafe.Pointer, c *ring.Context, state, in unsafe.Pointer)
