package lang

import (
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"maps"
	"math/bits"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/internal/text/suggest"
)

// LinkPrefix goes before a kernel's name, where a topic's would stand, to make a direct link.
const LinkPrefix = "kernel:"

// directiveWord matches key=value, where quotes or brackets let the value hold spaces, or else any other word.
var directiveWord = regexp.MustCompile(`([\w-]+)=(?:"([^"]*)"|\[([^\]]*)\]|(\S*))|[^\s,]+`)

// readDirective reads the options after //ring:kernel. It stops at the first that is wrong.
func (c *checker) readDirective(decl *kernelDecl, line *ast.Comment) {
	text, _, _ := strings.Cut(strings.TrimPrefix(line.Text, directive), "//")
	var seen []string
	for _, word := range directiveWord.FindAllStringSubmatch(text, -1) {
		key, value := word[1], word[2]+word[3]+strings.TrimSuffix(word[4], ",")
		if word[0] == "timestamps" {
			value = "true"
		}
		key = cmp.Or(key, strings.TrimSuffix(word[0], ":"))
		err := decl.set(key, value)
		if err == nil && slices.Contains(seen, key) {
			err = fmt.Errorf("%s is set twice; keep one", key)
		}
		if seen = append(seen, key); err != nil {
			c.errorf(line.Pos(), "%v", err)
			return
		}
	}
	var conflicts []Conflict
	decl.Options, conflicts = Resolve(decl.Settings)
	for _, conflict := range conflicts {
		c.errorf(line.Pos(), "%s", conflict.Message)
	}
}

func (decl *kernelDecl) set(key, value string) error {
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
		decl.Threads = 1 << bits.Len(uint(n-1))
		return nil
	case key == "subscribes":
		return readLinks(&decl.Subscribes, items)
	case key == "publishes":
		return readLinks(&decl.Publishes, items)
	case isList(key):
		return decl.Settings.Set(key, items...)
	}
	return decl.Settings.Set(key, value)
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
