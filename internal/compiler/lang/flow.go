package lang

import (
	"go/ast"
	"go/constant"
	"go/token"
	"go/types"
	"maps"
	"math/big"
	"slices"
)

// extent is some bytes of a variable, or of a handler's kernel, state or record.
type extent struct {
	root     *types.Var // nil for a temporary
	from, to int64
}

// region is where an expression lies.
type region struct {
	extent
	exact bool // it is the whole extent, and not some part that a run-time index selects
}

func regionOf(v *types.Var) region { return region{extent{v, 0, sizes.Sizeof(v.Type())}, true} }

// effect is something that a failure must undo: a store to the state or, with an empty range, an emit or a call of Forget.
type effect struct {
	Range
	target ast.Expr // the left side of the store
	inTeam bool     // it is made in a team loop's body
}

// flow is what is known at one point of a handler, over all the paths that lead there. It is nil if none does.
type flow struct {
	known   map[extent]interval // an integer that is absent can have any value
	effects *big.Int            // a bit for each effect that can have happened; it is replaced, never changed
	failed  bool                // c.Fail can have been called
}

// flowWalk follows the paths through one handler, and into each function at each of its calls.
type flowWalk struct {
	*checker
	flow  *flow
	frame *flowFrame
	state *types.Var // the root of the state's extents; nil if there is none

	pointers map[*types.Var]region // a pointer keeps its target, and there is no recursion
	hoisted  map[ast.Expr]value    // the results of the calls in the current statement
	inTeam   bool
	inTuple  bool // the checks of a tuple assignment are in no fixed order with its stores

	numbers  map[effect]int // the bit of each effect
	undone   big.Int        // the effects that can happen in a call that fails
	failures int            // how often a possible failure was met
	work     int
}

// flowFrame is the function or team body that is being walked.
type flowFrame struct {
	returned *flow
	result   interval

	// A call that is a whole condition keeps the paths that return false apart, so that "if !check(c) { return }" is understood.
	isCondition   bool
	returnedFalse *flow

	targets []*flowTarget // the enclosing loops and switches, innermost last
}

// flowTarget is a loop or a switch, with the paths that leave its body by each sort of branch.
type flowTarget struct {
	label        string
	isLoop       bool
	done, onward *flow // by break; by continue or fallthrough
}

func (w *flowWalk) clone(f *flow) *flow {
	if f == nil {
		return nil
	}
	w.work += len(f.known) / 8
	return &flow{maps.Clone(f.known), f.effects, f.failed}
}

// join returns what is known where two flows meet. It uses up both.
func join(a, b *flow) *flow {
	if a == nil {
		return b
	}
	if b == nil {
		return a
	}
	for at, x := range a.known {
		if y, ok := b.known[at]; ok {
			a.known[at] = x.union(y)
		} else {
			delete(a.known, at)
		}
	}
	return &flow{a.known, new(big.Int).Or(a.effects, b.effects), a.failed || b.failed}
}

// widen makes a loop's head cover the flow that comes round again, and reports whether that changed it.
// A bound that moves is given up at once, so that few passes are needed.
func (head *flow) widen(again *flow) (changed bool) {
	effects := new(big.Int).Or(head.effects, again.effects)
	changed = effects.Cmp(head.effects) != 0 || again.failed && !head.failed
	head.effects, head.failed = effects, head.failed || again.failed
	for at, x := range head.known {
		switch y, ok := again.known[at]; {
		case ok && y.within(x):
			continue
		case ok && !less(y.lo, x.lo):
			head.known[at] = interval{x.lo, intervalOf(types.Typ[types.Uint64]).hi}
		case ok && !less(x.hi, y.hi):
			head.known[at] = interval{intervalOf(types.Typ[types.Int64]).lo, x.hi}
		default:
			delete(head.known, at)
		}
		changed = true
	}
	return changed
}

// stopped reports whether there is nothing to follow from here. Once the work is spent, the walk only unwinds.
func (w *flowWalk) stopped() bool {
	if w.work++; w.work > maxFlowWork {
		w.flow = nil
	}
	return w.flow == nil
}

// mayFail notes that the call can fail here.
func (w *flowWalk) mayFail() {
	if w.flow != nil {
		w.failures++
		w.undone.Or(&w.undone, w.flow.effects)
	}
}

func (w *flowWalk) note(e effect) {
	number, ok := w.numbers[e]
	if !ok {
		number = len(w.numbers)
		w.numbers[e] = number
	}
	if w.flow.effects = new(big.Int).SetBit(w.flow.effects, number, 1); w.flow.failed {
		w.undone.SetBit(&w.undone, number, 1)
	}
}

