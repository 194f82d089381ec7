package config

import (
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/token"
)

// Bounds on a document with its aliases written out, so that a few lines cannot stand for billions.
const (
	maxDepth = 32
	maxNodes = 1 << 18
	tooDeep  = "values are nested more than %d deep here; write fewer levels"
)

// Node is a YAML value with aliases, merges and variables resolved.
// A scalar stays text, because its type is that of the field which it sets.
type Node struct {
	Pos     Pos
	Kind    Kind
	Text    string  // of a Scalar
	Quoted  bool    // a Scalar in quotes or a block, which YAML takes as text whatever it spells
	Items   []*Node // of a List
	Entries []Entry // of a Map, each key once

	size, depth int
}

// Kind is the form of a Node.
type Kind uint8

// The kinds.
const (
	Refused Kind = iota // an error has been reported for it
	Null
	Scalar
	List
	Map
)

// Entry is one key of a map and its value.
type Entry struct {
	Key   Value[string]
	Value *Node
}

// String describes n for a message: "a list", or a scalar's text in quotes.
func (n *Node) String() string {
	switch n.Kind {
	case Scalar:
		return strconv.Quote(n.Text)
	case List:
		return "a list"
	case Map:
		return "a map"
	}
	return "nothing"
}

func (r *reader) refuse(pos Pos, format string, args ...any) *Node {
	r.errorf(pos, format, args...)
	return &Node{Pos: pos}
}

// node converts a parsed value. An omitted value has no position, so it gets owner, that of its key or list.
func (r *reader) node(parsed ast.Node, owner Pos) *Node {
	if parsed == nil || parsed.Type() == ast.NullType {
		return &Node{Pos: owner, Kind: Null}
	}
	pos := r.pos(parsed.GetToken())
	switch n := parsed.(type) {
	case *ast.AnchorNode:
		value := r.node(n.Value, owner)
		r.anchors[n.Name.GetToken().Value] = value
		return value
	case *ast.AliasNode:
		name := n.Value.GetToken().Value
		if value := r.anchors[name]; value != nil {
			return value
		}
		return r.refuse(pos, "%q refers to an anchor that is not defined above; define it with &, or put text that starts with * in quotes", "*"+unmask(name))
	case *ast.TagNode:
		return r.refuse(pos, "YAML tags such as %q are not supported; remove it, or put text that starts with ! in quotes", unmask(n.Start.Value))
	case *ast.SequenceNode:
		list := &Node{Pos: pos, Kind: List}
		for _, item := range n.Values {
			list.Items = append(list.Items, list.count(r.node(item, pos)))
		}
		return r.bounded(list)
	case *ast.MappingNode:
		if !n.IsFlowStyle && len(n.Values) > 0 {
			pos = r.pos(n.Values[0].Key.GetToken())
		}
		return r.mapping(pos, n.Values)
	case *ast.MappingValueNode:
		return r.mapping(r.pos(n.Key.GetToken()), []*ast.MappingValueNode{n})
	case *ast.LiteralNode:
		return r.scalar(pos, strings.TrimRight(n.Value.Value, "\n"), true)
	}
	return r.scalar(pos, scalarText(parsed.GetToken()), parsed.GetToken().Indicator == token.QuotedScalarIndicator)
}

// scalarText returns a scalar as written, so that 010 and 1e3 are not yet numbers.
func scalarText(t *token.Token) string {
	// The parser drops tabs inside a plain value, which would join two words into one.
	if written := strings.TrimSpace(t.Origin); t.Indicator == token.NotIndicator && strings.Contains(written, "\t") {
		return written
	}
	return t.Value
}

func (r *reader) scalar(pos Pos, masked string, quoted bool) *Node {
	if strings.ContainsRune(masked, utf8.RuneError) {
		return r.refuse(pos, "this value has bytes that are not UTF-8; save the file as UTF-8")
	}
	text, err := r.expand(unmask(masked))
	if err != nil {
		return r.refuse(pos, "%v", err)
	}
	return &Node{Pos: pos, Kind: Scalar, Text: text, Quoted: quoted}
}

func (r *reader) mapping(pos Pos, pairs []*ast.MappingValueNode) *Node {
	m := &Node{Pos: pos, Kind: Map}
	seen := map[string]Pos{}
	var merged []Entry
	for _, pair := range pairs {
		key := Value[string]{unmask(scalarText(pair.Key.GetToken())), r.pos(pair.Key.GetToken())}
		value := m.count(r.node(pair.Value, key.Pos))
		if m.size > maxNodes {
			break
		}
		first, repeated := seen[key.V]
		switch pair.Key.(type) {
		case *ast.MergeKeyNode:
			entries, ok := r.merge(key.Pos, value)
			if !ok {
				m.Kind = Refused
			}
			merged = append(merged, entries...)
		case *ast.AnchorNode, *ast.AliasNode, *ast.TagNode, *ast.MappingKeyNode:
			m.Kind = r.refuse(key.Pos, "a key must be plain text; write a name here").Kind
		default:
			if repeated {
				r.errorf(key.Pos, "%q is already set on line %d; keep one of the two", key.V, first.Line)
				continue
			}
			seen[key.V] = key.Pos
			m.Entries = append(m.Entries, Entry{key, value})
		}
	}
	for _, entry := range merged {
		if _, overridden := seen[entry.Key.V]; !overridden {
			seen[entry.Key.V] = entry.Key.Pos
			m.Entries = append(m.Entries, entry)
		}
	}
	return r.bounded(m)
}

// merge returns the entries that the value of a << key brings, those that win first.
func (r *reader) merge(pos Pos, value *Node) (entries []Entry, ok bool) {
	sources := []*Node{value}
	if value.Kind == List {
		sources = value.Items
	}
	for _, source := range sources {
		if source.Kind != Map {
			if source.Kind != Refused {
				r.errorf(pos, "<< merges maps, but this is %s; write <<: *name, where &name marks a map", source)
			}
			return nil, false
		}
		entries = append(entries, source.Entries...)
	}
	return entries, true
}

// count adds child to the size and depth of n.
func (n *Node) count(child *Node) *Node {
	n.size += child.size + 1
	n.depth = max(n.depth, child.depth+1)
	return child
}

func (r *reader) bounded(n *Node) *Node {
	switch {
	case n.depth > maxDepth:
		return r.refuse(n.Pos, tooDeep, maxDepth)
	case n.size > maxNodes:
		return r.refuse(n.Pos, "this stands for more than %d values; put large data in a table", maxNodes)
	}
	return n
}
