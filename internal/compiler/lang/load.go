package lang

import (
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/scanner"
	"go/token"
	"go/types"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// The limits of the language.
const (
	MaxSourceBytes = 1 << 20
	maxRecordBytes = 1 << 20  // a message, or a kernel's struct
	maxValueBytes  = 4 << 20  // any one value, such as a key's state
	maxLocalBytes  = 8 << 20  // the variables of a function and of the deepest chain of calls below it
	maxBodyBytes   = 64 << 10 // the same for a team body, whose variables every thread has
	MaxThreads     = 1024
	maxEmits       = 1 << 16 // on one port for one message
)

// Load checks the kernel file src and describes its kernels. An error is of type [Errors].
// Messages name the file as path, which is not opened.
func Load(path string, src []byte) (*File, error) {
	c := &checker{
		File:        &File{Path: path, Fset: token.NewFileSet(), Sizes: sizes},
		kernelTypes: map[types.Type]*Kernel{},
		layouts:     map[types.Type]*schema.Type{},
		overrun:     map[*types.Var]bool{},
	}
	c.Fset.AddExistingFiles(ringSource().file) // first, so that the file's positions differ from those of ring's code
	// Each pass may assume that those before it found no error.
	for _, pass := range []func(){
		func() { c.parse(src) },
		c.checkImports,
		c.checkTypes,
		c.findKernels,
		c.checkLanguage,
		c.linkLibrary,
		c.linkCalls,
		c.findUsage,
		func() { c.checkLocals(); c.checkEffects(); c.describeKernels() },
		c.planUndo,
	} {
		if pass(); len(c.errors) > 0 {
			return nil, c.errors.normalize()
		}
	}
	file := c.File
	file.digest = sync.OnceValue(file.digestTokens)
	return file, nil
}

// Kernel returns the kernel of a Go type, or nil.
func (f *File) Kernel(typeName string) *Kernel {
	for _, k := range f.Kernels {
		if k.Type.Obj().Name() == typeName {
			return k
		}
	}
	return nil
}

// checker holds what the passes over one file learn.
type checker struct {
	*File
	errors      Errors
	kernelTypes map[types.Type]*Kernel
	code        []ast.Decl  // the declarations of the file, and those linked in from package ring
	ordered     []*function // each callee before its callers
	layouts     map[types.Type]*schema.Type
	overrun     map[*types.Var]bool // the ports on which a handler can emit more than their max
}

func (c *checker) errorf(pos token.Pos, format string, args ...any) {
	c.errors = append(c.errors, Error{c.position(pos), fmt.Sprintf(format, args...)})
}

func (c *checker) position(pos token.Pos) token.Position { return c.Fset.PositionFor(pos, false) }

// fileError reports an error that has no line.
func (c *checker) fileError(message string) {
	c.errors = append(c.errors, Error{token.Position{Filename: c.Path}, message})
}

// typeString formats a type as the file's author would write it.
func (c *checker) typeString(t types.Type) string {
	return types.TypeString(t, func(pkg *types.Package) string {
		if pkg == c.Package {
			return ""
		}
		return pkg.Name()
	})
}

func (c *checker) parse(src []byte) {
	if len(src) > MaxSourceBytes {
		c.fileError(fmt.Sprintf("the file is %d bytes long; a kernel file holds at most %s, so put data in a ring.Table", len(src), mebibytes(MaxSourceBytes)))
		return
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), src)
	if err == nil {
		c.Syntax, err = parser.ParseFile(c.Fset, c.Path, text, parser.ParseComments|parser.SkipObjectResolution)
	}
	if list, ok := errors.AsType[scanner.ErrorList](err); ok {
		for _, e := range list {
			c.errors = append(c.errors, Error{e.Pos, e.Msg})
		}
	} else if err != nil {
		c.fileError(err.Error())
	}
}

func (c *checker) checkImports() {
	for _, spec := range c.Syntax.Imports {
		path, _ := strconv.Unquote(spec.Path.Value) // the parser has checked it
		if library()[path] == nil {
			c.errorf(spec.Pos(), "a kernel cannot import %s; it has only %q and %q", spec.Path.Value, MathPath, RingPath)
		} else if spec.Name != nil && spec.Name.Name == "." {
			c.errorf(spec.Pos(), "a kernel cannot use a dot import; remove the dot and write the package's name")
		}
	}
}

func (c *checker) checkTypes() {
	c.Info = newInfo()
	config := types.Config{Sizes: sizes, Importer: library(), Error: func(err error) {
		// A message that starts with a tab only continues the one before.
		if e, ok := errors.AsType[types.Error](err); ok && !strings.HasPrefix(e.Msg, "\t") {
			c.errorf(e.Pos, "%s", explainTypeError(e.Msg))
		}
	}}
	c.Package, _ = config.Check(c.Syntax.Name.Name, c.Fset, []*ast.File{c.Syntax}, c.Info) // config.Error has seen every error
}

// explainTypeError puts a type error on one line. It adds a hint to an undefined name that the Go compiler might have found.
func explainTypeError(message string) string {
	message = strings.NewReplacer("\n\t\t", "; ", "\n\t", "; ").Replace(message)
	name, undefined := strings.CutPrefix(message, "undefined: ")
	switch {
	case !undefined || strings.Contains(name, " "):
		return message
	case strings.HasPrefix(name, "math."):
		var names []string
		for _, fn := range MathFunctions() {
			names = append(names, fn.Name())
		}
		return name + " is not supported in kernels; math has its constants and " + strings.Join(names, ", ")
	case !strings.Contains(name, "."):
		return message + " (a kernel is one file, and sees nothing else of its package)"
	}
	return message
}

func mebibytes(n int) string { return strconv.Itoa(n>>20) + " MiB" }

// maxErrors is the most errors reported for one file.
const maxErrors = 50

// Error is one mistake in a kernel file.
type Error struct {
	Pos     token.Position
	Message string
}

func (e Error) Error() string { return e.Pos.String() + ": " + e.Message }

// Errors is a file's errors in the order of their positions. It prints one to a line.
type Errors []Error

func (list Errors) Error() string {
	lines := make([]string, len(list))
	for i, e := range list {
		lines[i] = e.Error()
	}
	return strings.Join(lines, "\n")
}

// normalize sorts the list, drops messages that repeat on a line, and cuts it to maxErrors.
func (list Errors) normalize() Errors {
	slices.SortStableFunc(list, func(a, b Error) int { return cmp.Compare(a.Pos.Offset, b.Pos.Offset) })
	var kept Errors
	for i, e := range list {
		if slices.ContainsFunc(kept, func(k Error) bool { return k.Pos.Line == e.Pos.Line && k.Message == e.Message }) {
			continue
		}
		if len(kept) == maxErrors {
			return append(kept, Error{e.Pos, fmt.Sprintf("too many errors; up to %d more start here", len(list)-i)})
		}
		kept = append(kept, e)
	}
	return kept
}
