package lang

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"go/ast"
	"go/format"
	"go/scanner"
	"go/token"
)

// Digest implements [Implementation]. It stands for the whole file, not only for what k's handlers reach.
func (k *Kernel) Digest() string { return k.Type.Obj().Name() + " " + k.File.digest() }

// digestTokens hashes the file's declarations with no trace of comments or layout.
// It goes by tokens, because trees and formatting change with the version of Go.
func (f *File) digestTokens() string {
	var src bytes.Buffer
	for _, decl := range f.Syntax.Decls {
		if general, ok := decl.(*ast.GenDecl); !ok || general.Tok != token.IMPORT {
			_ = format.Node(&src, token.NewFileSet(), decl) // it has been type-checked, and a buffer takes all
			src.WriteByte('\n')
		}
	}
	var (
		s         scanner.Scanner
		tokens    []byte
		separator string // held back, since one before a closing bracket is a matter of layout
	)
	s.Init(token.NewFileSet().AddFile("", -1, src.Len()), src.Bytes(), nil, 0)
	for _, tok, text := s.Scan(); tok != token.EOF; _, tok, text = s.Scan() {
		switch tok {
		case token.COMMA, token.SEMICOLON:
			separator += tok.String()
			continue
		case token.RPAREN, token.RBRACE, token.RBRACK:
			separator = ""
		}
		tokens, separator = fmt.Appendf(tokens, "%s%s\n", separator, cmp.Or(text, tok.String())), ""
	}
	sum := sha256.Sum256(tokens)
	return hex.EncodeToString(sum[:8])
}
