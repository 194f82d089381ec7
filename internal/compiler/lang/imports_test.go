package lang

import (
	"bytes"
	"flag"
	"go/ast"
	"go/constant"
	"go/format"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite golden files")

func golden(t *testing.T, path, got string) {
	t.Helper()
	if *update {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("%s is stale; check the change and run with -update (-want +got):\n%s", path, diff)
	}
}

func TestRingDeclarations(t *testing.T) {
	out := bytes.NewBufferString("// Code generated from package ring by go generate. DO NOT EDIT.\npackage ring\n\nimport \"unsafe\"\n")
	fset := token.NewFileSet()
	for _, path := range glob(t, "../../../ringkernel/ring/*.go") {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(fset, path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, decl := range file.Decls {
			if fn, ok := decl.(*ast.FuncDecl); ok && !strings.HasSuffix(path, "trailing.go") { // that file is translated
				if fn.Body = nil; !fn.Name.IsExported() {
					continue
				}
				if fn.Type.TypeParams != nil { // a generic function must have a body
					fn.Body = &ast.BlockStmt{List: []ast.Stmt{&ast.ForStmt{Body: &ast.BlockStmt{}}}}
				}
			} else if general, ok := decl.(*ast.GenDecl); ok && general.Tok == token.IMPORT {
				continue
			}
			out.WriteString("\n")
			if err := format.Node(out, fset, decl); err != nil {
				t.Fatal(err)
			}
			out.WriteString("\n")
		}
	}
	golden(t, "decls/ring.txt", out.String())
}

func TestMathIsAsInGo(t *testing.T) {
	goMath, err := importer.ForCompiler(token.NewFileSet(), "source", nil).Import(MathPath)
	if err != nil {
		t.Fatal(err)
	}
	ours := library()[MathPath].Scope()
	for _, name := range goMath.Scope().Names() {
		if want, ok := goMath.Scope().Lookup(name).(*types.Const); ok && want.Exported() {
			got, ok := ours.Lookup(name).(*types.Const)
			if !ok || got.Type() != want.Type() || constant.Compare(got.Val(), token.NEQ, want.Val()) {
				t.Errorf("%s differs from Go's %v", name, want.Val())
			}
		}
	}
	manual := string(read(t, "../../../docs/reference/kernel-language.md"))
	for _, fn := range MathFunctions() {
		if want := goMath.Scope().Lookup(fn.Name()); want == nil || !types.Identical(fn.Type(), want.Type()) {
			t.Errorf("%v differs from Go's %v", fn, want)
		}
		if !strings.Contains(manual, "`"+fn.Name()+"`") {
			t.Errorf("the manual does not list %s", fn.Name())
		}
	}
}
