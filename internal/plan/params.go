package plan

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

// params returns a kernel's struct with its parameters set.
func (b *builder) params(k *kernelNode) []byte {
	all := &schema.Type{Kind: schema.Struct}
	for _, p := range k.signature.Params {
		all.Fields = append(all.Fields, p.Field)
	}
	given := &config.Node{Pos: k.Name.Pos, Kind: config.Map, Entries: k.Params.V}
	if k.Params.Set() {
		given.Pos = k.Params.Pos
	}
	values := make([]byte, k.signature.Size)
	set := paramWriter{b, k}.fields("", all, given, values)
	lacksValue := func(name string) bool {
		i := slices.Index(all.WireNames(), name)
		return i >= 0 && !set[i]
	}
	for _, p := range k.signature.Params {
		if lacksValue(p.Name) {
			continue
		}
		if lacksValue(p.MinParam) || lacksValue(p.MaxParam) {
			p.MinParam, p.MaxParam = "", ""
		}
		if err := k.signature.CheckBounds(&p, values); err != nil {
			if n := findEntry(given.Entries, p.Name); n != nil {
				b.errorf(n.Pos, "parameter %v", err)
			} else if !k.Faulty {
				b.errorf(given.Pos, "by default, parameter %v; set %s too", err, p.Name)
			}
		}
	}
	return values
}

// paramWriter writes the values under one kernel's params into its kernel's struct.
type paramWriter struct {
	*builder
	kernel *kernelNode
}

// fields sets a struct's fields from a map, and reports for each whether it now has a value.
func (w paramWriter) fields(prefix string, t *schema.Type, given *config.Node, dst []byte) []bool {
	fields, names := t.WireFields(), t.WireNames()
	var misspelt []string
	for _, e := range given.Entries {
		if !slices.Contains(names, e.Key.V) {
			w.unknownMember(w.kernel.signature.Name, "parameter", config.Value[string]{V: prefix + e.Key.V, Pos: e.Key.Pos},
				namesOf(names, func(name string) string { return prefix + name }))
			meant, _ := suggest.Closest(e.Key.V, names)
			misspelt = append(misspelt, meant)
		}
	}
	set := make([]bool, len(fields))
	for i, f := range fields {
		switch value := findEntry(given.Entries, f.Name); {
		case value != nil:
			set[i] = w.field(prefix+f.Name, f, value, dst)
			if f.Present != nil {
				dst[f.Present.Offset] = 1
			}
		case slices.Contains(misspelt, f.Name):
		case f.Optional:
			copy(dst[f.Offset:], f.Default)
			set[i] = true
		case !w.kernel.Faulty:
			w.errorf(given.Pos, "%s needs the parameter %s; set it under params to %s", w.kernel.signature.Name, prefix+f.Name, describeType(f.Type))
		}
	}
	return set
}

// field sets one field of the struct dst, and the count that goes with it.
func (w paramWriter) field(path string, f *schema.Field, n *config.Node, dst []byte) bool {
	if f.Count == nil || n.Kind != config.List {
		return w.value(path, f.Type, n, dst[f.Offset:])
	}
	count, err := schema.Parse(f.Count.Type, strconv.Itoa(len(n.Items)))
	if err != nil || len(n.Items) > f.Type.Len {
		w.errorf(n.Pos, "parameter %s takes up to %d values, but has %d", path, f.Type.Len, len(n.Items))
		return false
	}
	copy(dst[f.Count.Offset:], count)
	return w.items(path, f.Type.Elem, n.Items, dst[f.Offset:])
}

func (w paramWriter) value(path string, t *schema.Type, n *config.Node, dst []byte) bool {
	switch {
	case n.Kind == config.Refused:
	case t.Kind == schema.Struct && n.Kind == config.Map:
		return !slices.Contains(w.fields(path+".", t, n, dst), false)
	case t.Kind == schema.Array && n.Kind == config.List && len(n.Items) == t.Len:
		return w.items(path, t.Elem, n.Items, dst)
	case t.Kind == schema.Array && n.Kind == config.List:
		w.errorf(n.Pos, "parameter %s takes exactly %d values, but has %d", path, t.Len, len(n.Items))
	case t.Kind == schema.Struct || t.Kind == schema.Array || n.Kind != config.Scalar:
		w.errorf(n.Pos, "parameter %s takes %s, but has %s", path, describeType(t), n)
	default:
		value, err := schema.Parse(t, n.Text)
		if err != nil {
			w.errorf(n.Pos, "parameter %s: %v", path, err)
		}
		copy(dst, value)
		return err == nil
	}
	return false
}

func (w paramWriter) items(path string, elem *schema.Type, items []*config.Node, dst []byte) bool {
	ok := true
	for i, item := range items {
		ok = w.value(fmt.Sprintf("%s[%d]", path, i), elem, item, dst[i*elem.Size:]) && ok
	}
	return ok
}

// describeType says what a pipeline file writes for a value of type t.
func describeType(t *schema.Type) string {
	switch k := t.Kind; {
	case k == schema.Struct:
		return "a map with " + strings.Join(t.WireNames(), ", ")
	case k == schema.Array:
		return "a list for " + t.String()
	case k == schema.Bool:
		return "true or false"
	case k == schema.Text:
		return "text"
	case k == schema.Time:
		return "a time such as 2030-01-31T12:00:00Z"
	case k == schema.Duration:
		return "a duration such as 30s"
	case k.Float():
		return "a number"
	}
	return "a whole number"
}

func findEntry(entries []config.Entry, key string) *config.Node {
	for _, e := range entries {
		if e.Key.V == key {
			return e.Value
		}
	}
	return nil
}
