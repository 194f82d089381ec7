package lang

import (
	"go/ast"
	"go/token"
	"go/types"
	"slices"
)

// unreachable is the count of emits at a point that no path gets to.
const unreachable = -1

// emitCounter finds the most emits on one port over all paths through a function.
// Its methods take the most emits on any path to a node, and return the most on any path past it.
type emitCounter struct {
	*checker
	port  *types.Var
	known map[*function]int
	loop  token.Pos // the first loop that can emit and then repeat, which leaves the count unbounded
}

// emitPaths is the state of an emitCounter within one function.
type emitPaths struct {
	*emitCounter
	returned int
	targets  []*jumpTarget // the enclosing loops and switches, innermost last
}

// jumpTarget is a loop or a switch, with the most emits on the paths that leave its body by each sort of branch.
type jumpTarget struct {
	label                         string
	isLoop                        bool
	broke, continued, fellThrough int
}

func (e *emitCounter) function(f *function) int {
	most, ok := e.known[f]
	if !ok {
		p := &emitPaths{emitCounter: e}
		end := p.list(f.decl.Body.List, 0)
		most = max(end, p.returned)
		e.known[f] = most
	}
	return most
}

// calls adds to n the emits of a node that has no branches of its own. Team bodies cannot emit.
func (p *emitPaths) calls(node ast.Node, n int) int {
	if node == nil || n == unreachable {
		return n
	}
	for node := range ast.Preorder(node) {
		call, ok := node.(*ast.CallExpr)
		if !ok {
			continue
		}
		if callee := p.functions[p.Callee(call)]; callee != nil {
			n += p.function(callee)
		} else if p.receiverField(call) == p.port {
			n++
		}
	}
	return n
}

func (p *emitPaths) list(stmts []ast.Stmt, n int) int {
	for _, s := range stmts {
		// Saturating between statements keeps a deep tree of calls from overflowing.
		n = min(p.stmt(s, "", n), maxEmits+1)
	}
	return n
}

func (p *emitPaths) stmt(s ast.Stmt, label string, n int) int {
	switch s := s.(type) {
	case *ast.BlockStmt:
		return p.list(s.List, n)
	case *ast.LabeledStmt:
		return p.stmt(s.Stmt, s.Label.Name, n)
	case *ast.IfStmt:
		n = p.calls(s.Cond, p.calls(s.Init, n))
		return max(p.list(s.Body.List, n), p.stmt(s.Else, "", n))
	case *ast.SwitchStmt:
		return p.switchStmt(s, label, n)
	case *ast.ForStmt:
		return p.loopStmt(s, s.Cond, s.Body, s.Post, label, p.calls(s.Init, n))
	case *ast.RangeStmt:
		return p.loopStmt(s, &ast.AssignStmt{Lhs: Targets(s)}, s.Body, nil, label, p.calls(s.X, n))
	case *ast.ReturnStmt:
		p.returned = max(p.returned, min(p.calls(s, n), maxEmits+1))
		return unreachable
	case *ast.BranchStmt:
		p.jump(s, n)
		return unreachable
	}
	return p.calls(s, n)
}

func (p *emitPaths) enter(label string, isLoop bool) *jumpTarget {
	target := &jumpTarget{label: label, isLoop: isLoop, broke: unreachable, continued: unreachable, fellThrough: unreachable}
	p.targets = append(p.targets, target)
	return target
}

func (p *emitPaths) leave() { p.targets = p.targets[:len(p.targets)-1] }

func (p *emitPaths) jump(s *ast.BranchStmt, n int) {
	for _, target := range slices.Backward(p.targets) {
		if s.Label != nil && s.Label.Name != target.label || s.Tok == token.CONTINUE && !target.isLoop {
			continue
		}
		switch s.Tok {
		case token.BREAK:
			target.broke = max(target.broke, n)
		case token.CONTINUE:
			target.continued = max(target.continued, n)
		default:
			target.fellThrough = n
		}
		return
	}
}

// loopStmt counts a loop that runs head before each pass and post after it. With no head, only a jump leaves it.
func (p *emitPaths) loopStmt(loop, head ast.Node, body *ast.BlockStmt, post ast.Stmt, label string, n int) int {
	target := p.enter(label, true)
	defer p.leave()
	entered := p.calls(head, n)
	end := p.list(body.List, entered)
	if again := p.calls(post, max(end, target.continued)); again > n && !p.loop.IsValid() {
		p.loop = loop.Pos()
	}
	if head == nil {
		return target.broke
	}
	return max(entered, target.broke)
}

func (p *emitPaths) switchStmt(s *ast.SwitchStmt, label string, n int) int {
	n = p.calls(s.Tag, p.calls(s.Init, n))
	after := unreachable
	exhaustive := false
	for _, clause := range s.Body.List {
		cases := clause.(*ast.CaseClause).List
		exhaustive = exhaustive || cases == nil
		for _, e := range cases {
			n = p.calls(e, n)
		}
	}
	if !exhaustive {
		after = n
	}
	target := p.enter(label, false)
	defer p.leave()
	for _, clause := range s.Body.List {
		entered := max(n, target.fellThrough)
		target.fellThrough = unreachable
		after = max(after, p.list(clause.(*ast.CaseClause).Body, entered))
	}
	return max(after, target.broke)
}
