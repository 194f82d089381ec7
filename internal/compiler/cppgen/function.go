package cppgen

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"path/filepath"
	"strings"

	"github.com/ringbus/ringbus/internal/compiler/lang"
)

const (
	stackBytes = 256 // a leader keeps larger values in its team's scratch
	frameAlign = 64
	largeNodes = 1000 // a function whose inlinedSize is above this is not inlined on a device
)

// role says which threads run a function.
type role int

const (
	leader role = iota // the thread that runs the handler, with a Context and a frame in scratch
	lane               // any thread of the team inside a team loop, with a Lane and only its own stack
)

type functionKey struct {
	fn        *types.Func
	role      role
	inScratch scratchParams
}

// function is what a caller must know of a translated function.
//
// Its parameters are the context, a leader's frame, a reference to fresh storage for each
// result, and then Go's own. One that is too large for the stack is a reference to a copy.
type function struct {
	name string
	effects
}

// effects sums up some code and all that it calls.
type effects struct {
	faults     bool
	frameBytes int // with no recursion, every frame's place in scratch is known
}

// writer writes one C++ function.
type writer struct {
	*unit
	effects
	role     role
	code     strings.Builder
	deferred *[]pendingLine // if set, lines are collected here and not written

	depth      int // of indentation
	sourceLine int // of the last #line
	top        int // the bytes of the frame that are in use

	hasTeam     bool                // other threads may read its variables
	body        *teamBody           // set in a team loop's body
	uniform     bool                // set in a uniform loop, outside its bodies
	scratchVars map[*types.Var]bool // the variables that are in scratch, or point there
	scope
}

// scope is a writer's state for the Go function that it is translating. It is swapped while a call is inlined.
type scope struct {
	vars          map[*types.Var]string
	results       []operand       // where a return puts them
	named         []*types.Var    // the results, if they have names
	branchTargets []*branchTarget // the enclosing loops and switches
	inlining      *inlining
}

func (u *unit) newWriter(r role) *writer {
	return &writer{unit: u, role: r, scratchVars: map[*types.Var]bool{}, scope: scope{vars: map[*types.Var]string{}}}
}

// function translates fn, once for each role and each set of arguments in scratch that it is called with.
func (u *unit) function(fn *types.Func, r role, inScratch scratchParams) *function {
	key := functionKey{fn, r, inScratch}
	if done := u.functions[key]; done != nil {
		return done
	}
	w := u.newWriter(r)
	w.hasTeam = u.def.Threads > 1 && u.UsesTeam(fn)
	w.depth = 1
	decl := u.Decl(fn)
	for i, param := range lang.Parameters(fn) {
		w.scratchVars[param] = inScratch&(1<<i) != 0
	}
	params := w.signature(fn.Signature())
	w.statements(decl.Body.List)

	linkage := "RB_FN"
	if u.CallSites[fn] > 1 && u.inlinedSize(fn) > largeNodes {
		linkage = "RB_LARGE"
	}
	done := &function{name: u.name("fn", fn.Name()), effects: w.effects}
	fmt.Fprintf(&u.functionCode, "\n%sstatic %s void %s(%s) {\n%s}\n", u.fileDirective(decl.Pos()), linkage, done.name, params, &w.code)
	u.functions[key] = done
	return done
}

// signature declares a function's parameters and results, and returns its C++ parameter list.
func (w *writer) signature(s *types.Signature) string {
	list := []string{"Lane& c"}
	if w.role == leader {
		list = []string{"Context& c", "u8* frame"}
	}
	for v := range s.Results().Variables() {
		result := operand{typ: v.Type(), code: w.name("r", "")}
		w.results = append(w.results, result)
		list = append(list, w.typeName(v.Type())+"& "+result.code)
	}
	w.declareNamedResults(s)
	if s.Recv() != nil {
		list = append(list, w.parameter(s.Recv()))
	}
	for v := range s.Params().Variables() {
		list = append(list, w.parameter(v))
	}
	return strings.Join(list, ", ")
}

func (w *writer) declareNamedResults(s *types.Signature) {
	for v := range s.Results().Variables() {
		if v.Name() != "" {
			w.named = append(w.named, v)
			w.define(v, zero(v.Type()))
		}
	}
}

func (w *writer) parameter(v *types.Var) string {
	name, typ := w.name("v", v.Name()), w.typeName(v.Type())
	w.body.markDependentIf(w.Addressed[v])
	switch {
	case w.sizeof(v.Type()) > stackBytes:
		w.vars[v], typ = name, typ+"&"
	case w.shared(v):
		w.define(v, operand{typ: v.Type(), code: name})
	default:
		w.vars[v] = name
	}
	return typ + " " + name
}

// invoke calls a translated function, and returns at once if that faults.
func (w *writer) invoke(callee *function, args []string) {
	w.writeCall(callee, args)
	w.body.markDependentIf(true)
	w.unwindIf(callee.faults)
}

