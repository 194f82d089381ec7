package lang

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
)

// hazard is a write and another access in one team body, which race if two runs of it can make them meet.
type hazard struct{ write, other access }

func (h hazard) key() string { return h.write.key() + "|" + h.other.key() }

// teamBody checks a team body, and makes its effects those of the function around it.
func (w *effectWalk) teamBody(body *ast.FuncLit) {
	if w.body != nil {
		return // lead refuses the nested call
	}
	inner := &effectWalk{checker: w.checker, changed: w.changed, known: w.known, body: body}
	index := w.Info.TypeOf(body).(*types.Signature).Params().At(0)
	inner.bind(index, step{kind: team})
	inner.statements(body.Body)

	var shared []access
	for _, a := range distinct(inner.accesses, access.key) {
		switch own := body.Pos() <= a.root.Pos() && a.root.Pos() < body.End(); {
		case own:
		case a.write && !a.has(team):
			w.refuseWrite(a, index)
		default:
			shared = append(shared, a)
		}
	}
	for i, a := range shared {
		for _, earlier := range shared[:i] {
			if earlier.write && w.judge(hazard{earlier, a}) || a.write && !earlier.write && w.judge(hazard{a, earlier}) {
				break
			}
		}
	}
	w.accesses = append(w.accesses, shared...)
}

func (w *effectWalk) refuseWrite(a access, index *types.Var) {
	if w.changed[index] {
		w.errorf(a.pos, "this team body writes %s, but also changes %s or takes its address; leave the index as it is, and change a copy", w.spellAccess(a), index.Name())
		return
	}
	name := index.Name()
	if name == "" || name == "_" {
		name = "i"
	}
	w.errorf(a.pos, "a team body may write only its own variables and element [%s] of arrays, and this writes %s; store into an array at [%[1]s], or reduce with c.Sum, c.Min or c.Max",
		name, w.spellAccess(a))
}

// judge dismisses a hazard, leaves it to the function's callers, or reports it and returns true.
//
// A handler's kernel, state and message never overlap, so what is left to its callers is
// no race unless the file itself calls it.
func (w *effectWalk) judge(h hazard) (reported bool) {
	a, b := h.write, h.other
	switch {
	case a.root != b.root:
		if a.isBorrowed() && b.isBorrowed() {
			w.hazards = append(w.hazards, h)
		}
	case apart(a.path, b.path):
	case a.has(passed) || b.has(passed):
		w.hazards = append(w.hazards, h)
	default:
		verb, advice := "reads", "read that array only at the body's index, or write to a second array"
		if b.write {
			verb, advice = "writes", "make the two writes in separate calls of c.For"
		}
		w.errorf(b.pos, "a team body could race: one index writes %s while another %s %s; %s", w.spellAccess(access{expr: a.expr, pos: b.pos}), verb, w.spellAccess(b), advice)
		return true
	}
	return false
}

// lead notes a call that only a team's leader may make, reached from pos.
func (w *effectWalk) lead(pos token.Pos, call *ast.CallExpr) {
	what := w.spellAccess(access{expr: call.Fun, pos: pos})
	switch {
	case w.body == nil && w.leading == nil:
		w.leading = call
	case w.body == nil:
	case isTeamCall(RingFunc(w.Callee(call))):
		w.errorf(pos, "team calls do not nest, and this body calls %s; write a plain for loop inside a body", what)
	default:
		w.errorf(pos, "a team body cannot call a method of the context or of a port, and this calls %s; call it before or after, and pass values in variables", what)
	}
}

// spellAccess quotes an access, with its line if the message will stand on another.
func (c *checker) spellAccess(a access) string {
	if line := c.position(a.expr.Pos()).Line; line != c.position(a.pos).Line {
		return fmt.Sprintf("%s (line %d)", types.ExprString(a.expr), line)
	}
	return types.ExprString(a.expr)
}
