// Package protofile compiles .proto files with no protoc, and describes their messages for a pipeline's version.
package protofile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/ringbus/ringbus/internal/text/suggest"
)

// Limits on the source of one file and its imports.
const (
	MaxBytes = 16 << 20 // of each file
	maxFiles = 4096
)

// ReadFunc reads at most limit bytes of a file.
type ReadFunc func(path string, limit int64) ([]byte, error)

// File is a compiled .proto file, with all that it imports.
type File struct {
	messages []protoreflect.MessageDescriptor // its own come first
	own      int
}

// SourceError is a fault at a place in a .proto file.
type SourceError struct {
	Path         string
	Line, Column int
	Cause        string
}

func (e *SourceError) Error() string {
	return fmt.Sprintf("%s:%d:%d: %s", e.Path, e.Line, e.Column, e.Cause)
}

// Compile reads the file at name, which is relative to dir unless it is absolute. An import is looked for
// in that file's folder, then in each folder above it that name spells out, and then in dir. Protobuf's own files are built in.
// An import that is nowhere counts as empty, since build tools fetch those that declare options. Only a use of its types fails.
func Compile(dir, name string, read ReadFunc) (*File, error) {
	s := &sources{root: name, read: read, paths: map[string]string{}}
	if filepath.IsAbs(name) {
		s.folders = append(foldersOf("", name), dir)
	} else {
		s.root, s.folders = filepath.Join(dir, name), foldersOf(dir, name)
	}
	compiler := protocompile.Compiler{Resolver: s, MaxParallelism: 1}
	files, err := compiler.Compile(context.Background(), s.root)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.read = nil // after an error, the compiler's goroutines may still ask for files
	if located, ok := errors.AsType[reporter.ErrorWithPos](err); ok {
		pos := located.GetPosition()
		if path, found := s.paths[pos.Filename]; found {
			pos.Filename = path
		}
		cause := located.Unwrap().Error()
		if len(s.missing) > 0 && strings.Contains(cause, "unknown") {
			slices.Sort(s.missing)
			cause += fmt.Sprintf("; the folder %s has no %s", suggest.Or(slices.Compact(s.folders)), suggest.Or(s.missing))
		}
		return nil, &SourceError{pos.Filename, pos.Line, pos.Col, cause}
	} else if err != nil {
		return nil, err
	}
	f := &File{}
	f.addMessages(files[0].Messages())
	f.own = len(f.messages)
	f.addImports(files[0], map[string]bool{})
	return f, nil
}

func foldersOf(dir, name string) (folders []string) {
	for parent := filepath.Dir(name); parent != name; name, parent = parent, filepath.Dir(parent) {
		folders = append(folders, filepath.Join(dir, parent))
	}
	return folders
}

// sources finds files for the compiler, which calls it from goroutines of its own.
type sources struct {
	root    string // the path of the file that was asked for
	folders []string

	mu      sync.Mutex
	read    ReadFunc
	paths   map[string]string // where each import was found
	missing []string          // the imports that were not
}

var builtIn = protocompile.WithStandardImports(protocompile.CompositeResolver{})

func (s *sources) FindFileByPath(name string) (protocompile.SearchResult, error) {
	if found, err := builtIn.FindFileByPath(name); err == nil {
		return found, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.read == nil:
		return protocompile.SearchResult{}, context.Canceled
	case len(s.paths)+len(s.missing) == maxFiles:
		return protocompile.SearchResult{}, fmt.Errorf("a .proto file may import at most %d others", maxFiles)
	case name == s.root:
		return s.open(name, name)
	}
	for _, folder := range s.folders {
		if found, err := s.open(name, filepath.Join(folder, filepath.FromSlash(name))); !errors.Is(err, fs.ErrNotExist) {
			return found, err
		}
	}
	s.missing = append(s.missing, name)
	return protocompile.SearchResult{Source: strings.NewReader("")}, nil
}

func (s *sources) open(name, path string) (protocompile.SearchResult, error) {
	src, err := s.read(path, MaxBytes+1)
	switch {
	case err != nil:
		return protocompile.SearchResult{}, err
	case len(src) > MaxBytes:
		return protocompile.SearchResult{}, fmt.Errorf("%s has more than %d MiB", path, MaxBytes>>20)
	}
	s.paths[name] = path
	if src, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), src); err != nil {
		return protocompile.SearchResult{}, err
	}
	if parsed, err := parseTypes(name, src); err == nil {
		return protocompile.SearchResult{ParseResult: parsed}, nil
	}
	return protocompile.SearchResult{Source: bytes.NewReader(src)}, nil // the compiler reports the fault at its own line, not at the import
}

// parseTypes parses a file and drops its services, extensions and custom options, which do not change how a message is encoded.
func parseTypes(name string, src []byte) (parser.Result, error) {
	handler := reporter.NewHandler(nil)
	tree, err := parser.Parse(name, bytes.NewReader(src), handler)
	if err != nil {
		return nil, err
	}
	parsed, err := parser.ResultFromAST(tree, true, handler)
	if err != nil {
		return nil, err
	}
	file := parsed.FileDescriptorProto()
	file.Service, file.Extension = nil, nil
	return parsed, protorange.Range(file.ProtoReflect(), func(path protopath.Values) error {
		if options, ok := path.Index(-1).Value.Interface().(protoreflect.List); ok && path.Index(-1).Step.FieldDescriptor().Name() == "uninterpreted_option" {
			dropCustom(options)
		}
		return nil
	})
}

func dropCustom(options protoreflect.List) {
	n := 0
	for i := range options.Len() {
		option, _ := options.Get(i).Message().Interface().(*descriptorpb.UninterpretedOption)
		if !slices.ContainsFunc(option.GetName(), (*descriptorpb.UninterpretedOption_NamePart).GetIsExtension) {
			options.Set(n, options.Get(i))
			n++
		}
	}
	options.Truncate(n)
}

func (f *File) addMessages(messages protoreflect.MessageDescriptors) {
	for i := range messages.Len() {
		if m := messages.Get(i); !m.IsMapEntry() {
			f.messages = append(f.messages, m)
			f.addMessages(m.Messages())
		}
	}
}

func (f *File) addImports(file protoreflect.FileDescriptor, seen map[string]bool) {
	for i := range file.Imports().Len() {
		if imported := file.Imports().Get(i); !seen[imported.Path()] {
			seen[imported.Path()] = true
			f.addMessages(imported.Messages())
			f.addImports(imported, seen)
		}
	}
}

// Message returns the message with a full name, such as pkg.Reading, or nil. It may be an imported one.
func (f *File) Message(name string) protoreflect.MessageDescriptor {
	for _, m := range f.messages {
		if string(m.FullName()) == strings.TrimPrefix(name, ".") {
			return m
		}
	}
	return nil
}

// Instead says what to write in place of a name that no message has.
func (f *File) Instead(name string) string {
	var short, full []string
	for _, m := range f.messages {
		short, full = append(short, string(m.Name())), append(full, string(m.FullName()))
	}
	if meant, near := suggest.Closest(name[strings.LastIndex(name, ".")+1:], short); near {
		return "did you mean " + full[slices.Index(short, meant)] + "?"
	}
	if f.own == 0 {
		return "name a file that declares it"
	}
	return suggest.Instead(name, full[:f.own])
}
