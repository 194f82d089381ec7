package lang

import (
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// Signature is all that a pipeline can see of a kernel: its ports, state, parameters, tables and default options.
// It says nothing of the code behind them, which is an [Implementation], so it holds no syntax tree and no Go type.
type Signature struct {
	Name    string // what selects the kernel: its registered name, or else its Go type's
	Doc     string
	Threads int // the size of a message's team: a power of two, 1 for none

	// The kernel's own defaults, from its directive. A pipeline may override them.
	Settings              Settings
	Options               Options  // Settings, resolved
	Subscribes, Publishes []string // the kernels that it links to directly

	Size    int // of the kernel's struct, which holds Params, Outputs, Tables and Lookups
	Params  []Param
	Inputs  []Input
	Outputs []Output
	Tables  []Table
	Lookups []Lookup

	State *schema.Type // of one key; nil if the kernel is stateless
	Ticks bool         // the kernel handles ticks, so a pipeline must give it a period

	ReadsTime bool // some handler can reach c.Now

	Failure FailureTraits
}

// Implementation is all that a plan asks of the code behind a [Signature].
type Implementation interface {
	// Digest changes when the code does, but not with its comments, layout or path.
	// Durable pipelines store digests that are made from it, so its form must never change.
	Digest() string

	// Lines changes when the code moves to other lines or to a file of another name, which faults and c.Log show.
	Lines() string

	// BuiltInCUDA returns the hand-written device handler that is compiled into this program, or "".
	BuiltInCUDA() string

	// MissingInCUDA returns the name of a function that a hand-written device handler plainly lacks, or "".
	// The handler needs one for each of the given input ports, and one for ticks.
	MissingInCUDA(source string, ports []int) string
}

// Param is an exported field that a pipeline sets.
type Param struct {
	schema.Field
	Doc string

	// The bounds, which [Signature.CheckBounds] enforces. Each is empty if there is none.
	Min, Max           string // literals
	MinParam, MaxParam string // the wire names of other parameters, of the same kind
}

// Input is an input port. In Go source it is an OnX method.
type Input struct {
	Name   string
	Record *schema.Type
}

// Output is an output port. In Go source it is a ring.Out field, which holds the port's index in Outputs, as a uint32.
type Output struct {
	Name     string
	Offset   int // of the field in the kernel's struct
	Record   *schema.Type
	MaxEmits int  // for one handled message or one key's tick
	Rekeys   bool // some handler can reach EmitKey on it
	OnTick   bool // Tick can emit on it
}

// Table is a read-only matrix that a pipeline supplies. In Go source it is a ring.Table field.
type Table struct {
	Name    string
	Offset  int
	Elem    schema.Kind
	MaxCols int // the length of the shortest array passed to Dot; 0 if there is none
}

// CheckBounds says how p is out of bounds in values, which is the kernel's struct with every parameter set.
// It returns nil if p is not.
func (s *Signature) CheckBounds(p *Param, values []byte) error {
	value := values[p.Offset:]
	outside := func(relation, bound string) error {
		return fmt.Errorf("%s is %s, but must be at %s %s", p.Name, schema.Format(p.Type, value), relation, bound)
	}
	valueOf := func(name string) []byte { // of another parameter, which has p's kind; nil if the name is empty
		if at := slices.IndexFunc(s.Params, func(other Param) bool { return other.Name == name }); at >= 0 {
			return values[s.Params[at].Offset:]
		}
		return nil
	}
	switch least, most := valueOf(p.MinParam), valueOf(p.MaxParam); {
	case p.above(p.literal(p.Min), value):
		return outside("least", p.Min)
	case p.above(value, p.literal(p.Max)):
		return outside("most", p.Max)
	case p.above(least, value):
		return outside("least", p.MinParam+", which is "+schema.Format(p.Type, least))
	case p.above(value, most):
		return outside("most", p.MaxParam+", which is "+schema.Format(p.Type, most))
	}
	return nil
}
