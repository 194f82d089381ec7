package lang

import (
	"go/ast"
	"go/types"
)

// checkLocals limits the memory that a handler's variables take. There is no recursion, so the deepest stack is known.
func (c *checker) checkLocals() {
	depth := map[*function]int64{}
	for _, f := range c.ordered {
		own, below := c.localBytes(f.decl, depth)
		depth[f] = own + below
		if depth[f] > maxLocalBytes && below <= maxLocalBytes {
			c.errorf(f.decl.Name.Pos(), "the variables of %s and of what it calls take %d bytes, over the limit of %s; pass pointers, and share arrays between steps",
				f.obj.Name(), depth[f], mebibytes(maxLocalBytes))
		}
		for node := range ast.Preorder(f.decl.Body) {
			body, ok := node.(*ast.FuncLit)
			if !ok {
				continue
			}
			if own, below := c.localBytes(body, depth); own+below > maxBodyBytes {
				c.errorf(body.Pos(), "the variables of this team body and of what it calls take %d bytes in every thread, over the limit of %d KiB; declare large arrays outside it, and pass pointers",
					own+below, maxBodyBytes>>10)
			}
		}
	}
}

// localBytes returns the size of the variables that code declares, and the deepest stack among its callees.
func (c *checker) localBytes(code ast.Node, depth map[*function]int64) (own, below int64) {
	for node := range ast.Preorder(code) {
		switch node := node.(type) {
		case *ast.Ident:
			if v, ok := c.Info.Defs[node].(*types.Var); ok && !v.IsField() {
				own += sizes.Sizeof(v.Type())
			}
		case *ast.CallExpr:
			below = max(below, depth[c.functions[c.Callee(node)]])
		}
	}
	return own, below
}
