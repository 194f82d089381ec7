package lang

import (
	"fmt"
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"slices"
)

// effects is the reads, writes and calls of a function or a team body that code outside it can observe.
// A function's are in terms of its parameters, so it is walked once, however often it is called.
type effects struct {
	accesses      []access
	possibleRaces []possibleRace // those that depend on the arguments, so each call checks them
	leaderCall    *ast.CallExpr  // one of its calls of a context's or a port's method, which a team body may not make
}

// access is a read or a write of a place.
type access struct {
	place
	write bool
	expr  ast.Expr  // as written, perhaps in a callee
	pos   token.Pos // of expr, or of the call that leads to it
}

func (a access) key() string { return fmt.Sprint(a.write, a.place.key()) }

// checkEffects refuses writes to a kernel's struct, and team bodies that could race.
func (c *checker) checkEffects() {
	for _, f := range c.ordered {
		w := &effectWalk{checker: c, known: arguments{map[*types.Var]place{}, map[*types.Var]selector{}}}
		for _, param := range Parameters(f.obj) {
			w.bind(param, selector{kind: paramIndex, param: param})
		}
		w.statements(f.decl.Body)
		f.effects = w.effects
		f.accesses = distinct(slices.DeleteFunc(f.accesses, func(a access) bool { return !a.belongsToCaller() }), access.key)
		f.possibleRaces = distinct(f.possibleRaces, possibleRace.key)
	}
}

// writesTo reports whether f can write through one of its pointer parameters.
func (f *function) writesTo(param *types.Var) bool {
	return slices.ContainsFunc(f.accesses, func(a access) bool { return a.write && a.root == param })
}

func distinct[T any](list []T, key func(T) string) []T {
	seen := map[string]bool{}
	return slices.DeleteFunc(list, func(item T) bool {
		k := key(item)
		repeat := seen[k]
		seen[k] = true
		return repeat
	})
}

// effectWalk gathers the effects of one function, or of one team body in it.
type effectWalk struct {
	*checker
	effects
	known arguments    // the targets of local pointers, and the values of variables that never change
	body  *ast.FuncLit // nil outside a team body
}

// bind notes the value that v is declared with.
func (w *effectWalk) bind(v *types.Var, value selector) {
	if w.IsImmutable(v) {
		w.known.values[v] = value
	}
}

// value returns what is known of e as an index.
func (w *effectWalk) value(e ast.Expr) selector {
	if v := w.Info.Types[e].Value; v != nil {
		if n, exact := constant.Int64Val(constant.ToInt(v)); exact {
			return selector{kind: constIndex, n: n}
		}
	}
	return w.known.values[w.Variable(e)]
}

// statements walks code in source order, in which a pointer's declaration comes before its uses.
func (w *effectWalk) statements(code ast.Node) {
	ast.Inspect(code, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.AssignStmt:
			w.assign(node.Lhs, node.Rhs)
		case *ast.IncDecStmt:
			w.write(node.X)
		case *ast.ValueSpec:
			w.assign(Targets(node), node.Values)
		case *ast.RangeStmt:
			w.rangeClause(node)
			w.statements(node.Body)
		case *ast.TypeSpec:
		case ast.Expr:
			w.read(node)
		default:
			return true
		}
		return false
	})
}

func (w *effectWalk) assign(targets, values []ast.Expr) {
	for i, value := range values {
		name, _ := targets[i].(*ast.Ident)
		declared, _ := w.Info.Defs[name].(*types.Var)
		if w.isPointer(value) {
			w.known.targets[declared] = w.locate(value)
			continue
		}
		w.read(value)
		if declared != nil {
			w.bind(declared, w.value(value))
		}
	}
	for _, target := range targets {
		w.write(target)
	}
}

func (w *effectWalk) rangeClause(s *ast.RangeStmt) {
	if _, overArray := Indirect(w.Info.TypeOf(s.X)).Underlying().(*types.Array); overArray && IsBlank(s.Value) {
		w.locate(s.X) // only its length is used
	} else {
		w.read(s.X)
	}
	w.assign(Targets(s), nil)
}

