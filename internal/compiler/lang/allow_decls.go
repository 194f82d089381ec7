package lang

import (
	"go/ast"
	"go/token"
	"go/types"
)

// The allow functions, here and in allow_code.go, walk the file, name every construct of the language, and refuse the rest.
// They check a type where it is written and a value where it is made, not at each use,
// and do not look inside what they have refused. So one mistake gives one message.

const (
	noSlices    = "kernels have no slices; use an array like [64]float64, and an integer for how much of it is in use"
	noStrings   = "kernels have no strings; use ring.Text, and ring.TextOf(\"...\") for a constant"
	noGenerics  = "kernels have no generics; write a version for each type that you use"
	noChannels  = "kernels have no channels; emit on a ring.Out port to pass data on"
	noFunctions = "kernels have no function values; call a top-level function by name, and choose between several with a switch"
	noInterface = "kernels have no interfaces; use a concrete type, with an integer field to tell variants apart, and c.Fail for errors"
	noComplex   = "kernels have no complex numbers; keep the real and imaginary parts in two floats"
)

// typeUse is where a type is written, which decides what it may be.
type typeUse int

const (
	asValue       typeUse = iota // a field, an element, a result, a literal or a conversion
	asVariable                   // a parameter or an initialised local: also a pointer
	asTarget                     // what a pointer points to: also a kernel, a context or an empty struct
	asDefinition                 // the right side of a type declaration: also an empty struct
	asKernelField                // also a port, a table or a lookup
)

func (c *checker) checkLanguage() {
	for _, decl := range c.Syntax.Decls {
		switch decl := decl.(type) {
		case *ast.FuncDecl:
			c.allowFunction(decl)
		case *ast.GenDecl:
			if decl.Tok == token.VAR {
				c.errorf(decl.Pos(), "kernels have no package variables; use a constant, a parameter, the handler's state, or a function that returns the value")
			} else {
				c.allowSpecs(decl)
			}
		}
	}
}

// allowSpecs checks a declaration of types or variables. Constants are checked where they are used.
func (c *checker) allowSpecs(decl *ast.GenDecl) {
	for _, spec := range decl.Specs {
		if spec, ok := spec.(*ast.TypeSpec); ok {
			c.allowTypeSpec(spec)
		}
		if spec, ok := spec.(*ast.ValueSpec); ok && decl.Tok == token.VAR {
			c.allowVariables(spec)
		}
	}
}

func (c *checker) allowVariables(spec *ast.ValueSpec) {
	if spec.Type != nil {
		if len(spec.Values) == 0 && c.isPointer(spec.Type) {
			c.errorf(spec.Pos(), "a pointer is never nil in a kernel; give it its target here, as in %s := &x", spec.Names[0].Name)
			return
		}
		c.allowType(spec.Type, asVariable)
	}
	c.allowExprs(spec.Values...)
}

func (c *checker) allowTypeSpec(spec *ast.TypeSpec) {
	kernel := c.kernelTypes[c.Info.Defs[spec.Name].Type()]
	switch {
	case spec.TypeParams != nil:
		c.errorf(spec.TypeParams.Pos(), noGenerics)
	case kernel != nil:
		c.allowFields(kernel.syntax, asKernelField)
	case !spec.Assign.IsValid() && RingType(c.Info.TypeOf(spec.Type)) == "Text":
		c.errorf(spec.Pos(), "a type cannot be defined as ring.Text; write the alias type %s = ring.Text", spec.Name.Name)
	default:
		c.allowType(spec.Type, asDefinition)
	}
}

func (c *checker) allowFunction(decl *ast.FuncDecl) {
	signature := c.Info.Defs[decl.Name].Type().(*types.Signature)
	switch {
	case signature.RecvTypeParams().Len() > 0: // a method of a generic type, which has been refused at the type
	case decl.Type.TypeParams != nil:
		c.errorf(decl.Type.TypeParams.Pos(), noGenerics)
	case decl.Body == nil:
		c.errorf(decl.Pos(), "%s has no body; write it in this file", decl.Name.Name)
	case decl.Name.Name == "init" && decl.Recv == nil:
		c.errorf(decl.Pos(), "kernels have no init function; state starts at zero, so set it up on a key's first message")
	default:
		c.allowParameters(decl.Recv, asVariable)
		c.allowParameters(decl.Type.Params, asVariable)
		c.allowParameters(decl.Type.Results, asValue)
		ast.Inspect(decl.Body, c.allowNode)
	}
}

func (c *checker) allowParameters(list *ast.FieldList, use typeUse) {
	if list != nil {
		for _, field := range list.List {
			c.allowType(field.Type, use)
		}
	}
}

