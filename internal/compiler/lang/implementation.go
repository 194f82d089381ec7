package lang

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"go/ast"
	"go/format"
	"go/scanner"
	"go/token"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Digest implements [Implementation]. It stands for the whole file, not only for what k's handlers reach.
func (k *Kernel) Digest() string {
	if k.Program != nil {
		return "model " + k.File.digest()
	}
	return k.Type.Obj().Name() + " " + k.File.digest()
}

// Lines implements [Implementation].
func (k *Kernel) Lines() string {
	if k.Program != nil {
		return ""
	}
	lines := []byte(filepath.Base(k.File.Path))
	for node := range ast.Preorder(k.File.Syntax) {
		if _, isExpr := node.(ast.Expr); isExpr {
			lines = fmt.Appendln(lines, k.File.Fset.Position(node.Pos()).Line, k.File.Fset.Position(node.End()).Line)
		}
	}
	return string(lines)
}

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

// DeviceText returns a hand-written device handler's file as UTF-8 with plain line ends, however it was saved.
func DeviceText(src []byte) (string, error) {
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(src))
	switch {
	case len(src) > MaxSourceBytes:
		return "", fmt.Errorf("a device handler's file holds at most %s; put data in a ring.Table", mebibytes(MaxSourceBytes))
	case err != nil || strings.ContainsRune(text, 0):
		return "", errors.New("a device handler is CUDA C++ source, but this is not text; save it as UTF-8")
	case strings.TrimSpace(text) == "":
		return "", errors.New("the device handler's file is empty; write the handler there, or remove the option cuda")
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), nil
}

// BuiltInCUDA implements [Implementation].
func (k *Kernel) BuiltInCUDA() string { return k.CUDASource }

var cppWord, notInCppWord = regexp.MustCompile(`\w+`), regexp.MustCompile(`\W`)

// ASCIIName returns a Go name with _ for each character that C++ does not allow in one.
func ASCIIName(name string) string { return notInCppWord.ReplaceAllString(name, "_") }

// MissingInCUDA implements [Implementation]. Each function has the name of its Go method.
func (k *Kernel) MissingInCUDA(source string, ports []int) string {
	if strings.Contains(source, "##") { // a macro could make any name
		return ""
	}
	var needed []string
	for _, port := range ports {
		needed = append(needed, k.Handlers[port].Method.Name())
	}
	if k.Ticks {
		needed = append(needed, "Tick")
	}
	words := cppWord.FindAllString(source, -1)
	for _, name := range needed {
		if name = ASCIIName(name); !slices.Contains(words, name) {
			return name
		}
	}
	return ""
}