// read notes that e is evaluated; for a pointer, that its target is.
func (w *effectWalk) read(e ast.Expr) {
	w.note(access{place: w.locate(e), expr: e, pos: e.Pos()})
}

func (w *effectWalk) write(e ast.Expr) {
	w.note(access{place: w.locate(e), write: true, expr: e, pos: e.Pos()})
}

func (w *effectWalk) note(a access) {
	switch {
	case a.root == nil:
	case a.write && w.kernelTypes[Indirect(a.root.Type())] != nil:
		w.errorf(a.pos, "a kernel's struct is read-only, and this writes %s; keep what changes in the handler's state", w.accessString(a))
	default:
		w.accesses = append(w.accesses, a)
	}
}

// locate returns the place that e denotes or points to, and notes the effects of finding it.
func (w *effectWalk) locate(e ast.Expr) place {
	if w.Info.Types[e].Value != nil {
		return place{}
	}
	switch e := e.(type) {
	case *ast.Ident:
		v := w.Variable(e) // nil at a declaration: no other code can reach the variable yet
		if v != nil && w.known.targets[v].root != nil {
			return w.known.targets[v]
		}
		return place{root: v}
	case *ast.ParenExpr:
		return w.locate(e.X)
	case *ast.StarExpr:
		return w.locate(e.X)
	case *ast.SelectorExpr:
		return w.locate(e.X).at(selector{kind: constIndex, n: int64(w.Info.Selections[e].Index()[0])})
	case *ast.IndexExpr:
		w.read(e.Index)
		return w.locate(e.X).at(w.value(e.Index))
	case *ast.UnaryExpr:
		if e.Op == token.AND {
			return w.locate(e.X)
		}
		w.read(e.X)
	case *ast.BinaryExpr:
		w.read(e.X)
		w.read(e.Y)
	case *ast.KeyValueExpr:
		w.read(e.Value)
	case *ast.CompositeLit:
		for _, element := range e.Elts {
			w.read(element)
		}
	case *ast.CallExpr:
		w.call(e)
	}
	return place{}
}

func (w *effectWalk) call(e *ast.CallExpr) {
	fn, operands := w.Callee(e), w.Operands(e)
	if callee := w.functions[fn]; callee != nil {
		w.applyCallee(e, callee, w.pass(Parameters(fn), operands))
		return
	}
	for _, operand := range operands {
		if body, ok := operand.(*ast.FuncLit); ok {
			w.teamBody(body)
		} else {
			w.read(operand)
		}
	}
	if receiver := w.Receiver(e); receiver != nil {
		if owner := RingType(Indirect(w.Info.TypeOf(receiver))); owner == "Context" || owner == "Out" {
			w.noteLeaderCall(e.Pos(), e)
		}
	}
}

// pass evaluates a call's operands. In f(g()) there are fewer operands than parameters, but none is then a pointer.
func (w *effectWalk) pass(params []*types.Var, operands []ast.Expr) arguments {
	args := arguments{map[*types.Var]place{}, map[*types.Var]selector{}}
	for i, operand := range operands {
		if IsPointer(params[i].Type()) {
			args.targets[params[i]] = w.locate(operand)
		} else {
			w.read(operand)
			args.values[params[i]] = w.value(operand)
		}
	}
	return args
}

// applyCallee adds a callee's effects to the caller's, with the call's arguments in place of its parameters.
func (w *effectWalk) applyCallee(e *ast.CallExpr, callee *function, args arguments) {
	resolve := func(a access) access {
		a.place, a.pos = args.resolve(a.place), e.Pos()
		return a
	}
	for _, a := range callee.accesses {
		w.note(resolve(a))
	}
	if callee.leaderCall != nil {
		w.noteLeaderCall(e.Pos(), callee.leaderCall)
	}
	for _, race := range callee.possibleRaces {
		if w.body == nil && w.checkRace(possibleRace{resolve(race.write), resolve(race.other)}) {
			break
		}
	}
}
