package cppgen

import (
	"fmt"
	"go/types"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/lang"
)

// handlerCallBytes is the scratch that a HandlerCall of by_hand.h takes.
const handlerCallBytes = 64

// handwritten is a kernel's hand-written device handler, with the C++ declarations of the Go types that it uses.
type handwritten struct {
	*unit
	path, source string

	declarations strings.Builder
	declared     map[string]string // C++ types, by Go's text for them
	handlers     strings.Builder
}

func newHandwritten(u *unit, use *executor.Kernel) *handwritten {
	h := &handwritten{unit: u, path: use.Options.CUDA, source: use.CUDASource, declared: map[string]string{}}
	h.typeName(u.def.Type)
	return h
}

// callHandwritten calls the hand-written function that replaces a Go method. in is the record's address, or empty for Tick.
func (w *writer) callHandwritten(method *types.Func, in string) {
	h, params := w.handwritten, method.Signature().Params()
	args := fmt.Sprintf("c, *(const %s*)s.params", h.typeName(w.def.Type))
	if w.def.State != nil {
		args += fmt.Sprintf(", *(%s*)s.state", h.typeName(lang.Indirect(params.At(1).Type())))
	}
	if in == "" {
		in = "nullptr"
	} else {
		args += fmt.Sprintf(", *(const %s*)s.in", h.typeName(lang.Indirect(params.At(params.Len()-1).Type())))
	}
	name := w.name("Hand", "")
	fmt.Fprintf(&h.handlers, "struct %s {\n  static RB_INLINE void run(const rb::Team& team, const rb::go::HandlerCall& s, const rb::u8* tables) {\n", name)
	fmt.Fprintf(&h.handlers, "    ring::Context c(team, s, tables, %s, %d);\n", reasonsLiteral(w.Reasons), len(w.Reasons))
	fmt.Fprintf(&h.handlers, "    %s(%s);\n  }\n};\n", identifier(method.Name()), args)

	storage := 0
	if w.def.Threads > 1 {
		storage = w.reserve(handlerCallBytes)
	}
	name = h.qualify(name)
	w.line("call_handler<TeamJobs, %s>(c, %d, params, state, %s, frame + %d);", name, w.addJob("run_handler_job", name), in, storage)
}

// qualify returns the full name of something in the hand-written file's namespace.
// That is outside the runtime's namespace, so that users' code cannot come to rely on the runtime's internals.
func (h *handwritten) qualify(name string) string {
	return fmt.Sprintf("::by_hand_%s::%s", h.namespace, name)
}

func (h *handwritten) write(out *strings.Builder) {
	fmt.Fprintf(out, "\n#include \"by_hand.h\"\nnamespace by_hand_%s {\n%s", h.namespace, &h.declarations)
	name := filepath.Base(h.path)
	fmt.Fprintf(out, "#line 1 \"%s.cu\"\n%s\n\n", alphanumeric(strings.TrimSuffix(name, filepath.Ext(name))), h.source)
	fmt.Fprintf(out, "#line 1 \"generated\"\n%s}\n", &h.handlers)
}

// typeName returns t's C++ type, and declares it under its Go name if it has one.
func (h *handwritten) typeName(t types.Type) string {
	t = types.Unalias(t)
	named, _ := t.(*types.Named)
	switch own := lang.RingType(t); own {
	case "":
	case "Out", "Table", "Lookup":
		return fmt.Sprintf("::ring::%s<%s>", own, h.typeName(lang.TypeArgument(t)))
	default:
		return "::ring::" + own
	}
	if name, ok := h.declared[t.String()]; ok {
		return name
	}
	var name, definition string
	if named != nil {
		name = identifier(named.Obj().Name())
	}
	switch under := t.Underlying().(type) {
	case *types.Struct:
		if named == nil {
			name = h.name("Unnamed", "")
		}
		h.declareStruct(name, under)
	case *types.Array:
		definition = fmt.Sprintf("::ring::Array<%s, %d>", h.typeName(under.Elem()), under.Len())
	default:
		if definition = h.unit.typeName(under); definition[0] == 'i' || definition[0] == 'u' {
			definition = "::rb::" + definition
		}
	}
	if name == "" {
		return definition
	}
	if definition != "" {
		fmt.Fprintf(&h.declarations, "using %s = %s;\n", name, definition)
	}
	h.declared[t.String()] = h.qualify(name)
	return h.qualify(name)
}

func (h *handwritten) declareStruct(name string, s *types.Struct) {
	var fields, checks strings.Builder
	for i, offset := range h.Sizes.Offsetsof(slices.Collect(s.Fields())) {
		field := identifier(s.Field(i).Name())
		if field == "_" {
			field = fmt.Sprint("_", i)
		}
		fmt.Fprintf(&fields, "  %s %s;\n", h.typeName(s.Field(i).Type()), field)
		fmt.Fprintf(&checks, "static_assert(RB_OFFSET(%s, %s) == %d);\n", name, field, offset)
	}
	fmt.Fprintf(&h.declarations, "struct %s {\n%s};\n%s", name, &fields, &checks)
}

// reserved holds the words that Go allows as names and device code does not, and the two namespaces that it needs.
var reserved = strings.Fields(`alignas alignof and and_eq asm auto bitand bitor bool catch char char16_t char32_t class compl
	const_cast constexpr decltype delete do double dynamic_cast enum explicit export extern false float friend inline int long
	mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast short
	signed sizeof static static_assert static_cast template this thread_local throw true try typedef typeid typename union
	unsigned using virtual void volatile wchar_t while xor xor_eq NULL rb ring`)

// identifier returns a Go name as hand-written code spells it.
func identifier(name string) string {
	if slices.Contains(reserved, name) {
		return name + "_"
	}
	return lang.ASCIIName(name)
}

// reasonsLiteral prints every byte as a number, and a zero after each reason.
func reasonsLiteral(reasons []string) string {
	var literal strings.Builder
	for _, reason := range reasons {
		for _, b := range []byte(reason) {
			fmt.Fprintf(&literal, `\%03o`, max(b, 1))
		}
		literal.WriteString(`\000`)
	}
	return `"` + literal.String() + `"`
}