// store notes that target, which lies in to, is given a value of x.
func (w *flowWalk) store(target ast.Expr, to region, x interval) {
	if to.root == nil || w.stopped() {
		return
	}
	w.work += len(w.flow.known) / 8
	maps.DeleteFunc(w.flow.known, func(at extent, _ interval) bool { return at.root == to.root && at.from < to.to && to.from < at.to })
	w.learn(to, x)
	if to.root == w.state {
		w.note(effect{Range{int(to.from), int(to.to)}, target, w.inTeam})
	}
}

func (w *flowWalk) learn(at region, x interval) {
	if w.flow != nil && at.exact && at.root != nil && x.isInteger() {
		w.flow.known[at.extent] = x
	}
}

func (w *flowWalk) declare(v *types.Var, x value) {
	if IsPointer(v.Type()) {
		w.pointers[v] = x.region
	} else {
		w.store(nil, regionOf(v), x.as(v.Type()))
	}
}

// function walks a call of f in a new frame.
func (w *flowWalk) function(f *function, args []value, own *flowFrame) {
	params := Parameters(f.obj)
	for i, param := range params {
		w.declare(param, nth(args, i))
	}
	for result := range f.obj.Signature().Results().Variables() {
		w.declare(result, value{})
	}
	w.body(f.decl, f.decl.Body, own)
}

// nth returns one of a list's values. The list is short if it ends in a call with several results, of which only the first is known.
func nth(values []value, i int) value {
	if i < len(values) {
		return values[i]
	}
	return value{}
}

// body walks a function or a team body, and forgets its variables.
func (w *flowWalk) body(whole ast.Node, body *ast.BlockStmt, own *flowFrame) {
	caller := w.frame
	w.frame = own
	w.statements(body.List)
	w.frame, w.flow = caller, join(w.flow, own.returned)
	for _, f := range []*flow{w.flow, own.returnedFalse} {
		if f != nil {
			maps.DeleteFunc(f.known, func(at extent, _ interval) bool { return whole.Pos() <= at.root.Pos() && at.root.Pos() < whole.End() })
		}
	}
}

func (w *flowWalk) statements(list []ast.Stmt) {
	for _, s := range list {
		w.statement(s, "")
	}
}

func (w *flowWalk) statement(s ast.Stmt, label string) {
	if w.stopped() {
		return
	}
	switch s := s.(type) {
	case *ast.BlockStmt:
		w.statements(s.List)
	case *ast.LabeledStmt:
		w.statement(s.Stmt, s.Label.Name)
	case *ast.ExprStmt:
		w.evaluate(s.X)
	case *ast.DeclStmt:
		w.variables(s.Decl.(*ast.GenDecl))
	case *ast.IncDecStmt:
		x := w.evaluate(s.X)[0]
		w.store(s.X, x.region, w.binary(s.Tok-token.INC+token.ADD, w.Info.TypeOf(s.X), x.interval, interval{one, one}))
	case *ast.AssignStmt:
		if s.Tok == token.ASSIGN || s.Tok == token.DEFINE {
			w.assign(s.Lhs, s.Rhs, nil)
			return
		}
		xy := w.evaluate(s.Lhs[0], s.Rhs[0])
		w.store(s.Lhs[0], xy[0].region, w.binary(s.Tok-token.ADD_ASSIGN+token.ADD, w.Info.TypeOf(s.Lhs[0]), xy[0].interval, xy[1].interval))
	case *ast.ReturnStmt:
		w.returnStatement(s)
	case *ast.BranchStmt:
		w.branch(s)
	case *ast.IfStmt:
		w.statement(s.Init, "")
		otherwise := w.condition(s.Cond)
		w.statement(s.Body, "")
		w.flow, otherwise = otherwise, w.flow
		w.statement(s.Else, "")
		w.flow = join(w.flow, otherwise)
	case *ast.SwitchStmt:
		w.switchStatement(s, label)
	case *ast.ForStmt:
		w.statement(s.Init, "")
		w.loop(label, func(t *flowTarget) {
			if s.Cond != nil {
				t.done = w.condition(s.Cond)
			}
			w.statement(s.Body, "")
		}, s.Post)
	case *ast.RangeStmt:
		w.rangeStatement(s, label)
	}
}

func (w *flowWalk) variables(decl *ast.GenDecl) {
	if decl.Tok != token.VAR {
		return
	}
	for _, spec := range decl.Specs {
		spec := spec.(*ast.ValueSpec)
		var zeros []value
		if spec.Values == nil {
			zeros = slices.Repeat([]value{{interval: interval{zero, zero}}}, len(spec.Names))
		}
		w.assign(Targets(spec), spec.Values, zeros)
	}
}

