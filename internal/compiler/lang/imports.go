package lang

import (
	_ "embed"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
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

// library holds the packages that a kernel may import. They are type-checked once and shared, so their positions mean nothing in a File's Fset.
var library = sync.OnceValue(func() libraries {
	return libraries{
		RingPath: declare(RingPath, ringDeclarations),
		MathPath: declare(MathPath, mathDeclarations),
	}
})

func declare(path, declarations string) *types.Package {
	fset := token.NewFileSet()
	syntax, err := parser.ParseFile(fset, path, declarations, parser.SkipObjectResolution)
	if err != nil {
		panic(err)
	}
	config := types.Config{Sizes: sizes, IgnoreFuncBodies: true, Importer: libraries{"unsafe": types.Unsafe}}
	pkg, err := config.Check(path, fset, []*ast.File{syntax}, nil)
	if err != nil {
		panic(err)
	}
	return pkg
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
