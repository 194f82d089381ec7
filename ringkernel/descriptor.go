package ringkernel

import (
	"fmt"

	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// Descriptor is what the author of a pipeline needs to know of a kernel.
type Descriptor struct {
	Name       string  `json:"name"`
	Package    string  `json:"package"` // as the file's package clause has it
	Doc        string  `json:"doc,omitempty"`
	Inputs     []Port  `json:"inputs"`
	Outputs    []Port  `json:"outputs,omitempty"`
	Params     []Param `json:"params,omitempty"`
	Tables     []Table `json:"tables,omitempty"`
	StateBytes int     `json:"state_bytes"` // for each key
	Threads    int     `json:"threads"`     // in a message's team
	Ticks      bool    `json:"ticks"`       // it has a Tick method, so it needs a tick period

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

func describe(k *lang.Kernel) Descriptor {
	d := Descriptor{
		Name: k.Name, Package: k.File.Package.Name(), Doc: k.Doc, Threads: k.Threads, Ticks: k.Ticks,
		BarrierScope: barrierScope(k), Uses: describeUses(k), Options: describeOptions(k),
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