// writeCall writes a call. Its frame starts above the part of the caller's frame that is in use.
func (w *writer) writeCall(callee *function, args []string) {
	context := "c"
	if w.role == leader {
		base := alignUp(w.top, frameAlign)
		context = fmt.Sprintf("c, frame + %d", base)
		w.frameBytes = max(w.frameBytes, base+callee.frameBytes)
	}
	w.line("%s(%s);", callee.name, strings.Join(append([]string{context}, args...), ", "))
}

func (w *writer) unwindIf(faults bool) {
	if faults {
		w.faults = true
		w.line("RB_UNWIND();")
	}
}

// shared reports whether the rest of the team may reach v through a pointer. Scalars are captured by value.
func (w *writer) shared(v *types.Var) bool {
	return w.hasTeam && (w.Addressed[v] || w.Captured[v] && isAggregate(v.Type()))
}

func (w *writer) inScratch(t types.Type, shared bool) bool {
	return w.role == leader && (shared || w.sizeof(t) > stackBytes)
}

// declare makes a C++ variable with no value yet.
func (w *writer) declare(name string, t types.Type, shared bool) operand {
	w.body.markDependentIf(hasPart(t, isArray))
	if w.inScratch(t, shared) {
		w.line("auto& %s = place<%s>(frame + %d);", name, w.typeName(t), w.reserve(w.sizeof(t)))
	} else {
		w.line("%s %s;", w.typeName(t), name)
	}
	return operand{typ: t, code: name}
}

// reserve takes bytes of the frame until the enclosing call of scoped ends.
func (w *writer) reserve(bytes int) int {
	offset := alignUp(w.top, 8)
	if bytes >= frameAlign {
		offset = alignUp(w.top, frameAlign)
	}
	w.top = offset + max(bytes, 1)
	w.frameBytes = max(w.frameBytes, w.top)
	return offset
}

// scoped calls write, and then frees the frame space that it reserved.
func (w *writer) scoped(write func()) {
	top := w.top
	write()
	w.top = top
}

// predeclare reserves v's space if v belongs in the frame, so that it lies below its initialiser's temporaries and outlives them.
func (w *writer) predeclare(v *types.Var) {
	if w.vars[v] == "" && w.inScratch(v.Type(), w.shared(v)) {
		w.vars[v] = w.declare(w.name("v", v.Name()), v.Type(), true).code
		w.scratchVars[v] = !lang.IsPointer(v.Type())
	}
}

// define gives a new Go variable its first value.
func (w *writer) define(v *types.Var, value operand) {
	w.predeclare(v)
	w.body.markDependentIf(w.Addressed[v])
	if name := w.vars[v]; name != "" {
		w.initialise(operand{typ: v.Type(), code: name}, value)
		return
	}
	value.typ = v.Type()
	w.vars[v] = w.evaluateInto(w.name("v", v.Name()), value).code
}

// evaluateInto evaluates x into a new C++ variable.
func (w *writer) evaluateInto(name string, x operand) operand {
	if x.literal != nil || w.sizeof(x.typ) > stackBytes {
		to := w.declare(name, x.typ, false)
		w.initialise(to, x)
		return to
	}
	w.body.markDependentIf(hasPart(x.typ, isArray))
	w.line("%s %s = %s;", w.typeName(x.typ), name, w.use(x))
	return operand{typ: x.typ, code: name}
}

// snapshot evaluates x now, so that no later write can change it.
func (w *writer) snapshot(x operand) operand {
	if x.stable {
		w.flush(&x)
		return x
	}
	kept := w.evaluateInto(w.name("t", ""), x)
	kept.stable, kept.bounds = true, x.bounds
	return kept
}

func (w *writer) line(format string, args ...any) {
	if w.deferred != nil {
		*w.deferred = append(*w.deferred, pendingLine{code: fmt.Sprintf(format, args...)})
		return
	}
	w.code.WriteString(strings.Repeat("  ", w.depth))
	fmt.Fprintf(&w.code, format, args...)
	w.code.WriteByte('\n')
}

func (w *writer) open(format string, args ...any) {
	w.line(format, args...)
	w.depth++
}

func (w *writer) close(text string) {
	w.depth--
	w.line("%s", text)
}

// lineDirective writes a #line for a statement, for debuggers, profilers and sanitizers.
func (w *writer) lineDirective(node ast.Node) {
	if line := w.lineOf(node.Pos()); line != w.sourceLine {
		w.sourceLine = line
		fmt.Fprintf(&w.code, "#line %d\n", line)
	}
}

func (u *unit) lineOf(pos token.Pos) int { return u.Fset.PositionFor(pos, false).Line }

// fileDirective names the file without its folder, so that the same source gives the same code wherever it lies.
func (u *unit) fileDirective(pos token.Pos) string {
	return fmt.Sprintf("#line %d \"%s.go\"\n", u.lineOf(pos), alphanumeric(strings.TrimSuffix(filepath.Base(u.Fset.PositionFor(pos, false).Filename), ".go")))
}

func alignUp(n, align int) int { return (n + align - 1) / align * align }
