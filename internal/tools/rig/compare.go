package rig

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/ringbus/ringbus/internal/text/suggest"
)

// comparison collects the places where a parsed payload is not as expected.
type comparison struct {
	tolerance   float64
	differences []string
}

func (c *comparison) notef(path, format string, args ...any) {
	if path = strings.TrimPrefix(path, "."); path != "" {
		path += ": "
	}
	c.differences = append(c.differences, path+fmt.Sprintf(format, args...))
}

// compare looks only at the members that want has.
func (c *comparison) compare(path string, got, want any) {
	switch want := want.(type) {
	case map[string]any:
		if got, ok := got.(map[string]any); ok {
			c.compareMembers(path, got, want)
			return
		}
	case []any:
		if got, ok := got.([]any); ok {
			c.compareItems(path, got, want)
			return
		}
	case json.Number:
		if got, ok := got.(json.Number); ok {
			c.compareNumbers(path, got, want)
			return
		}
	case string:
		if got, ok := got.(string); ok && (got == want || sameInstant(got, want)) {
			return
		}
	default:
		if got == want {
			return
		}
	}
	c.notef(path, "got %s, want %s", show(got), show(want))
}

func (c *comparison) compareMembers(path string, got, want map[string]any) {
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if member, ok := lookUp(got, name); ok {
			c.compare(path+"."+name, member, want[name])
		} else if closest, ok := suggest.Closest(name, slices.Sorted(maps.Keys(got))); ok {
			c.notef(path+"."+name, "there is no such field; did you mean %s?", closest)
		} else {
			c.notef(path+"."+name, "there is no such field")
		}
	}
}

func (c *comparison) compareItems(path string, got, want []any) {
	if len(got) != len(want) {
		c.notef(path, "got a list of %d, want one of %d", len(got), len(want))
	}
	for i := range min(len(got), len(want)) {
		c.compare(fmt.Sprintf("%s[%d]", path, i), got[i], want[i])
	}
}

func (c *comparison) compareNumbers(path string, got, want json.Number) {
	a, _ := got.Float64()
	b, _ := want.Float64()
	gap := math.Abs(a - b)
	// Integers beyond 2^53 can differ although their floats do not.
	x, gotIsWhole := new(big.Int).SetString(got.String(), 10)
	y, wantIsWhole := new(big.Int).SetString(want.String(), 10)
	whole := gotIsWhole && wantIsWhole
	if whole {
		gap, _ = x.Sub(x, y).Abs(x).Float64()
	}
	switch {
	case gap <= c.tolerance:
	case c.tolerance > 0:
		c.notef(path, "got %s, want %s ± %v", got, want, c.tolerance)
	case !whole && gap < 1e-3*math.Abs(b):
		c.notef(path, "got %s, want %s; a tolerance of %v would allow it", got, want, math.Pow10(int(math.Floor(math.Log10(gap)))+1))
	default:
		c.notef(path, "got %s, want %s", got, want)
	}
}

func sameInstant(a, b string) bool {
	x, errA := time.Parse(time.RFC3339Nano, a)
	y, errB := time.Parse(time.RFC3339Nano, b)
	return errA == nil && errB == nil && x.Equal(y)
}

func show(tree any) string {
	text, _ := json.Marshal(tree) // it came from JSON
	return excerpt(text)
}
