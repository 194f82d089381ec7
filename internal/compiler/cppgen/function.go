package cppgen

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"path/filepath"
	"strings"
)

const (
	stackBytes = 256 // a leader keeps larger values in its team's scratch
	frameAlign = 64
	largeNodes = 1000 // a device keeps one copy of a function of more weight than this
)

// role says which threads run a function.
type role int

const (
	leader role = iota // one for each message, with a Context and a frame in scratch
	lane               // any of a team, inside a loop's body, with a Lane and only its own stack
)

type functionKey struct {
	fn        *types.Func
	role      role
	scratched scratchParams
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
	role   role
	code   strings.Builder
	divert *[]step // if set, lines go here instead

	depth      int // of indentation
	sourceLine int // of the last #line
	top        int // the bytes of the frame that are in use

	hasTeam   bool                // other threads may read its variables
	body      *body               // set in a team loop's body
	uniform   bool                // set in a uniform loop, outside its bodies
	scratched map[*types.Var]bool // the variables that are in scratch, or point there
	scope
}

// scope is what a writer knows of the Go function in hand, which changes while one is inlined.
type scope struct {
	vars     map[*types.Var]string
	results  []operand    // where a return puts them
	named    []*types.Var // the results, if they have names
	exits    []*exit      // the enclosing loops and switches
	inlining *inlining
}

func (u *unit) newWriter(r role) *writer {
	return &writer{unit: u, role: r, scratched: map[*types.Var]bool{}, scope: scope{vars: map[*types.Var]string{}}}
}

// function translates fn, once for each way in which it is called.
func (u *unit) function(fn *types.Func, r role, scratched scratchParams) *function {
	key := functionKey{fn, r, scratched}
	if done := u.functions[key]; done != nil {
		return done
	}
	f := u.newWriter(r)
	f.hasTeam = u.def.Threads > 1 && u.UsesTeam(fn)
	f.depth = 1
	decl := u.Decl(fn)
	f.noteScratchParams(fn.Signature(), scratched)
	params := f.signature(fn.Signature())
	f.statements(decl.Body.List)

	linkage := "RB_FN"
	if u.usage.calls[fn] > 1 && u.usage.weight(fn) > largeNodes {
		linkage = "RB_LARGE"
	}
	done := &function{name: u.name("fn", fn.Name()), effects: f.effects}
	fmt.Fprintf(&u.functionCode, "\n%sstatic %s void %s(%s) {\n%s}\n", u.fileDirective(decl.Pos()), linkage, done.name, params, &f.code)
	u.functions[key] = done
	return done
}

// signature declares a function's parameters and results, and returns its C++ parameter list.
func (f *writer) signature(s *types.Signature) string {
	list := []string{"Lane& c"}
	if f.role == leader {
		list = []string{"Context& c", "u8* frame"}
	}
	for v := range s.Results().Variables() {
		result := operand{typ: v.Type(), code: f.name("r", "")}
		f.results = append(f.results, result)
		list = append(list, f.typeName(v.Type())+"& "+result.code)
	}
	f.declareNamedResults(s)
	if s.Recv() != nil {
		list = append(list, f.parameter(s.Recv()))
	}
	for v := range s.Params().Variables() {
		list = append(list, f.parameter(v))
	}
	return strings.Join(list, ", ")
}

func (f *writer) declareNamedResults(s *types.Signature) {
	for v := range s.Results().Variables() {
		if v.Name() != "" {
			f.named = append(f.named, v)
			f.define(v, zero(v.Type()))
		}
	}
}

func (f *writer) parameter(v *types.Var) string {
	name, typ := f.name("v", v.Name()), f.typeName(v.Type())
	f.body.entangle(f.usage.addressed[v])
	switch {
	case f.sizeof(v.Type()) > stackBytes:
		f.vars[v], typ = name, typ+"&"
	case f.shared(v):
		f.define(v, operand{typ: v.Type(), code: name})
	default:
		f.vars[v] = name
	}
	return typ + " " + name
}

// invoke calls a translated function, whose frame starts above what is in use of this one.
func (f *writer) invoke(callee *function, args []string) {
	context := "c"
	if f.role == leader {
		base := alignUp(f.top, frameAlign)
		context = fmt.Sprintf("c, frame + %d", base)
		f.frameBytes = max(f.frameBytes, base+callee.frameBytes)
	}
	f.line("%s(%s);", callee.name, strings.Join(append([]string{context}, args...), ", "))
	f.body.entangle(true)
	f.unwindIf(callee.faults)
}

