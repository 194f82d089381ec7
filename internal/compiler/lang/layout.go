package lang

import (
	"cmp"
	"go/types"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/ringbus/ringbus/internal/record/schema"
)

var basicKinds = map[types.BasicKind]schema.Kind{
	types.Bool: schema.Bool, types.Float32: schema.Float32, types.Float64: schema.Float64,
	types.Int: schema.Int64, types.Int8: schema.Int8, types.Int16: schema.Int16, types.Int32: schema.Int32, types.Int64: schema.Int64,
	types.Uint: schema.Uint64, types.Uint8: schema.Uint8, types.Uint16: schema.Uint16, types.Uint32: schema.Uint32, types.Uint64: schema.Uint64,
}

var ringKinds = map[string]schema.Kind{"Text": schema.Text, "Time": schema.Time, "Duration": schema.Duration}

// layout describes a type that the allow-list has accepted as a value.
func (c *checker) layout(t types.Type) *schema.Type {
	t = types.Unalias(t)
	if kind, ok := ringKinds[RingType(t)]; ok {
		return schema.Scalar(kind)
	}
	if known := c.layouts[t]; known != nil {
		return known
	}
	layout := &schema.Type{Size: int(sizes.Sizeof(t))}
	if named, ok := t.(*types.Named); ok {
		layout.Name = named.Obj().Name()
	}
	switch u := t.Underlying().(type) {
	case *types.Basic:
		layout.Kind, layout.Name = basicKinds[u.Kind()], cmp.Or(layout.Name, u.Name())
	case *types.Array:
		layout.Kind, layout.Len, layout.Elem = schema.Array, int(u.Len()), c.layout(u.Elem())
	case *types.Struct:
		members := membersOf(u)
		for i := range members {
			members[i].tags = c.readTags(members[i].Var, u.Tag(i), "a field of a message", "default", "len", "present", deletedTag)
		}
		layout.Kind, layout.Fields = schema.Struct, c.fields(members)
	}
	c.layouts[t] = layout
	return layout
}

// member is a struct's field with its offset and tags, from which a schema.Field is made.
type member struct {
	*types.Var
	offset int
	tags   tags
}

func membersOf(s *types.Struct) []member {
	vars := slices.Collect(s.Fields())
	members := make([]member, len(vars))
	for i, offset := range sizes.Offsetsof(vars) {
		members[i] = member{Var: vars[i], offset: int(offset)}
	}
	return members
}

// fields describes the members of one struct, in order.
func (c *checker) fields(members []member) []schema.Field {
	fields := make([]schema.Field, len(members))
	owners := map[string]string{}
	for i, m := range members {
		f := c.field(m)
		if owner, taken := owners[f.Name]; taken && f.Name != "" {
			c.errorf(m.Pos(), "%s and %s are both named %q; give one another json tag", owner, f.GoName, f.Name)
		}
		fields[i], owners[f.Name] = f, f.GoName
	}
	for i, m := range members {
		if array, ok := m.tags.ring["len"]; ok {
			c.linkCount(m, &fields[i], fields, array)
		}
		if value, ok := m.tags.ring["present"]; ok {
			c.linkPresent(m, &fields[i], fields, value)
		}
	}
	return fields
}

func (c *checker) field(m member) schema.Field {
	f := schema.Field{GoName: m.Name(), Offset: m.offset, Type: c.layout(m.Type())}
	_, counts := m.tags.ring["len"]
	_, marksPresence := m.tags.ring["present"]
	literal, hasDefault := m.tags.ring["default"]
	if !m.Exported() && m.tags.name != "" {
		c.errorf(m.Pos(), "%s has a json tag but is not exported; start its name with a capital letter", m.Name())
	}
	if _, f.Deleted = m.tags.ring[deletedTag]; f.Deleted && f.Type.Kind != schema.Bool {
		c.errorf(m.Pos(), "%s says whether its key was deleted, so it must be a bool, not %s", m.Name(), f.Type)
	}
	if counts || marksPresence || f.Deleted || m.tags.hidden || !m.Exported() {
		if hasDefault {
			c.errorf(m.Pos(), "%s is not on the wire, so a default would never apply; remove default=", m.Name())
		}
		return f
	}
	f.Name, f.Optional = cmp.Or(m.tags.name, m.Name()), m.tags.omitEmpty || hasDefault
	if hasDefault {
		var err error
		if f.Default, err = schema.ParseDefault(f.Type, literal); err != nil {
			c.errorf(m.Pos(), "the default of %s: %v", m.Name(), err)
		}
	}
	return f
}

// linkCount makes count the field that holds the used length of an array in the same struct, whose Go name is array.
func (c *checker) linkCount(m member, count *schema.Field, fields []schema.Field, array string) {
	at := slices.IndexFunc(fields, func(f schema.Field) bool { return f.GoName == array && f.Type.Kind == schema.Array })
	kind := count.Type.Kind
	switch {
	case !kind.Signed() && !kind.Unsigned():
		c.errorf(m.Pos(), "%s holds a length, so it must be an integer, not %s", m.Name(), count.Type)
	case at < 0:
		c.errorf(m.Pos(), "len=%s names no array in this struct; write the Go name of an array field", array)
	case fields[at].Count != nil:
		c.errorf(m.Pos(), "%s already holds the length of %s; keep one of the two", fields[at].Count.GoName, array)
	case uint64(fields[at].Type.Len) > maxValueOf(count.Type):
		c.errorf(m.Pos(), "%s cannot count to %d, the length of %s; use a wider integer than %s", m.Name(), fields[at].Type.Len, array, count.Type)
	default:
		fields[at].Count = count
	}
}