// assign walks an assignment of some expressions or, if there are none, of the given values.
func (w *flowWalk) assign(targets, from []ast.Expr, given []value) {
	w.hoist(slices.Concat(targets, from)...)
	failures := w.failures
	w.inTuple = len(targets) > 1
	places, values := w.values(targets), append(w.values(from), given...)
	w.inTuple = false
	for i, target := range targets {
		name, _ := ast.Unparen(target).(*ast.Ident)
		if v, ok := w.Info.Defs[name].(*types.Var); ok {
			w.declare(v, nth(values, i))
		} else if places[i].root != nil {
			w.store(target, places[i].region, nth(values, i).as(w.Info.TypeOf(target)))
		}
		if i < len(targets)-1 && w.failures > failures {
			w.mayFail()
		}
	}
}

func (w *flowWalk) returnStatement(s *ast.ReturnStmt) {
	f := w.frame
	switch {
	case !f.isCondition:
		w.noteResult(nth(w.evaluate(s.Results...), 0).interval)
	case s.Results == nil:
		f.returnedFalse = join(f.returnedFalse, w.clone(w.flow))
	default:
		f.returnedFalse = join(f.returnedFalse, w.condition(s.Results[0]))
	}
	f.returned, w.flow = join(f.returned, w.flow), nil
}

func (w *flowWalk) noteResult(result interval) {
	switch f := w.frame; {
	case w.flow == nil:
	case f.returned == nil:
		f.result = result
	case f.result.isInteger() && result.isInteger():
		f.result = f.result.union(result)
	default:
		f.result = interval{}
	}
}

func (w *flowWalk) branch(s *ast.BranchStmt) {
	for _, t := range slices.Backward(w.frame.targets) {
		switch {
		case s.Label != nil && s.Label.Name != t.label, s.Tok == token.CONTINUE && !t.isLoop:
			continue
		case s.Tok == token.BREAK:
			t.done = join(t.done, w.flow)
		default:
			t.onward = join(t.onward, w.flow)
		}
		w.flow = nil
		return
	}
}

func (w *flowWalk) inside(t *flowTarget, walk func()) {
	f := w.frame
	f.targets = append(f.targets, t)
	walk()
	f.targets = f.targets[:len(f.targets)-1]
}

// loop walks pass and post until their start covers every pass. pass puts the paths that end the loop in its target.
func (w *flowWalk) loop(label string, pass func(*flowTarget), post ast.Stmt) {
	for head := w.flow; !w.stopped(); {
		t := &flowTarget{label: label, isLoop: true}
		w.flow = w.clone(head)
		w.inside(t, func() { pass(t) })
		w.flow = join(w.flow, t.onward)
		if w.statement(post, ""); w.flow == nil || !head.widen(w.flow) {
			w.flow = t.done
			return
		}
	}
}

func (w *flowWalk) rangeStatement(s *ast.RangeStmt, label string) {
	array, overArray := Indirect(w.Info.TypeOf(s.X)).Underlying().(*types.Array)
	var skipped *flow
	if overArray { // which is not always evaluated, so its checks prove nothing
		skipped = w.clone(w.flow)
	}
	count := w.evaluate(s.X)[0].hi
	if w.flow = join(w.flow, skipped); overArray {
		count = constant.MakeInt64(array.Len())
	}
	w.loop(label, func(t *flowTarget) {
		t.done = w.clone(w.flow)
		w.assign(Targets(s), nil, []value{{interval: indexesBelow(count)}})
		w.statement(s.Body, "")
	}, nil)
}

func (w *flowWalk) switchStatement(s *ast.SwitchStmt, label string) {
	if w.statement(s.Init, ""); s.Tag != nil {
		w.evaluate(s.Tag)
	}
	t := &flowTarget{label: label}
	starts := make([]*flow, len(s.Body.List))
	otherwise := &t.done
	for i, clause := range s.Body.List {
		tests := clause.(*ast.CaseClause).List
		if tests == nil {
			otherwise = &starts[i]
		}
		for _, test := range tests {
			var next *flow
			if s.Tag == nil {
				next = w.condition(test)
			} else {
				w.evaluate(test)
				next = w.clone(w.flow)
			}
			starts[i], w.flow = join(starts[i], w.flow), next
		}
	}
	*otherwise = w.flow
	w.inside(t, func() {
		for i, clause := range s.Body.List {
			w.flow, t.onward = join(starts[i], t.onward), nil
			w.statements(clause.(*ast.CaseClause).Body)
			t.done = join(t.done, w.flow)
		}
	})
	w.flow = t.done
}

// teamLoop walks a team body as a loop. An index that fails does not stop the others,
// but they are independent, so their effects are those of a loop in which it comes last.
func (w *flowWalk) teamLoop(count interval, body *ast.FuncLit) {
	outer := w.inTeam
	w.inTeam = true
	w.loop("", func(t *flowTarget) {
		t.done = w.clone(w.flow)
		w.declare(w.Info.TypeOf(body).(*types.Signature).Params().At(0), value{interval: indexesBelow(count.hi)})
		w.body(body, body.Body, &flowFrame{})
	}, nil)
	w.inTeam = outer
}
