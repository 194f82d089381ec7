// Package trees reads XGBoost and LightGBM models.
//
// A model's prediction is what its library's Booster.predict gives, and every record reaches the leaves that it would reach
// there. Numeric splits read the input as it stands. A feature is derived from the input only for a split that is no range.
//
// A file is untrusted. The readers abandon it with [program.Failf], and take memory and time in proportion to its size.
package trees

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// Bounds on a model.
const (
	maxFeatures = 1 << 20
	maxOutputs  = 1 << 16
	maxTrees    = 1 << 22
	maxNodes    = 1 << 25 // of all trees, with each member of a categorical split as one more
)

// Model is a graph with the one input "features", which is flat, and the one output "prediction".
type Model struct {
	*program.Graph
	FeatureNames []string // nil unless the model has names of its own
	Warning      string   // why the model may not give what its author expects, or empty
}

// ReadXGBoostJSON compiles a model that XGBoost saved as JSON.
func ReadXGBoostJSON(data []byte) (*Model, error) {
	return try(func() *Model {
		if isUBJSON(data) {
			program.Failf("it is UBJSON and not JSON; end its name with .ubj")
		}
		return readXGBoost(&jsonDecoder{text: textOf(data)}).compile()
	})
}

// ReadXGBoostUBJSON compiles a model that XGBoost saved as UBJSON.
func ReadXGBoostUBJSON(data []byte) (*Model, error) {
	return try(func() *Model {
		if !isUBJSON(data) {
			program.Failf("it is not UBJSON; if it is JSON, end its name with .json, and otherwise %s", saveXGBoost)
		}
		return readXGBoost(&ubjsonDecoder{data: data}).compile()
	})
}

// ReadLightGBM compiles a model that LightGBM saved as text.
func ReadLightGBM(data []byte) (*Model, error) {
	return try(func() *Model { return readLightGBM(textOf(data)).compile() })
}

func try(read func() *Model) (m *Model, err error) {
	err = program.Try(func() { m = read() })
	return m, err
}

func textOf(data []byte) string {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		program.Failf("it is not text (%v)", err)
	}
	return string(text)
}

func newModel(b *program.Builder, input, prediction program.Tensor, names []string) *Model {
	if names != nil && len(names) != input.Len() {
		program.Failf("it has %d feature names for %d features", len(names), input.Len())
	}
	seen := map[string]bool{}
	for _, name := range names {
		if seen[name] {
			program.Failf("two of its features are named %.80q", name)
		}
		seen[name] = true
	}
	return &Model{FeatureNames: names, Graph: &program.Graph{
		Builder: b,
		Inputs:  []program.Port{{Name: "features", Kind: input.Type, Tensor: input}},
		Outputs: []program.Port{{Name: "prediction", Kind: prediction.Type, Tensor: prediction}},
		Missing: true,
	}}
}

// whole returns a number of the file that must be a whole one from least to most.
func whole(what string, x float64, least, most int) int {
	if !(x >= float64(least) && x <= float64(most)) || x != float64(int(x)) {
		program.Failf("%s has the value %v, where a whole number from %d to %d belongs", what, x, least, most)
	}
	return int(x)
}

// nodeCount counts towards maxNodes.
type nodeCount int

func (c *nodeCount) add(n int) {
	if *c += nodeCount(n); *c > maxNodes {
		program.Failf("its trees have more than %d nodes and categories", maxNodes)
	}
}
