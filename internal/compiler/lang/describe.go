package lang

import (
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ringbus/ringbus/internal/record/schema"
)

func (c *checker) describeKernels() {
	for _, k := range c.Kernels {
		k.Size = int(sizes.Sizeof(k.Type))
		if k.Size > maxRecordBytes {
			c.errorf(k.Type.Obj().Pos(), "the parameters of %s take %d bytes, over the limit of %s; put data in a ring.Table", k.Name, k.Size, mebibytes(maxRecordBytes))
		}
		handlers := c.describeHandlers(k)
		c.describeFields(k, handlers)
		c.describeLogs(k, handlers)
		c.findProbes(k)
		c.checkLinks(k)
	}
}

// portOf returns the input port that a method stands for. OnTrade is one; Once is not.
func portOf(method string) (port string, ok bool) {
	rest, ok := strings.CutPrefix(method, "On")
	first, _ := utf8.DecodeRuneInString(rest)
	return snakeCase(rest), ok && (unicode.IsUpper(first) || unicode.IsDigit(first))
}

// describeHandlers fills in k's inputs, state and Tick, and returns their functions.
func (c *checker) describeHandlers(k *Kernel) []*function {
	var handlers []*function
	var state types.Type // the state argument of handlers[0]
	declared := false
	ports := map[string]string{}
	for method := range k.Type.Methods() {
		port, isInput := portOf(method.Name())
		if !isInput && method.Name() != "Tick" {
			continue
		}
		declared = declared || isInput
		own, in, ok := c.handlerParameters(k, method, isInput)
		if !ok {
			continue
		}
		if handlers = append(handlers, c.functions[method]); len(handlers) == 1 {
			state = own
		} else if !types.Identical(state, own) {
			c.errorf(method.Pos(), "%s takes %s but %s takes %s; give every handler of a kernel the same state argument, named _ where it is unused",
				method.Name(), c.stateString(own), handlers[0].obj.Name(), c.stateString(state))
		}
		k.add(c.functions[method].Features)
		k.ReadsTime = k.callsNow
		if !isInput {
			k.Tick, k.Ticks = method, true
			continue
		}
		c.claimName(ports, port, method)
		params := Parameters(method)
		writes := c.functions[method].writesTo(params[len(params)-1])
		k.Inputs = append(k.Inputs, Input{Name: port, Record: c.record(in, method.Pos())})
		k.Handlers = append(k.Handlers, InputHandler{Method: method, Writes: writes})
	}
	if !declared {
		c.errorf(k.Type.Obj().Pos(), "%s has no input; add a method like func (k *%[1]s) OnReading(c *ring.Context, in *Reading)", k.Name)
	}
	if state != nil {
		k.State = c.layout(state)
	}
	return handlers
}

func (c *checker) stateString(state types.Type) string {
	if state == nil {
		return "no state"
	}
	return "the state *" + c.typeString(state)
}

// handlerParameters returns the types that a handler's state and message point to. Either may be nil.
func (c *checker) handlerParameters(k *Kernel, method *types.Func, isInput bool) (state, in types.Type, ok bool) {
	var targets []types.Type
	for param := range method.Signature().Params().Variables() {
		targets = append(targets, pointee(param.Type()))
	}
	unfit := func(t types.Type) bool { return t == nil || RingType(t) == "Context" || c.kernelTypes[t] != nil }
	if len(targets) > 1 && RingType(targets[0]) == "Context" && !slices.ContainsFunc(targets[1:], unfit) && method.Signature().Results().Len() == 0 {
		switch {
		case isInput && len(targets) == 3:
			return targets[1], targets[2], true
		case isInput && len(targets) == 2:
			return nil, targets[1], true
		case len(targets) == 2:
			return targets[1], nil, true
		}
	}
	if isInput {
		c.errorf(method.Pos(), "a handler is written func (k *%s) %s(c *ring.Context, s *State, in *Message), with no result; a stateless one leaves s out", k.Name, method.Name())
	} else {
		c.errorf(method.Pos(), "Tick is written func (k *%s) Tick(c *ring.Context, s *State), with no result", k.Name)
	}
	return nil, nil, false
}