func (f *writer) unwindIf(faults bool) {
	if faults {
		f.faults = true
		f.line("RB_UNWIND();")
	}
}

// shared reports whether the rest of the team may reach v through a pointer. Scalars are captured by value.
func (f *writer) shared(v *types.Var) bool {
	return f.hasTeam && (f.usage.addressed[v] || f.usage.captured[v] && isAggregate(v.Type()))
}

func (f *writer) inScratch(t types.Type, shared bool) bool {
	return f.role == leader && (shared || f.sizeof(t) > stackBytes)
}

// declare makes a C++ variable with no value yet.
func (f *writer) declare(name string, t types.Type, shared bool) operand {
	f.body.entangle(holdsArray(t))
	if f.inScratch(t, shared) {
		f.line("auto& %s = place<%s>(frame + %d);", name, f.typeName(t), f.reserve(f.sizeof(t)))
	} else {
		f.line("%s %s;", f.typeName(t), name)
	}
	return operand{typ: t, code: name}
}

// reserve takes bytes of the frame until the enclosing call of scoped ends.
func (f *writer) reserve(bytes int) int {
	offset := alignUp(f.top, 8)
	if bytes >= frameAlign {
		offset = alignUp(f.top, frameAlign)
	}
	f.top = offset + max(bytes, 1)
	f.frameBytes = max(f.frameBytes, f.top)
	return offset
}

// scoped gives back what write takes of the frame.
func (f *writer) scoped(write func()) {
	top := f.top
	write()
	f.top = top
}

// predeclare gives v its place if that is in the frame, so that it lies below its initialiser's temporaries.
func (f *writer) predeclare(v *types.Var) {
	if f.vars[v] == "" && f.inScratch(v.Type(), f.shared(v)) {
		f.vars[v] = f.declare(f.name("v", v.Name()), v.Type(), true).code
		f.scratched[v] = !isPointer(v.Type())
	}
}

// define gives a new Go variable its first value.
func (f *writer) define(v *types.Var, value operand) {
	f.predeclare(v)
	f.body.entangle(f.usage.addressed[v])
	if name := f.vars[v]; name != "" {
		f.initialise(operand{typ: v.Type(), code: name}, value)
		return
	}
	value.typ = v.Type()
	f.vars[v] = f.keep(f.name("v", v.Name()), value).code
}

// keep evaluates x into a new C++ variable.
func (f *writer) keep(name string, x operand) operand {
	if x.literal != nil || f.sizeof(x.typ) > stackBytes {
		to := f.declare(name, x.typ, false)
		f.initialise(to, x)
		return to
	}
	f.body.entangle(holdsArray(x.typ))
	f.line("%s %s = %s;", f.typeName(x.typ), name, f.use(x))
	return operand{typ: x.typ, code: name}
}

// snapshot evaluates x now, so that no later write can change it.
func (f *writer) snapshot(x operand) operand {
	if x.fresh {
		f.flush(&x)
		return x
	}
	kept := f.keep(f.name("t", ""), x)
	kept.fresh, kept.bounds = true, x.bounds
	return kept
}

func (f *writer) line(format string, args ...any) {
	if f.divert != nil {
		*f.divert = append(*f.divert, step{code: fmt.Sprintf(format, args...)})
		return
	}
	f.code.WriteString(strings.Repeat("  ", f.depth))
	fmt.Fprintf(&f.code, format, args...)
	f.code.WriteByte('\n')
}

func (f *writer) open(format string, args ...any) {
	f.line(format, args...)
	f.depth++
}

func (f *writer) close(text string) {
	f.depth--
	f.line("%s", text)
}

// locate ties the code that follows to a statement, for debuggers, profilers and sanitizers.
func (f *writer) locate(node ast.Node) {
	if line := f.lineOf(node.Pos()); line != f.sourceLine {
		f.sourceLine = line
		fmt.Fprintf(&f.code, "#line %d\n", line)
	}
}

func (u *unit) lineOf(pos token.Pos) int { return u.Fset.PositionFor(pos, false).Line }

// fileDirective names the file without its folder, so that the same source gives the same code wherever it lies.
func (u *unit) fileDirective(pos token.Pos) string {
	return fmt.Sprintf("#line %d \"%s.go\"\n", u.lineOf(pos), plain(strings.TrimSuffix(filepath.Base(u.Path), ".go")))
}

func alignUp(n, align int) int { return (n + align - 1) / align * align }
