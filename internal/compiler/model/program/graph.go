package program

import "github.com/ringbus/ringbus/internal/record/schema"

// Graph is a model as its reader gives it: the steps, and the tensors that are fields of a record.
type Graph struct {
	*Builder
	Inputs, Outputs []Port

	// Missing says that NaN stands for a missing value, as it does in trees, so an input's field or element may be absent or null.
	Missing bool
}

// Port is an input or an output of a [Graph].
type Port struct {
	Name   string
	Kind   schema.Kind // of the field's elements: a number or a bool, whose tensor has the type [TypeOf] it
	Tensor Tensor      // an input's is from [Builder.Input]
	Labels []string    // if an output has these, its field is text: the label that each Int64 element numbers
}