// linkPresent makes flag the field that says whether another in the same struct, whose Go name is value, is on the wire.
func (c *checker) linkPresent(m member, flag *schema.Field, fields []schema.Field, value string) {
	at := slices.IndexFunc(fields, func(f schema.Field) bool { return f.GoName == value && f.Name != "" })
	switch {
	case flag.Type.Kind != schema.Bool:
		c.errorf(m.Pos(), "%s says whether a field is present, so it must be a bool, not %s", m.Name(), flag.Type)
	case flag.Deleted:
		c.errorf(m.Pos(), "%s has both present= and %s; give each a bool of its own", m.Name(), deletedTag)
	case at < 0:
		c.errorf(m.Pos(), "present=%s names no field of this struct that is on the wire; write the Go name of one", value)
	case fields[at].Present != nil:
		c.errorf(m.Pos(), "%s already says whether %s is present; keep one of the two", fields[at].Present.GoName, value)
	default:
		fields[at].Present, fields[at].Optional = flag, true
	}
}

func maxValueOf(integer *schema.Type) uint64 {
	most := ^uint64(0) >> (64 - 8*integer.Size)
	if integer.Kind.Signed() {
		return most >> 1
	}
	return most
}

// tagSyntax is the form that [reflect.StructTag] reads. It silently ignores any other.
var tagSyntax = regexp.MustCompile(`^( *[^\s:",]+:"([^"\\]|\\.)*")* *$`)

// deletedTag is the one ring option that has no value.
const deletedTag = "deleted"

// tags is what a field's json and ring tags say.
type tags struct {
	name      string // from the json tag; empty if it gives none
	hidden    bool   // json:"-"
	omitEmpty bool
	ring      map[string]string
	bounds    []bound // every min= and max=, which a parameter may repeat
}

type bound struct{ side, text string }

// readTags parses the tag of a field. role names the field in messages; allowed is its ring options.
func (c *checker) readTags(field *types.Var, tag, role string, allowed ...string) tags {
	t := tags{ring: map[string]string{}}
	if !tagSyntax.MatchString(tag) {
		c.errorf(field.Pos(), "the tag of %s is malformed; write it like `json:\"name\" ring:\"default=1,min=0\"`", field.Name())
		return t
	}
	c.readJSONTag(&t, field, reflect.StructTag(tag).Get("json"))
	for option := range strings.SplitSeq(reflect.StructTag(tag).Get("ring"), ",") {
		key, value, hasValue := strings.Cut(option, "=")
		key = strings.TrimSpace(key)
		_, repeated := t.ring[key]
		switch {
		case key == "" && !hasValue:
		case len(allowed) == 0:
			c.errorf(field.Pos(), "%s takes no ring tag; remove it from %s", role, field.Name())
		case !slices.Contains(allowed, key) || hasValue == (key == deletedTag):
			c.errorf(field.Pos(), "%s has the ring option %q; %s takes %s", field.Name(), option, role, optionList(allowed))
		case slices.Contains(allowed, "min") && (key == "min" || key == "max"):
			t.bounds = append(t.bounds, bound{key, strings.TrimSpace(value)})
		case repeated:
			c.errorf(field.Pos(), "%s has the ring option %s= twice; keep one", field.Name(), key)
		default:
			t.ring[key] = strings.TrimSpace(value)
		}
	}
	return t
}

func optionList(keys []string) string {
	return strings.Replace(strings.Join(keys, "=, ")+"=", deletedTag+"=", deletedTag, 1)
}

func (c *checker) readJSONTag(t *tags, field *types.Var, tag string) {
	if t.hidden = tag == "-"; t.hidden {
		return
	}
	name, options, _ := strings.Cut(tag, ",")
	t.name = name
	for option := range strings.SplitSeq(options, ",") {
		switch strings.TrimSpace(option) {
		case "":
		case "omitempty", "omitzero":
			t.omitEmpty = true
		default:
			c.errorf(field.Pos(), "%s has the json option %q; kernels know only omitempty", field.Name(), option)
		}
	}
}

// snakeCase turns OrderBook into order_book, HTTPStatus into http_status and UserIDs into user_ids.
func snakeCase(name string) string {
	runes := []rune(name)
	lowerAt := func(i int) bool { return i < len(runes) && unicode.IsLower(runes[i]) }
	var b strings.Builder
	for i, r := range runes {
		if i > 0 && unicode.IsUpper(r) && runes[i-1] != '_' {
			plural := lowerAt(i+1) && runes[i+1] == 's' && !lowerAt(i+2)
			if !unicode.IsUpper(runes[i-1]) || lowerAt(i+1) && !plural {
				b.WriteByte('_')
			}
		}
		b.WriteRune(unicode.ToLower(r))
	}
	return b.String()
}
