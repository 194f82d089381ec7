package lang

import (
	"go/ast"
	"go/token"
	"go/types"
	"regexp"
	"strings"
)

const directive = "//ring:kernel"

// nearDirective matches the directive, and comments that were surely meant as it.
var nearDirective = regexp.MustCompile(`(?i)^(//ring:\w|/[/*]\s*ring\s*:\s*kernel\s*(threads.*|\w+=.*|\*/)?$)`)

// kernelDecl is the declaration of a struct type that carries the directive.
type kernelDecl struct {
	named     *types.Named
	syntax    *ast.StructType
	Signature // so far only what the comment above the type says
}

func (c *checker) findKernels() {
	attached := map[*ast.Comment]bool{}
	for _, decl := range c.Syntax.Decls {
		group, ok := decl.(*ast.GenDecl)
		if !ok || group.Tok != token.TYPE {
			continue
		}
		for _, spec := range group.Specs {
			spec := spec.(*ast.TypeSpec)
			doc := spec.Doc
			if doc == nil && len(group.Specs) == 1 {
				doc = group.Doc
			}
			if line := directiveIn(doc); line != nil {
				attached[line] = true
				c.addKernelDecl(spec, doc, line)
			}
		}
	}
	c.checkStrayDirectives(attached)
	if len(c.kernelDecls) == 0 && len(c.errors) == 0 {
		c.errorf(c.Syntax.Package, "the file has no kernel; write %s on the line above the kernel's struct type", directive)
	}
}

func isDirective(line *ast.Comment) bool { return strings.Fields(line.Text)[0] == directive }

func directiveIn(doc *ast.CommentGroup) *ast.Comment {
	if doc != nil {
		for _, line := range doc.List {
			if isDirective(line) {
				return line
			}
		}
	}
	return nil
}

func (c *checker) checkStrayDirectives(attached map[*ast.Comment]bool) {
	for _, group := range c.Syntax.Comments {
		for _, line := range group.List {
			switch {
			case attached[line]:
			case isDirective(line):
				c.errorf(line.Pos(), "%s marks nothing here; write it once, directly above a top-level struct type, with no blank line between", directive)
			case nearDirective.MatchString(line.Text):
				c.errorf(line.Pos(), "this is not the kernel directive; write exactly %s, in lower case and with no space in it", directive)
			}
		}
	}
}

func (c *checker) addKernelDecl(spec *ast.TypeSpec, doc *ast.CommentGroup, line *ast.Comment) {
	syntax, isStruct := spec.Type.(*ast.StructType)
	named, isNamed := c.Info.Defs[spec.Name].Type().(*types.Named)
	if !isStruct || !isNamed {
		c.errorf(spec.Pos(), "a kernel is a struct type; write type %s struct { ... }", spec.Name.Name)
		return
	}
	decl := &kernelDecl{named: named, syntax: syntax, Signature: Signature{Name: spec.Name.Name, Doc: strings.TrimSpace(doc.Text()), Threads: 1, Settings: Settings{}}}
	c.readDirective(decl, line)
	c.kernelDecls = append(c.kernelDecls, decl)
	c.kernelTypes[named] = decl
}
