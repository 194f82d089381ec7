package lang

import (
	"fmt"
	"go/ast"
	"go/token"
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

func (p place) at(s selector) place { return place{p.root, append(slices.Clip(p.path), s)} }

func (p place) has(kind selectorKind) bool {
	return slices.ContainsFunc(p.path, func(s selector) bool { return s.kind == kind })
}

// belongsToCaller reports whether p is reached through a pointer parameter.
func (p place) belongsToCaller() bool { return p.root != nil && IsPointer(p.root.Type()) }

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
	for _, s := range p.path {
		if s.kind == paramIndex {
			s = args.values[s.param]
		}
		resolved = resolved.at(s)
	}
	return resolved
}

// possibleRace is a write and another access in one team body. They race if different iterations can make them overlap.
type possibleRace struct{ write, other access }

func (race possibleRace) key() string { return race.write.key() + "|" + race.other.key() }

// teamBody checks a team body, and makes its effects those of the function around it.
func (w *effectWalk) teamBody(body *ast.FuncLit) {
	if w.body != nil {
		return // noteLeaderCall refuses the nested call
	}
	inner := &effectWalk{checker: w.checker, known: w.known, body: body}
	index := w.Info.TypeOf(body).(*types.Signature).Params().At(0)
	inner.bind(index, selector{kind: teamIndex})
	inner.statements(body.Body)

	var shared []access
	for _, a := range distinct(inner.accesses, access.key) {
		switch own := body.Pos() <= a.root.Pos() && a.root.Pos() < body.End(); {
		case own:
		case a.write && !a.has(teamIndex):
			w.refuseWrite(a, index)
		default:
			shared = append(shared, a)
		}
	}
	for i, a := range shared {
		for _, earlier := range shared[:i] {
			if earlier.write && w.checkRace(possibleRace{earlier, a}) || a.write && !earlier.write && w.checkRace(possibleRace{a, earlier}) {
				break
			}
		}
	}
	w.accesses = append(w.accesses, shared...)
}

func (w *effectWalk) refuseWrite(a access, index *types.Var) {
	if !w.IsImmutable(index) {
		w.errorf(a.pos, "this team body writes %s, but also changes %s or takes its address; leave the index as it is, and change a copy", w.accessString(a), index.Name())
		return
	}
	name := index.Name()
	if name == "" || name == "_" {
		name = "i"
	}
	w.errorf(a.pos, "a team body may write only its own variables and element [%s] of arrays, and this writes %s; store into an array at [%[1]s], or reduce with c.Sum, c.Min or c.Max",
		name, w.accessString(a))
}

// checkRace reports a race and returns true if it is certain. If it depends on the function's
// arguments, it is left for each call site to check.
//
// A handler's kernel, state and message never overlap, so what is left for a handler's
// callers is no race, unless the file itself calls that handler.
func (w *effectWalk) checkRace(race possibleRace) (reported bool) {
	a, b := race.write, race.other
	switch {
	case a.root != b.root:
		if a.belongsToCaller() && b.belongsToCaller() {
			w.possibleRaces = append(w.possibleRaces, race)
		}
	case disjoint(a.path, b.path):
	case a.has(paramIndex) || b.has(paramIndex):
		w.possibleRaces = append(w.possibleRaces, race)
	default:
		verb, advice := "reads", "read that array only at the body's index, or write to a second array"
		if b.write {
			verb, advice = "writes", "make the two writes in separate calls of c.For"
		}
		w.errorf(b.pos, "a team body could race: one index writes %s while another %s %s; %s", w.accessString(access{expr: a.expr, pos: b.pos}), verb, w.accessString(b), advice)
		return true
	}
	return false
}

// noteLeaderCall notes a call that only a team's leader may make, reached from pos. It refuses the call in a team body.
func (w *effectWalk) noteLeaderCall(pos token.Pos, call *ast.CallExpr) {
	what := w.accessString(access{expr: call.Fun, pos: pos})
	switch {
	case w.body == nil && w.leaderCall == nil:
		w.leaderCall = call
	case w.body == nil:
	case slices.Contains(teamCalls, RingFunc(w.Callee(call))):
		w.errorf(pos, "team calls do not nest, and this body calls %s; write a plain for loop inside a body", what)
	default:
		w.errorf(pos, "a team body cannot call a method of the context or of a port, and this calls %s; call it before or after, and pass values in variables", what)
	}
}

// accessString quotes an access, with its line number if the error will point at another line.
func (c *checker) accessString(a access) string {
	if line := c.position(a.expr.Pos()).Line; line != c.position(a.pos).Line {
		return fmt.Sprintf("%s (line %d)", types.ExprString(a.expr), line)
	}
	return types.ExprString(a.expr)
}
