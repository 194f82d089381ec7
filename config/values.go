package config

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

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

func text(r *reader, key string, n *Node) (string, bool) {
	if n.Kind == Map && key == "subject" {
		r.errorf(n.Pos, `YAML reads this subject as a map; put it in quotes, as in "{key}"`)
		return "", false
	}
	if n.Kind != Scalar {
		r.wrongForm(key, n, "text")
	}
	return n.Text, n.Kind == Scalar
}

func oneText(r *reader, key string, n *Node) ([]string, bool) {
	if n.Kind != Scalar {
		r.wrongForm(key, n, "one value")
	}
	return []string{n.Text}, n.Kind == Scalar
}

func texts(r *reader, key string, n *Node) ([]string, bool) {
	all, ok := names(r, key, n)
	list := make([]string, len(all))
	for i, name := range all {
		list[i] = name.V
	}
	return list, ok
}

func boolean(r *reader, key string, n *Node) (value, ok bool) {
	value = strings.EqualFold(n.Text, "true")
	if !value && !strings.EqualFold(n.Text, "false") {
		r.wrongForm(key, n, "true or false")
		return false, false
	}
	return value, true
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

func duration(r *reader, key string, n *Node) (time.Duration, bool) {
	value, ok := quantity.ParseDuration(n.Text)
	if !ok {
		r.wrongForm(key, n, quantity.DurationForm)
	}
	return value, ok
}

func size(r *reader, key string, n *Node) (int64, bool) {
	value, ok := quantity.ParseBytes(n.Text)
	if !ok {
		r.wrongForm(key, n, quantity.BytesForm)
	}
	return value, ok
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
