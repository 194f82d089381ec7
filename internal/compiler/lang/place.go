package lang

import (
	"fmt"
	"go/types"
	"slices"
)

// place is a part of a variable, or of what a pointer parameter points to.
type place struct {
	root *types.Var // nil for a temporary, which nothing else can reach
	path []selector
}

// selector is a field or an element in a place's path. For an element it holds what is known of the index.
type selector struct {
	kind  selectorKind
	n     int64      // of a constIndex
	param *types.Var // of a paramIndex
}

type selectorKind uint8

const (
	unknownIndex selectorKind = iota
	constIndex                // field n, or the constant index n
	teamIndex                 // the i of a team body, which differs in each of its iterations
	paramIndex                // an integer parameter that its function never changes, so each call site knows more
)

func (p place) at(s ...selector) place { return place{p.root, slices.Concat(p.path, s)} }

func (p place) has(kind selectorKind) bool {
	return slices.ContainsFunc(p.path, func(s selector) bool { return s.kind == kind })
}

// belongsToCaller reports whether p is reached through a pointer parameter.
func (p place) belongsToCaller() bool { return p.root != nil && pointee(p.root.Type()) != nil }

// key is equal for equal places.
func (p place) key() string {
	key := fmt.Appendf(nil, "%p", p.root)
	for _, s := range p.path {
		key = fmt.Appendf(key, ".%d %d %p", s.kind, s.n, s.param)
	}
	return string(key)
}

// disjoint reports whether two paths from one root can never overlap when different iterations of a team body follow them.
func disjoint(a, b []selector) bool {
	for i := range min(len(a), len(b)) {
		if a[i].kind == teamIndex && b[i].kind == teamIndex || a[i].kind == constIndex && b[i].kind == constIndex && a[i].n != b[i].n {
			return true
		}
	}
	return false
}

// arguments is what one call passes to a function's parameters.
type arguments struct {
	targets map[*types.Var]place    // of pointer parameters
	values  map[*types.Var]selector // of the other parameters, as far as they are known
}

// resolve restates a callee's place in its caller's terms.
func (args arguments) resolve(p place) place {
	resolved, ok := args.targets[p.root]
	if !ok {
		resolved = place{root: p.root}
	}
	resolved = resolved.at(p.path...)
	for i := len(resolved.path) - len(p.path); i < len(resolved.path); i++ {
		if s := resolved.path[i]; s.kind == paramIndex {
			resolved.path[i] = args.values[s.param]
		}
	}
	return resolved
}