// claimName records in owners that obj has a name in pipelines, and refuses it if another object has that name.
func (c *checker) claimName(owners map[string]string, name string, obj types.Object) {
	if owner, taken := owners[name]; taken {
		c.errorf(obj.Pos(), "%s and %s are both named %q in a pipeline; rename one", owner, obj.Name(), name)
	}
	owners[name] = obj.Name()
}

// record describes the type of a port's messages.
func (c *checker) record(t types.Type, pos token.Pos) *schema.Type {
	record := c.layout(t)
	onWire := func(f schema.Field) bool { return f.Name != "" || f.Deleted }
	switch {
	case record.Kind != schema.Struct:
		c.errorf(pos, "a message is a struct, not %s; declare one like struct{ Value %[1]s `json:\"value\"` }", c.typeString(t))
	case len(record.Fields) > 0 && !slices.ContainsFunc(record.Fields, onWire):
		c.errorf(pos, "no field of the message %s is on the wire; start their names with capital letters", record)
	case record.Size > maxRecordBytes:
		c.errorf(pos, "the message %s takes %d bytes, over the limit of %s; send it in parts", record, record.Size, mebibytes(maxRecordBytes))
	}
	return record
}

// describeFields sorts the fields of k's struct into outputs, tables, lookups and parameters.
func (c *checker) describeFields(k *Kernel, handlers []*function) {
	fields, reached := k.Type.Underlying().(*types.Struct), reachable(handlers)
	var params []member
	ports, tables := map[string]string{}, map[string]string{}
	for i, m := range membersOf(fields) {
		switch {
		case RingType(m.Type()) == "Out":
			m.tags = c.readTags(m.Var, fields.Tag(i), "a port", "max")
			out := Output{Name: snakeCase(m.Name()), Offset: m.offset, Record: c.record(TypeArgument(m.Type()), m.Pos()), MaxEmits: c.emitBound(m, handlers)}
			out.Rekeys = slices.ContainsFunc(reached, func(f *function) bool { return slices.Contains(f.rekeys, m.Var) })
			counter := &emitCounter{checker: c, port: m.Var, known: map[*function]int{}}
			out.OnTick = k.Ticks && (counter.function(c.functions[k.Tick]) > 0 || counter.loop.IsValid())
			c.claimName(ports, out.Name, m.Var)
			k.Outputs = append(k.Outputs, out)
		case RingType(m.Type()) == "Table":
			m.tags = c.readTags(m.Var, fields.Tag(i), "a table")
			table := Table{Name: cmp.Or(m.tags.name, snakeCase(m.Name())), Offset: m.offset, Elem: c.layout(TypeArgument(m.Type())).Kind, MaxCols: shortestDot(m.Var, reached)}
			c.claimName(tables, table.Name, m.Var)
			k.Tables = append(k.Tables, table)
		case RingType(m.Type()) == "Lookup":
			m.tags = c.readTags(m.Var, fields.Tag(i), "a lookup")
			lookup := c.describeLookup(m)
			c.claimName(tables, lookup.Name, m.Var)
			k.Lookups = append(k.Lookups, lookup)
		default:
			m.tags = c.readTags(m.Var, fields.Tag(i), "a parameter", "default", "min", "max", "len")
			params = append(params, m)
		}
	}
	k.Params = c.describeParams(params, fieldDocs(k.syntax))
}

func fieldDocs(syntax *ast.StructType) map[string]string {
	docs := map[string]string{}
	for _, field := range syntax.Fields.List {
		for _, name := range field.Names {
			docs[name.Name] = strings.Join(strings.Fields(cmp.Or(field.Doc.Text(), field.Comment.Text())), " ")
		}
	}
	return docs
}

// emitBound returns the most emits on a port for one message: the max in its tag, or else the most on any path through the handlers.
func (c *checker) emitBound(port member, handlers []*function) int {
	most := 1 // so that even a port that never emits has a ring with room
	counter := &emitCounter{checker: c, port: port.Var, known: map[*function]int{}}
	for _, handler := range handlers {
		most = max(most, counter.function(handler))
	}
	if stated, ok := port.tags.ring["max"]; ok {
		n, err := strconv.Atoi(stated)
		if err != nil || n < 1 || n > maxEmits {
			c.errorf(port.Pos(), "max=%s: write the most that one message emits on %s, from 1 to %d", stated, port.Name(), maxEmits)
		}
		c.overrun[port.Var] = counter.loop.IsValid() || most > n
		return n
	}
	if counter.loop.IsValid() {
		c.errorf(counter.loop, "this loop emits on %s; state the most emits for one message by tagging that field `ring:\"max=N\"`", port.Name())
	} else if most > maxEmits {
		c.errorf(port.Pos(), "one message can emit on %s more than %d times; emit less, or tag the field `ring:\"max=N\"`", port.Name(), maxEmits)
	}
	return most
}

