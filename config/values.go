package config

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/internal/text/quantity"
)

// A valueReader reads the value of a key, or reports what the key takes.
type valueReader[T any] func(r *reader, key string, n *Node) (value T, ok bool)

func (r *reader) wrongForm(key string, n *Node, want string) {
	if n.Kind == Refused {
		r.errorCount++
		return
	}
	r.errorf(n.Pos, "%s takes %s, but has %s", key, want, n)
}

// scalarReader returns the reader of the scalars that parse accepts. form describes those, for errors.
func scalarReader[T any](form string, parse func(string) (T, bool)) valueReader[T] {
	return func(r *reader, key string, n *Node) (T, bool) {
		value, ok := parse(n.Text)
		if ok = ok && n.Kind == Scalar; !ok {
			r.wrongForm(key, n, form)
		}
		return value, ok
	}
}

var (
	text     = scalarReader("text", func(s string) (string, bool) { return s, true })
	oneText  = scalarReader("one value", func(s string) ([]string, bool) { return []string{s}, true })
	boolean  = scalarReader("true or false", parseBool)
	duration = scalarReader(quantity.DurationForm, quantity.ParseDuration)
	size     = scalarReader(quantity.BytesForm, quantity.ParseBytes)
)

func parseBool(s string) (value, ok bool) {
	value = strings.EqualFold(s, "true")
	return value, value || strings.EqualFold(s, "false")
}

func subject(r *reader, key string, n *Node) (string, bool) {
	if n.Kind == Map {
		r.errorf(n.Pos, `YAML reads this subject as a map; put it in quotes, as in "{key}"`)
		return "", false
	}
	return text(r, key, n)
}

func texts(r *reader, key string, n *Node) ([]string, bool) {
	all, ok := names(r, key, n)
	list := make([]string, len(all))
	for i, name := range all {
		list[i] = name.V
	}
	return list, ok
}

func integer(r *reader, key string, n *Node) (int, bool) {
	digits := strings.ReplaceAll(n.Text, "_", "")
	value, err := strconv.Atoi(digits)
	switch {
	case errors.Is(err, strconv.ErrRange):
		r.errorf(n.Pos, "%s is out of range at %s; write a smaller number", key, n.Text)
	case err != nil:
		r.wrongForm(key, n, "a whole number such as 1000")
	}
	return value, err == nil
}

// isMap reports whether n is a map, and refuses it if not. A key with nothing after it is an empty map.
func (r *reader) isMap(key string, n *Node, want string) bool {
	if n.Kind != Map && n.Kind != Null {
		r.wrongForm(key, n, want)
	}
	return n.Kind == Map || n.Kind == Null
}

func entries(r *reader, key string, n *Node) ([]Entry, bool) {
	if !r.isMap(key, n, "a map such as {name: value}") {
		return nil, false
	}
	return n.Entries, true
}

func pairs(r *reader, key string, n *Node) ([]Pair, bool) {
	all, ok := entries(r, key, n)
	var list []Pair
	for _, e := range all {
		if value, ok := text(r, key+" "+strconv.Quote(e.Key.V), e.Value); ok {
			list = append(list, Pair{e.Key, Value[string]{value, e.Value.Pos}})
		}
	}
	return list, ok
}

// names reads a list of names. One name may stand for a list of one.
func names(r *reader, key string, n *Node) ([]Value[string], bool) {
	items := n.Items
	switch n.Kind {
	case Scalar:
		items = []*Node{n}
	case Map, Refused:
		r.wrongForm(key, n, "a list such as [a, b]")
		return nil, false
	}
	var list []Value[string]
	for _, item := range items {
		if item.Kind != Scalar {
			r.wrongForm("each item of "+key, item, "a name")
			continue
		}
		list = append(list, Value[string]{item.Text, item.Pos})
	}
	return list, true
}

// bindings reads a list of topics, or a map from ports to lists of topics.
func bindings(r *reader, key string, n *Node) ([]Binding, bool) {
	ports := n.Entries
	if n.Kind != Map {
		ports = []Entry{{Value: n}}
	}
	var list []Binding
	for _, port := range ports {
		topics, _ := names(r, key, joinLinks(port.Value))
		for _, topic := range topics {
			list = append(list, Binding{port.Key, topic})
		}
	}
	return list, true
}

// joinLinks reads the item "kernel: NAME", which its space makes a map, as kernel:NAME.
func joinLinks(n *Node) *Node {
	joined := *n
	joined.Items = slices.Clone(n.Items)
	for i, item := range n.Items {
		if len(item.Entries) == 1 && item.Entries[0].Key.V == "kernel" && item.Entries[0].Value.Kind == Scalar {
			joined.Items[i] = &Node{Pos: item.Pos, Kind: Scalar, Text: "kernel:" + item.Entries[0].Value.Text}
		}
	}
	return &joined
}
