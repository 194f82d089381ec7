package lang

import (
	_ "embed"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"slices"
	"sync"
)

// The import paths of the two packages that a kernel may use.
const (
	RingPath = "github.com/ringbus/ringbus/ringkernel/ring"
	MathPath = "math"
)

// A package can embed only files below it, so ring's declarations are copied here.
// A test fails when the copy is stale.
//
//go:generate go test -run TestRingDeclarations -update
var (
	//go:embed decls/ring.txt
	ringDeclarations string
	//go:embed decls/math.txt
	mathDeclarations string
)

// sizes is the layout of every backend, whatever machine this program runs on.
var sizes = types.SizesFor("gc", "amd64")

// libraries is an importer of type-checked packages, by path.
type libraries map[string]*types.Package

func (l libraries) Import(path string) (*types.Package, error) {
	if pkg := l[path]; pkg != nil {
		return pkg, nil
	}
	return nil, fmt.Errorf("no package %q", path)
}

// library holds the packages that a kernel may import. They are type-checked once and shared.
var library = sync.OnceValue(func() libraries {
	return libraries{RingPath: ringSource().pkg, MathPath: declare(MathPath, mathDeclarations).pkg}
})

var ringSource = sync.OnceValue(func() librarySource { return declare(RingPath, ringDeclarations) })

// librarySource is a type-checked package. A function with a body is in the kernel language; backends implement the others.
type librarySource struct {
	pkg    *types.Package
	file   *token.File
	syntax *ast.File
	info   *types.Info
}

func declare(path, declarations string) librarySource {
	fset := token.NewFileSet()
	syntax, err := parser.ParseFile(fset, path, declarations, parser.SkipObjectResolution)
	if err != nil {
		panic(err)
	}
	config, info := types.Config{Sizes: sizes, Importer: libraries{"unsafe": types.Unsafe}}, newInfo()
	pkg, err := config.Check(path, fset, []*ast.File{syntax}, info)
	if err != nil {
		panic(err)
	}
	return librarySource{pkg, fset.File(syntax.Pos()), syntax, info}
}

func newInfo() *types.Info {
	return &types.Info{
		Types:      map[ast.Expr]types.TypeAndValue{},
		Defs:       map[*ast.Ident]types.Object{},
		Uses:       map[*ast.Ident]types.Object{},
		Selections: map[*ast.SelectorExpr]*types.Selection{},
	}
}

// linkLibrary lists the file's code. If the file uses ring.Trailing, that includes the functions of package ring that have
// a body. Later passes and the translation to C++ treat those as the file's own, so they need no second implementation.
func (c *checker) linkLibrary() {
	c.code = c.Syntax.Decls
	ring := ringSource()
	if !slices.Contains(slices.Collect(maps.Values(c.Info.Uses)), ring.pkg.Scope().Lookup("Trailing")) {
		return
	}
	maps.Copy(c.Info.Types, ring.info.Types)
	maps.Copy(c.Info.Defs, ring.info.Defs)
	maps.Copy(c.Info.Uses, ring.info.Uses)
	maps.Copy(c.Info.Selections, ring.info.Selections)
	c.code = slices.Concat(c.code, slices.DeleteFunc(slices.Clone(ring.syntax.Decls), func(decl ast.Decl) bool {
		fn, ok := decl.(*ast.FuncDecl)
		return !ok || fn.Body == nil
	}))
}

// MathFunctions returns the functions of math that a kernel may call, sorted by name.
func MathFunctions() []*types.Func {
	var functions []*types.Func
	scope := library()[MathPath].Scope()
	for _, name := range scope.Names() {
		if fn, ok := scope.Lookup(name).(*types.Func); ok {
			functions = append(functions, fn)
		}
	}
	return functions
}

// RingType returns the name of t if package ring declares it, as "Out" for ring.Out[T], and else "".
func RingType(t types.Type) string {
	if named, ok := types.Unalias(t).(*types.Named); ok && named.Obj().Pkg() == library()[RingPath] {
		return named.Obj().Name()
	}
	return ""
}

// RingFunc returns the name of fn if package ring declares it, as "TextOf" or "Context.Fail", and else "".
func RingFunc(fn *types.Func) string {
	if fn == nil || fn.Pkg() != library()[RingPath] {
		return ""
	}
	recv := fn.Signature().Recv()
	if recv == nil {
		return fn.Name()
	}
	return RingType(Indirect(recv.Type())) + "." + fn.Name()
}
