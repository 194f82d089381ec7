// Package trees reads XGBoost and LightGBM models.
package trees

import (
	"errors"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
)

// Model is a graph with the one input "features", which is flat, and the one output "prediction".
type Model struct {
	*program.Graph
	FeatureNames []string // nil unless the model has names of its own
}

// ReadXGBoostJSON compiles a model that XGBoost saved as JSON.
func ReadXGBoostJSON(data []byte) (*Model, error) { return nil, errors.ErrUnsupported }

// ReadXGBoostUBJSON compiles a model that XGBoost saved as UBJSON.
func ReadXGBoostUBJSON(data []byte) (*Model, error) { return nil, errors.ErrUnsupported }

// ReadLightGBM compiles a model that LightGBM saved as text.
func ReadLightGBM(data []byte) (*Model, error) { return nil, errors.ErrUnsupported }
