package rig

import (
	"fmt"
	"os"
	"slices"

	"github.com/ringbus/ringbus/internal/text/suggest"
)

// Variables gives a test's values to a pipeline, and remembers which names it asked for.
type Variables struct {
	Values map[string]string

	asked []string
}

// Lookup tries Values and then the environment.
func (v *Variables) Lookup(name string) (string, bool) {
	v.asked = append(v.asked, name)
	if value, ok := v.Values[name]; ok {
		return value, true
	}
	return os.LookupEnv(name)
}

// CheckRead fails if the pipeline was loaded without a variable, since the test would then run on a default.
func (v *Variables) CheckRead(name string) error {
	if slices.Contains(v.asked, name) {
		return nil
	}
	advice := "remove it"
	if closest, ok := suggest.Closest(name, v.asked); ok {
		advice = "did you mean " + closest + "?"
	}
	return fmt.Errorf("the pipeline never reads the variable %s; %s", name, advice)
}