func shortestDot(table *types.Var, reached []*function) int {
	shortest := 0
	for _, f := range reached {
		for _, d := range f.dots {
			if d.table == table && (shortest == 0 || d.length < shortest) {
				shortest = d.length
			}
		}
	}
	return shortest
}

func (c *checker) describeParams(members []member, docs map[string]string) []Param {
	for i := range members {
		m := &members[i]
		if _, counts := m.tags.ring["len"]; !counts && (!m.Exported() || m.tags.hidden) {
			c.errorf(m.Pos(), "nothing can set %s, since a kernel's struct is read-only; export it as a parameter, or move it to the handlers' state", m.Name())
			m.tags = tags{hidden: true}
			continue
		}
		// Only a default makes a parameter optional.
		m.tags.name, m.tags.omitEmpty = cmp.Or(m.tags.name, snakeCase(m.Name())), false
		if !m.Exported() {
			m.tags.name = ""
		}
	}
	var params []Param
	fields := c.fields(members)
	for i, f := range fields {
		p := Param{Field: f, Doc: docs[f.GoName]}
		for _, b := range members[i].tags.bounds {
			if err := p.addBound(b, fields); err != nil {
				c.errorf(members[i].Pos(), "%s=%s of %s: %v", b.side, b.text, f.GoName, err)
			}
		}
		c.checkBoundsAgree(members[i], &p)
		if f.Name != "" {
			params = append(params, p)
		}
	}
	return params
}

// addBound records a bound that is a literal or one of the kernel's other parameters.
func (p *Param) addBound(b bound, params []schema.Field) error {
	if kind := p.Type.Kind; p.Name == "" || kind == schema.Bool || kind == schema.Text || kind == schema.Array || kind == schema.Struct {
		return errors.New("only a parameter that is a number, a duration or a time has bounds")
	}
	literal, param := &p.Min, &p.MinParam
	if b.side == "max" {
		literal, param = &p.Max, &p.MaxParam
	}
	slot, text := literal, b.text
	at := slices.IndexFunc(params, func(other schema.Field) bool {
		return other.Name != "" && other.Name != p.Name && (other.Name == text || other.GoName == text)
	})
	if at >= 0 {
		if other := params[at]; other.Type.Kind != p.Type.Kind {
			return fmt.Errorf("%s is %s, not %s; give both one type", other.GoName, other.Type, p.Type)
		}
		slot, text = param, params[at].Name
	} else if _, err := schema.Parse(p.Type, text); err != nil {
		return fmt.Errorf("it names no other parameter, and %w", err)
	}
	if *slot != "" {
		return fmt.Errorf("it already has %s=%s; keep one value and one parameter at most", b.side, *slot)
	}
	*slot = text
	return nil
}

// literal returns the value of p.Min or p.Max, or nil if it is empty.
func (p *Param) literal(bound string) []byte {
	if bound == "" {
		return nil
	}
	value, _ := schema.Parse(p.Type, bound) // addBound has checked it
	return value
}

// above reports whether a > b, where nil is no value.
func (p *Param) above(a, b []byte) bool {
	return a != nil && b != nil && schema.Compare(p.Type, a, b) > 0
}

// checkBoundsAgree refuses literal bounds that no value meets, or that the default does not.
func (c *checker) checkBoundsAgree(m member, p *Param) {
	switch least, most := p.literal(p.Min), p.literal(p.Max); {
	case p.above(least, most):
		c.errorf(m.Pos(), "%s has min=%s above max=%s", p.GoName, p.Min, p.Max)
	case p.above(least, p.Default):
		c.errorf(m.Pos(), "the default of %s is below its min=%s", p.GoName, p.Min)
	case p.above(p.Default, most):
		c.errorf(m.Pos(), "the default of %s is above its max=%s", p.GoName, p.Max)
	}
}
