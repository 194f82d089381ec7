package ringkernel

import (
	"fmt"

	"github.com/ringbus/ringbus/internal/compiler/catalog"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// Descriptor is what the author of a pipeline needs to know of a kernel.
type Descriptor struct {
	Name       string   `json:"name"`
	Package    string   `json:"package"` // as the file's package clause has it
	Doc        string   `json:"doc,omitempty"`
	Inputs     []Port   `json:"inputs"`
	Outputs    []Port   `json:"outputs,omitempty"`
	Params     []Param  `json:"params,omitempty"`
	Tables     []Table  `json:"tables,omitempty"`
	Lookups    []Lookup `json:"lookups,omitempty"`
	StateBytes int      `json:"state_bytes"` // for each key
	Threads    int      `json:"threads"`     // in a message's team
	Ticks      bool     `json:"ticks"`       // it has a Tick method, so it needs a tick period

	BarrierScope string  `json:"barrier_scope"` // how far a team's wait reaches on a GPU: none, warp or block
	Uses         Uses    `json:"uses"`
	Options      Options `json:"options"`
}

// Port is an input or an output, with the fields of its messages.
type Port struct {
	Name     string  `json:"name"`
	Type     string  `json:"type"`  // the message's name in Go, or struct if it has none
	Bytes    int     `json:"bytes"` // of a message in a ring
	Fields   []Field `json:"fields,omitempty"`
	MaxEmits int     `json:"max_emits,omitempty"` // of an output, for one message
}

// Field is a named value of a message, or of a parameter.
type Field struct {
	Name     string  `json:"name"`
	Type     string  `json:"type"`               // like float64, ring.Text, [8]int32 or struct
	Varying  bool    `json:"varying,omitempty"`  // an array that may be shorter than its type says
	Optional bool    `json:"optional,omitempty"` // if it is absent it is Default, or else zero
	Default  string  `json:"default,omitempty"`
	Fields   []Field `json:"fields,omitempty"` // of a struct, or of the structs in an array
}

// Param is a value that a pipeline sets under params.
type Param struct {
	Field
	Doc string `json:"doc,omitempty"`

	// Every bound that is present holds.
	Min      string `json:"min,omitempty"`
	Max      string `json:"max,omitempty"`
	MinParam string `json:"min_param,omitempty"` // the name of a parameter that this one is not below
	MaxParam string `json:"max_param,omitempty"` // and of one that it is not above
}

// Table is a matrix that a pipeline names under tables.
type Table struct {
	Name    string `json:"name"`
	Type    string `json:"type"`               // of its cells
	MaxCols int    `json:"max_cols,omitempty"` // 0 for any number
}

// Lookup is a map from keys to rows, whose topic or file a pipeline names under tables.
type Lookup struct {
	Name   string  `json:"name"`
	Type   string  `json:"type"`  // the row's name in Go, or struct if it has none
	Bytes  int     `json:"bytes"` // of a row
	Fields []Field `json:"fields,omitempty"`
}

func describe(k *lang.Kernel) Descriptor {
	d := Descriptor{
		Name: k.Name, Package: "stock", Doc: k.Doc, Threads: k.Threads, Ticks: k.Ticks,
		BarrierScope: barrierScope(k), Uses: describeUses(k), Options: describeOptions(k),
	}
	if !catalog.IsTemplate(k) {
		d.Package = k.File.Package.Name()
	}
	if k.State != nil {
		d.StateBytes = k.State.Size
	}
	for _, in := range k.Inputs {
		d.Inputs = append(d.Inputs, describePort(in.Name, in.Record, 0))
	}
	for _, out := range k.Outputs {
		d.Outputs = append(d.Outputs, describePort(out.Name, out.Record, out.MaxEmits))
	}
	for _, p := range k.Params {
		d.Params = append(d.Params, Param{Field: describeField(p.Field), Doc: p.Doc, Min: p.Min, Max: p.Max, MinParam: p.MinParam, MaxParam: p.MaxParam})
	}
	for _, t := range k.Tables {
		d.Tables = append(d.Tables, Table{Name: t.Name, Type: schema.Scalar(t.Elem).Name, MaxCols: t.MaxCols})
	}
	for _, l := range k.Lookups {
		d.Lookups = append(d.Lookups, Lookup{Name: l.Name, Type: l.Row.String(), Bytes: l.Row.Size, Fields: wireFields(l.Row)})
	}
	return d
}

func describePort(name string, record *schema.Type, maxEmits int) Port {
	return Port{Name: name, Type: record.String(), Bytes: record.Size, Fields: wireFields(record), MaxEmits: maxEmits}
}

func describeField(f schema.Field) Field {
	field := Field{Name: f.Name, Type: wireType(f.Type), Varying: f.Count != nil, Optional: f.Optional, Fields: wireFields(f.Type)}
	if f.Default != nil {
		field.Default = schema.Format(f.Type, f.Default)
	}
	return field
}

func wireFields(t *schema.Type) []Field {
	if t.Kind == schema.Array {
		return wireFields(t.Elem)
	}
	var fields []Field
	for _, f := range t.WireFields() {
		fields = append(fields, describeField(*f))
	}
	return fields
}

// wireType spells t without the kernel's own type names, which mean nothing outside its file.
func wireType(t *schema.Type) string {
	switch t.Kind {
	case schema.Array:
		return fmt.Sprintf("[%d]%s", t.Len, wireType(t.Elem))
	case schema.Struct:
		return "struct"
	}
	return schema.Scalar(t.Kind).Name
}

// Options say how a kernel runs, as its directive and its domain have them. A pipeline may override each.
// A number that is zero leaves the choice to the worker.
type Options struct {
	Mode           string   `json:"mode"` // persistent or event
	MaxIterations  int      `json:"max_iterations,omitempty"`
	Processing     string   `json:"processing"` // adaptive, continuous or batch
	MaxBatch       int      `json:"max_batch,omitempty"`
	Linger         string   `json:"linger,omitempty"` // such as 2ms, for batch processing
	InputQueue     int      `json:"input_queue,omitempty"`
	OutputQueue    int      `json:"output_queue,omitempty"`
	MaxInputBytes  int      `json:"max_input_bytes,omitempty"`
	MaxOutputBytes int      `json:"max_output_bytes,omitempty"`
	Backends       []string `json:"backends"`
	Messaging      string   `json:"messaging"`   // auto, device or host
	Domain         string   `json:"domain"`      // general, actor, graph or spatial
	Consistency    string   `json:"consistency"` // release_acquire or sequential
	Timestamps     bool     `json:"timestamps"`
	Barriers       []string `json:"barriers,omitempty"`
	Subscribes     []string `json:"subscribes,omitempty"` // direct links, each as kernel:NAME
	Publishes      []string `json:"publishes,omitempty"`
	CUDA           string   `json:"cuda,omitempty"` // the file of a hand-written device handler
}

// Uses says what a kernel relies on. It goes by the Go code and the directive, and not by a hand-written handler.
type Uses struct {
	Clock          bool `json:"clock"`           // c.Now, c.Stamp or a Tick method
	Barriers       bool `json:"barriers"`        // its team's threads wait for each other, or it names a barrier
	WarpPrimitives bool `json:"warp_primitives"` // on a GPU, its team reduces by shuffles or meets as part of a warp
	OtherKernels   bool `json:"other_kernels"`   // it has a direct link
}

const warpThreads = 32

func describeOptions(k *lang.Kernel) Options {
	o := k.Options
	d := Options{
		Mode: o.Mode.String(), MaxIterations: o.MaxIterations, Processing: o.Processing.String(), MaxBatch: o.MaxBatch,
		InputQueue: o.InputQueue, OutputQueue: o.OutputQueue, MaxInputBytes: o.MaxInputBytes, MaxOutputBytes: o.MaxOutputBytes,
		Messaging: o.Messaging.String(), Domain: o.Domain, Consistency: o.Consistency(), Timestamps: o.Timestamps,
		Barriers: prefixed("", o.Barriers), Subscribes: prefixed(lang.LinkPrefix, k.Subscribes), Publishes: prefixed(lang.LinkPrefix, k.Publishes), CUDA: o.CUDA,
	}
	if o.Linger > 0 {
		d.Linger = o.Linger.String()
	}
	for _, backend := range lang.Backends {
		if o.Allows(backend) {
			d.Backends = append(d.Backends, backend)
		}
	}
	return d
}

func prefixed(prefix string, names []string) (list []string) {
	for _, name := range names {
		list = append(list, prefix+name)
	}
	return list
}

func barrierScope(k *lang.Kernel) string {
	switch {
	case k.Threads == 1 || !k.UsesTeam:
		return "none"
	case k.Threads <= warpThreads:
		return "warp"
	}
	return "block"
}

func describeUses(k *lang.Kernel) Uses {
	scope := barrierScope(k)
	return Uses{
		Clock:          k.ReadsClock || k.Ticks,
		Barriers:       scope != "none" || len(k.Options.Barriers) > 0,
		WarpPrimitives: scope == "warp" || scope == "block" && k.Reduces,
		OtherKernels:   len(k.Subscribes)+len(k.Publishes) > 0,
	}
}