func (c *checker) allowFields(syntax *ast.StructType, use typeUse) {
	for _, field := range syntax.Fields.List {
		if len(field.Names) == 0 {
			c.errorf(field.Pos(), "kernels have no embedded fields; give this %s a name, or list its fields here", types.ExprString(field.Type))
		} else {
			c.allowType(field.Type, use)
		}
	}
}

// allowType checks a type as it is written, and reports whether it is allowed.
func (c *checker) allowType(e ast.Expr, use typeUse) bool {
	before := len(c.errors)
	switch e := e.(type) {
	case *ast.ParenExpr:
		return c.allowType(e.X, use)
	case *ast.Ident, *ast.SelectorExpr, *ast.IndexExpr, *ast.IndexListExpr:
		c.allowNamedType(e, use)
	case *ast.StarExpr:
		if use == asVariable {
			c.allowType(e.X, asTarget)
		} else {
			c.errorf(e.Pos(), "only a parameter or a local variable can be a pointer; use the value itself here, or an index into an array")
		}
	case *ast.ArrayType:
		if e.Len == nil {
			c.errorf(e.Pos(), noSlices)
		} else {
			c.allowType(e.Elt, asValue)
		}
	case *ast.StructType:
		c.allowFields(e, asValue)
	case *ast.Ellipsis:
		c.errorf(e.Pos(), "kernels have no variadic functions; pass a pointer to an array and a count")
	case *ast.MapType:
		c.errorf(e.Pos(), "kernels have no maps; let the message's key select the state, or search an array")
	case *ast.ChanType:
		c.errorf(e.Pos(), noChannels)
	case *ast.FuncType:
		c.errorf(e.Pos(), noFunctions)
	default:
		c.errorf(e.Pos(), noInterface)
	}
	if len(c.errors) == before {
		c.allowSize(e, use)
	}
	return len(c.errors) == before
}

// allowNamedType checks a use of a type's name. The file's own types are checked where they are declared.
func (c *checker) allowNamedType(e ast.Expr, use typeUse) {
	t := types.Unalias(c.Info.TypeOf(e))
	name := RingType(t)
	switch {
	case c.kernelTypes[t] != nil || name == "Context":
		if use != asTarget {
			c.errorf(e.Pos(), "%s cannot be copied or stored; take a *%[1]s as a parameter or receiver", c.typeString(t))
		}
	case name == "Out" || name == "Table" || name == "Lookup":
		index, direct := e.(*ast.IndexExpr)
		if use != asKernelField {
			c.errorf(e.Pos(), "a ring.%s can only be a field of a struct marked %s; a helper reaches it through a pointer to the kernel", name, directive)
		} else if direct {
			c.allowType(index.Index, asValue)
		}
	case c.declaresType(e):
	case types.IsInterface(t):
		c.errorf(e.Pos(), noInterface)
	default:
		c.allowBasic(e.Pos(), t)
	}
}

// declaresType reports whether e names a type or an alias that this file declares.
func (c *checker) declaresType(e ast.Expr) bool {
	name, ok := e.(*ast.Ident)
	return ok && c.Info.Uses[name].Pkg() == c.Package
}

// allowBasic refuses t if it is one of the predeclared types that the language lacks.
func (c *checker) allowBasic(pos token.Pos, t types.Type) {
	basic, ok := t.(*types.Basic)
	switch {
	case !ok:
	case basic.Info()&types.IsString != 0:
		c.errorf(pos, noStrings)
	case basic.Info()&types.IsComplex != 0:
		c.errorf(pos, noComplex)
	case basic.Kind() == types.Uintptr:
		c.errorf(pos, "kernels have no uintptr; use uint64")
	}
}

// allowSize refuses a type that is too large, or of size zero, which C++ cannot lay out as Go does.
func (c *checker) allowSize(e ast.Expr, use typeUse) {
	t := c.Info.TypeOf(e)
	size := sizes.Sizeof(t) // negative if it overflows
	fields, isStruct := t.Underlying().(*types.Struct)
	empty := isStruct && fields.NumFields() == 0
	switch {
	case empty && (use == asTarget || use == asDefinition):
	case empty:
		c.errorf(e.Pos(), "a value of %s takes no room, which kernels do not allow; give it a field", c.typeString(t))
	case c.declaresType(e):
	case size == 0 && !isStruct:
		c.errorf(e.Pos(), "%s takes no room, which kernels do not allow; give it at least one element", c.typeString(t))
	case size < 0 || size > maxValueBytes:
		c.errorf(e.Pos(), "this type is over the limit of %s for one value; make its arrays shorter, or put read-only data in a ring.Table", mebibytes(maxValueBytes))
	}
}

func (c *checker) isPointer(e ast.Expr) bool {
	t := c.Info.TypeOf(e)
	return t != nil && IsPointer(t)
}
