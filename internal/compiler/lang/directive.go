package lang

import (
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"maps"
	"math/bits"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/internal/text/suggest"
)

const directive = "//ring:kernel"

// nearDirective matches the directive, and comments that were surely meant as it.
var nearDirective = regexp.MustCompile(`(?i)^(//ring:\w|/[/*]\s*ring\s*:\s*kernel\s*(threads.*|\w+=.*|\*/)?$)`)

// findKernels adds a Kernel for each type that has the directive, with only what the comment above the type says.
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
			if doc == nil {
				continue
			}
			if at := slices.IndexFunc(doc.List, isDirective); at >= 0 {
				attached[doc.List[at]] = true
				c.addKernel(spec, doc, doc.List[at])
			}
		}
	}
	c.checkStrayDirectives(attached)
	if len(c.Kernels) == 0 && len(c.errors) == 0 {
		c.errorf(c.Syntax.Package, "the file has no kernel; write %s on the line above the kernel's struct type", directive)
	}
}

func isDirective(line *ast.Comment) bool { return strings.Fields(line.Text)[0] == directive }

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

func (c *checker) addKernel(spec *ast.TypeSpec, doc *ast.CommentGroup, line *ast.Comment) {
	syntax, isStruct := spec.Type.(*ast.StructType)
	named, isNamed := c.Info.Defs[spec.Name].Type().(*types.Named)
	if !isStruct || !isNamed {
		c.errorf(spec.Pos(), "a kernel is a struct type; write type %s struct { ... }", spec.Name.Name)
		return
	}
	k := &Kernel{File: c.File, Type: named, syntax: syntax}
	k.Signature = Signature{Name: spec.Name.Name, Doc: strings.TrimSpace(doc.Text()), Threads: 1, Settings: Settings{}}
	c.readDirective(k, line)
	c.Kernels = append(c.Kernels, k)
	c.kernelTypes[named] = k
}

// LinkPrefix goes before a kernel's name, where a topic's would stand, to make a direct link.
const LinkPrefix = "kernel:"

// directiveWord matches key=value, where quotes or brackets let the value hold spaces, or else any other word.
var directiveWord = regexp.MustCompile(`([\w-]+)=(?:"([^"]*)"|\[([^\]]*)\]|(\S*))|[^\s,]+`)

// readDirective reads the options after //ring:kernel. It stops at the first that is wrong.
func (c *checker) readDirective(k *Kernel, line *ast.Comment) {
	text, _, _ := strings.Cut(strings.TrimPrefix(line.Text, directive), "//")
	var seen []string
	for _, word := range directiveWord.FindAllStringSubmatch(text, -1) {
		key, value := word[1], word[2]+word[3]+strings.TrimSuffix(word[4], ",")
		if word[0] == "timestamps" {
			value = "true"
		}
		key = cmp.Or(key, strings.TrimSuffix(word[0], ":"))
		err := k.setOption(key, value)
		if err == nil && slices.Contains(seen, key) {
			err = fmt.Errorf("%s is set twice; keep one", key)
		}
		if seen = append(seen, key); err != nil {
			c.errorf(line.Pos(), "%v", err)
			return
		}
	}
	var conflicts []Conflict
	k.Options, conflicts = Resolve(k.Settings)
	for _, conflict := range conflicts {
		c.errorf(line.Pos(), "%s", conflict.Message)
	}
}

func (s *Signature) setOption(key, value string) error {
	known := append([]string{"threads", "subscribes", "publishes"}, slices.Sorted(maps.Keys(optionReaders))...)
	items := strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ' ' })
	switch {
	case !slices.Contains(known, key):
		return fmt.Errorf("unknown option %q; %s", key, suggest.Instead(key, known))
	case len(items) == 0:
		return fmt.Errorf("%s has no value; write %[1]s=VALUE, with no space around the =", key)
	case key == "threads":
		n, err := strconv.Atoi(value)
		if err != nil || n < 1 || n > MaxThreads {
			return fmt.Errorf("threads=%s: write a number from 1 to %d", value, MaxThreads)
		}
		s.Threads = 1 << bits.Len(uint(n-1))
		return nil
	case key == "subscribes":
		return readLinks(&s.Subscribes, items)
	case key == "publishes":
		return readLinks(&s.Publishes, items)
	case isList(key):
		return s.Settings.Set(key, items...)
	}
	return s.Settings.Set(key, value)
}

func readLinks(kernels *[]string, items []string) error {
	for _, item := range items {
		name, isLink := strings.CutPrefix(item, LinkPrefix)
		if !isLink || name == "" {
			return errors.New("a directive can link only to kernels, as in publishes=kernel:NAME; name topics in the pipeline file")
		}
		*kernels = appendNew(*kernels, name)
	}
	return nil
}

// checkLinks refuses a link in the directive unless it is clear which port is meant.
func (c *checker) checkLinks(k *Kernel) {
	const unclear = "%s in the directive needs exactly one %s port, but %s has %d; name the port and the link in the pipeline file"
	if len(k.Subscribes) > 0 && len(k.Inputs) > 1 {
		c.errorf(k.Type.Obj().Pos(), unclear, "subscribes", "input", k.Name, len(k.Inputs))
	}
	if len(k.Publishes) > 0 && len(k.Outputs) != 1 {
		c.errorf(k.Type.Obj().Pos(), unclear, "publishes", "output", k.Name, len(k.Outputs))
	}
}
