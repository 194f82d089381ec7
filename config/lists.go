package config

import (
	"strconv"
	"strings"
)

var (
	dimension = scalarReader("whole numbers from 1 up, with none for the batch", func(s string) (int, bool) {
		n, err := strconv.Atoi(strings.ReplaceAll(s, "_", ""))
		return n, err == nil && n > 0
	})

	number = scalarReader("numbers, or true or false", func(s string) (float64, bool) {
		if value, isBool := parseBool(s); isBool && value {
			return 1, true
		} else if isBool {
			return 0, true
		}
		x, err := strconv.ParseFloat(strings.ReplaceAll(s, "_", ""), 64)
		return x, err == nil
	})
)

// namedLists returns the reader of a map from names to lists. One item may stand for a list of one, and lists in a list are joined.
func namedLists[T any](item valueReader[T]) valueReader[[]NamedList[T]] {
	return func(r *reader, key string, n *Node) (lists []NamedList[T], ok bool) {
		if !r.isMap(key, n, "a map such as {name: [a, b]}") {
			return nil, false
		}
		for _, e := range n.Entries {
			lists = append(lists, NamedList[T]{e.Key, appendItems(r, []T{}, key+" "+strconv.Quote(e.Key.V), e.Value, item)})
		}
		return lists, true
	}
}

func appendItems[T any](r *reader, items []T, key string, n *Node, item valueReader[T]) []T {
	if n.Kind != List {
		value, _ := item(r, key, n)
		return append(items, value)
	}
	for _, inner := range n.Items {
		items = appendItems(r, items, key, inner, item)
	}
	return items
}
