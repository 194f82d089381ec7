package lang

import (
	"errors"
	"fmt"
	"go/types"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Method is one compiled handler of a kernel, as an argument of [Compile].
type Method struct {
	fn   reflect.Value // the method expression, for its name and its parameters' types
	call Handler
}

// Stateful binds a handler that takes state, given as a method expression: (*Rising).OnScore.
func Stateful[K, S, In any](method func(*K, *ring.Context, *S, *In)) Method {
	return Method{reflect.ValueOf(method), func(k unsafe.Pointer, c *ring.Context, state, in unsafe.Pointer) {
		method((*K)(k), c, (*S)(state), (*In)(in))
	}}
}

// Stateless binds a handler that takes no state.
func Stateless[K, In any](method func(*K, *ring.Context, *In)) Method {
	return Method{reflect.ValueOf(method), func(k unsafe.Pointer, c *ring.Context, _, in unsafe.Pointer) {
		method((*K)(k), c, (*In)(in))
	}}
}

// Tick binds a kernel's Tick method.
func Tick[K, S any](method func(*K, *ring.Context, *S)) Method {
	return Method{reflect.ValueOf(tickOf[K, S](method)), func(k unsafe.Pointer, c *ring.Context, state, _ unsafe.Pointer) {
		method((*K)(k), c, (*S)(state))
	}}
}

// tickOf marks a Tick method, whose type would otherwise look like that of a stateless handler.
type tickOf[K, S any] func(*K, *ring.Context, *S)

func (m Method) isTick() bool { return m.fn.Type().Name() != "" }

// param returns what the method's parameter i points to. The receiver is parameter 0.
func (m Method) param(i int) reflect.Type { return m.fn.Type().In(i).Elem() }

// name returns the method's name, or "" if m was not made from a method expression.
func (m Method) name() string {
	if !m.fn.IsValid() || m.fn.IsNil() {
		return ""
	}
	_, name, _ := strings.Cut(runtime.FuncForPC(m.fn.Pointer()).Name(), ".(*"+m.param(0).Name()+").")
	return name
}

// Compile loads a kernel file and joins it to the same code as compiled into this program.
// The methods' receiver selects the kernel, and each of its handlers must be among them.
func Compile(name, path string, src []byte, methods ...Method) (*Kernel, error) {
	file, err := Load(path, src)
	if err != nil {
		return nil, err
	}
	k, err := file.Bind(name, methods...)
	if err != nil {
		return nil, fmt.Errorf("%s: kernel %q: %w", path, name, err)
	}
	return k, nil
}

// Bind is [Compile] for a file that is already loaded. It returns a copy of the file's kernel.
func (f *File) Bind(name string, methods ...Method) (*Kernel, error) {
	byName, err := indexMethods(methods)
	if err != nil {
		return nil, err
	}
	receiver := methods[0].param(0)
	found := f.Kernel(receiver.Name())
	if found == nil {
		return nil, fmt.Errorf("the source has no %s type %s; give the source of the file that declares it", directive, receiver.Name())
	}
	k := *found
	k.Name = name
	k.Compiled = &Compiled{New: func() unsafe.Pointer { return reflect.New(receiver).UnsafePointer() }}
	for _, in := range k.Handlers {
		handler, err := takeHandler(byName, in.Method)
		if err != nil {
			return nil, err
		}
		k.Compiled.Handlers = append(k.Compiled.Handlers, handler)
	}
	if k.Tick != nil {
		if k.Compiled.Tick, err = takeHandler(byName, k.Tick); err != nil {
			return nil, err
		}
	}
	if extra := slices.IndexFunc(methods, func(m Method) bool { return byName[m.name()].call != nil }); extra >= 0 {
		return nil, fmt.Errorf("%s is not a handler of %s in the source; give only its OnX and Tick methods", methods[extra].name(), receiver.Name())
	}
	return &k, nil
}

func indexMethods(methods []Method) (map[string]Method, error) {
	if len(methods) == 0 {
		return nil, errors.New("no handlers; give each OnX and Tick method, like Stateful((*Rising).OnScore)")
	}
	byName := map[string]Method{}
	for i, m := range methods {
		name := m.name()
		switch {
		case name == "" || strings.Contains(name, "."):
			return nil, fmt.Errorf("handler %d is not a method expression; write it like (*Rising).OnScore", i+1)
		case m.param(0) != methods[0].param(0):
			return nil, fmt.Errorf("%s is a method of %s, not of %s; register each kernel by itself", name, m.param(0), methods[0].param(0))
		case byName[name].call != nil:
			return nil, fmt.Errorf("%s is given twice", name)
		}
		byName[name] = m
	}
	return byName, nil
}

// takeHandler removes the compiled method of the same name as source from byName and returns it. It fails if their types differ.
func takeHandler(byName map[string]Method, source *types.Func) (Handler, error) {
	params := Parameters(source)
	binder := "Stateful"
	if source.Name() == "Tick" {
		binder = "Tick"
	} else if len(params) == 3 {
		binder = "Stateless"
	}
	m, ok := byName[source.Name()]
	if !ok || m.isTick() != (binder == "Tick") || m.fn.Type().NumIn() != len(params) {
		kernel := pointee(params[0].Type()).(*types.Named).Obj().Name()
		return nil, fmt.Errorf("handler %s is missing; give %s((*%s).%[1]s)", source.Name(), binder, kernel)
	}
	for i, param := range params {
		if i == 1 {
			continue // the context
		}
		if where := findMismatch(pointee(param.Type()), m.param(i), m.param(i).String()); where != "" {
			return nil, fmt.Errorf("the source and the compiled program disagree on %s; give the very file that was compiled", where)
		}
	}
	delete(byName, source.Name())
	return m.call, nil
}

// findMismatch returns the path of the first part of a compiled type that differs from the source, or "".
func findMismatch(source types.Type, compiled reflect.Type, path string) string {
	if sizes.Sizeof(source) != int64(compiled.Size()) {
		return path
	}
	if RingType(source) != "" || compiled.PkgPath() == RingPath {
		return findRingMismatch(source, compiled, path)
	}
	switch source := source.Underlying().(type) {
	case *types.Basic:
		if types.Typ[source.Kind()].Name() == compiled.Kind().String() {
			return ""
		}
	case *types.Array:
		if compiled.Kind() == reflect.Array {
			return findMismatch(source.Elem(), compiled.Elem(), path+"[]")
		}
	case *types.Struct:
		if compiled.Kind() == reflect.Struct && compiled.NumField() == source.NumFields() {
			return findFieldMismatch(source, compiled, path)
		}
	}
	return path
}

func findFieldMismatch(source *types.Struct, compiled reflect.Type, path string) string {
	for i, m := range membersOf(source) {
		field := compiled.Field(i)
		if field.Name != m.Name() || int(field.Offset) != m.offset || string(field.Tag) != source.Tag(i) {
			return path + "." + field.Name
		}
		if where := findMismatch(m.Type(), field.Type, path+"."+field.Name); where != "" {
			return where
		}
	}
	return ""
}

func findRingMismatch(source types.Type, compiled reflect.Type, path string) string {
	name, _, _ := strings.Cut(compiled.Name(), "[")
	switch {
	case compiled.PkgPath() != RingPath || name != RingType(source):
		return path
	case name == "Out":
		// Only a method shows T. With a constant name, the linker keeps just that method.
		emit, _ := compiled.MethodByName("Emit")
		return findMismatch(TypeArgument(source), emit.Type.In(2), path)
	case name == "Table":
		return findMismatch(TypeArgument(source), compiled.Field(0).Type.Elem(), path)
	case name == "Lookup":
		return findMismatch(TypeArgument(source), compiled.Field(0).Type.Elem().Elem(), path)
	}
	return ""
}
