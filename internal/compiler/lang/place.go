package lang

import (
	"fmt"
	"go/types"
	"slices"
)

// place is a part of a variable, or of what a pointer parameter points to.
type place struct {
	root *types.Var // nil for a temporary, which nothing else can reach
	path []step
}

// step selects a field or an element. For an element it is what lint knows of the index.
type step struct {
	kind  stepKind
	n     int64      // of a fixed step
	param *types.Var // of a passed step
}

type stepKind uint8

const (
	unknown stepKind = iota
	fixed            // field n, or the constant index n
	team             // the i of a team body, which no two of its runs share
	passed           // an integer parameter that its function never changes; a call may tell more
)

func (p place) at(s ...step) place { return place{p.root, slices.Concat(p.path, s)} }

func (p place) has(kind stepKind) bool {
	return slices.ContainsFunc(p.path, func(s step) bool { return s.kind == kind })
}

// isBorrowed reports whether p belongs to a caller.
func (p place) isBorrowed() bool { return p.root != nil && pointee(p.root.Type()) != nil }

// key is equal for equal places.
func (p place) key() string {
	key := fmt.Appendf(nil, "%p", p.root)
	for _, s := range p.path {
		key = fmt.Appendf(key, ".%d %d %p", s.kind, s.n, s.param)
	}
	return string(key)
}

// apart reports whether two paths from one root, followed by different runs of a team body, never meet.
func apart(a, b []step) bool {
	for i := range min(len(a), len(b)) {
		if a[i].kind == team && b[i].kind == team || a[i].kind == fixed && b[i].kind == fixed && a[i].n != b[i].n {
			return true
		}
	}
	return false
}

// arguments is what one call passes to a function's parameters.
type arguments struct {
	targets map[*types.Var]place // of its pointers
	values  map[*types.Var]step  // of the rest
}

// resolve restates a callee's place in its caller's terms.
func (args arguments) resolve(p place) place {
	resolved, ok := args.targets[p.root]
	if !ok {
		resolved = place{root: p.root}
	}
	resolved = resolved.at(p.path...)
	for i := len(resolved.path) - len(p.path); i < len(resolved.path); i++ {
		if s := resolved.path[i]; s.kind == passed {
			resolved.path[i] = args.values[s.param]
		}
	}
	return resolved
}
