package accel

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// Kind is a class of types. Its values are the letters of runtime/signature.h.
type Kind byte

// The kinds. Only C++ has the last two.
const (
	Bool     Kind = 'b'
	Signed   Kind = 'i'
	Unsigned Kind = 'u'
	Float    Kind = 'f'
	Compound Kind = 's'
	Integer  Kind = 'n' // of either sign
	Void     Kind = 'v'
)

// Parameter is one of an entry point's. The kind and size of a pointer are those of what it points to.
type Parameter struct {
	Name           string // empty if the source does not plainly show it
	Kind           Kind
	Bytes          int
	Pointer, Const bool
}

// String says what the parameter takes, in Go's words.
func (p Parameter) String() string {
	bits := 8 * p.Bytes
	text := map[Kind]string{
		Bool: "bool", Signed: fmt.Sprint("int", bits), Unsigned: fmt.Sprint("uint", bits), Float: fmt.Sprint("float", bits),
		Integer: fmt.Sprintf("int%d or uint%[1]d", bits), Compound: fmt.Sprintf("a %d-byte struct", p.Bytes), Void: "anything",
	}[p.Kind]
	if p.Pointer {
		return "a buffer of " + text
	}
	return "a scalar of " + text
}

// Takes reports whether the parameter can take values of a plain type. A pointer to a number also takes arrays of it.
// Of a struct, only the size is known.
func (p Parameter) Takes(t reflect.Type) bool {
	for p.Pointer && p.Kind != Compound && t.Kind() == reflect.Array {
		t = t.Elem()
	}
	kind := kindOf(t)
	alike := kind == p.Kind || p.Kind == Integer && (kind == Signed || kind == Unsigned)
	return p.Kind == Void || alike && int(t.Size()) == p.Bytes
}

func kindOf(t reflect.Type) Kind {
	switch kind := t.Kind(); {
	case kind == reflect.Bool:
		return Bool
	case reflect.Int <= kind && kind <= reflect.Int64:
		return Signed
	case reflect.Uint <= kind && kind <= reflect.Uint64:
		return Unsigned
	case kind == reflect.Float32 || kind == reflect.Float64:
		return Float
	}
	return Compound
}

// CheckPlain refuses a type whose bytes would mean nothing to a device.
func CheckPlain(t reflect.Type) error {
	if t.Size() == 0 {
		return fmt.Errorf("%v has no size, which no C++ type can match", t)
	}
	if part := notPlain(t); part != nil {
		return fmt.Errorf("%v cannot go to a device, because of its %v: use numbers, bools, arrays and structs of them", t, part.Kind())
	}
	return nil
}

func notPlain(t reflect.Type) reflect.Type {
	switch kind := t.Kind(); {
	case kind == reflect.Array:
		return notPlain(t.Elem())
	case kind == reflect.Struct:
		for field := range t.Fields() {
			if part := notPlain(field.Type); part != nil {
				return part
			}
		}
	case kind == reflect.Uintptr || kind > reflect.Complex128:
		return t
	}
	return nil
}

// ParseSignature reads the words that runtime/signature.h makes, and takes the names from the source.
func ParseSignature(words []byte, s Source) (parameters []Parameter) {
	for word := range slices.Chunk(words[8:], 8) {
		w := binary.LittleEndian.Uint64(word)
		passing := byte(w >> 8)
		parameters = append(parameters, Parameter{Kind: Kind(w), Bytes: int(w >> 32), Pointer: passing > 0, Const: passing == 2})
	}
	for i, name := range parameterNames(s, len(parameters)) {
		parameters[i].Name = name
	}
	return parameters
}

var (
	commentOrString = regexp.MustCompile(`//.*|(?s:/\*.*?\*/)|"(?:\\.|[^"\\\n])*"`)
	// These hold commas and words that are not parameters.
	brackets     = regexp.MustCompile(`<[^<>]*>|\[[^\[\]]*\]`)
	declaredName = regexp.MustCompile(`^[^=]*[\s*&]([A-Za-z_]\w*)[\s)]*(?:=.*)?$`)
)

// BareName returns an entry point's name without its namespaces and template arguments.
func BareName(entry string) string {
	name, _, _ := strings.Cut(entry, "<")
	return name[strings.LastIndex(name, ":")+1:]
}

// parameterNames reads the entry point's definition, which no compiler will describe. Rather than guess, it gives
// nothing if macros hide the list, or if definitions in other namespaces or #if branches disagree.
func parameterNames(s Source, count int) (names []string) {
	definition := regexp.MustCompile(`__global__[^;{}]*?\b` + BareName(s.Entry) + `\s*(?:<[^(]*)?\(([^;{}]*)\)\s*(?:noexcept\s*)?\{`)
	for _, match := range definition.FindAllStringSubmatch(commentOrString.ReplaceAllString(s.Text, " "), -1) {
		list := strings.Join(strings.Fields(match[1]), " ")
		for brackets.MatchString(list) {
			list = brackets.ReplaceAllString(list, " ")
		}
		var found []string
		for declaration := range strings.SplitSeq(list, ",") {
			name := ""
			if m := declaredName.FindStringSubmatch(strings.TrimSpace(declaration)); m != nil {
				name = m[1]
			}
			found = append(found, name)
		}
		if len(found) != count || strings.Contains(list, "#") || names != nil && !slices.Equal(names, found) {
			return nil
		}
		names = found
	}
	return names
}
