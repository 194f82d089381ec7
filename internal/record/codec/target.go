package codec

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/text/nocopy"
)

// The kinds of target that are not a field of a record.
const (
	keyKind  = schema.Struct + 1 + iota // the key, which is stored like a Text
	keepKind                            // a kept field
)

// keptSlot is the slot number of kept fields, which are stored in Decoder.kept and not in a slot.
const keptSlot = -1

// target is where a value from the wire is stored: a field of a view, the key, the time or a kept field.
type target struct {
	kind      schema.Kind
	required  bool
	eventTime bool         // it is InputSpec.Time, and no field of a view
	tensor    bool         // see schema.Field; its elements have it too
	nullIsNaN bool         // likewise, but an array does not
	anyOf     bool         // see schema.Field
	slot      int          // the view; the key's slot follows the views'
	offset    int          // from the enclosing struct or element; for keepKind, an index into Input.keep
	typ       *schema.Type // nil for a key, a kept field, or an object that paths merely pass through
	fallback  []byte       // the value when absent, unless that is zero
	inherits  int          // 1 + its index in recordsSpec.fields; 0 if no envelope can give its value

	present     *schema.Field    // see schema.Field
	enumNumbers map[string]int32 // by name, if JSON stands for a protobuf enum

	object *object       // of a Struct
	elem   *target       // of an Array, or of a tensor that is one number
	length int           // the most elements
	count  *schema.Field // of an Array, if its length varies
}

// fieldTarget returns the target for f in a view. An array's element is a required field at offset 0.
func fieldTarget(f *schema.Field, slot int) target {
	t := target{kind: f.Type.Kind, required: !f.Optional, slot: slot, offset: f.Offset, typ: f.Type, fallback: f.Default, count: f.Count}
	t.tensor, t.nullIsNaN, t.anyOf = f.Tensor, f.NullIsNaN && t.kind.Float(), f.AnyOf
	t.present = f.Present
	switch {
	case t.kind == schema.Array:
		t.elem, t.length = new(fieldTarget(&schema.Field{Type: f.Type.Elem, Tensor: f.Tensor, NullIsNaN: f.NullIsNaN}, slot)), f.Type.Len
	case f.Tensor:
		t.elem, t.length = &target{kind: t.kind, required: true, tensor: true, nullIsNaN: t.nullIsNaN, slot: slot, typ: f.Type}, 1
	case t.kind == schema.Struct:
		t.object = &object{}
		for _, inner := range f.Type.WireFields() {
			t.object.add([]string{inner.Name}, fieldTarget(inner, slot))
		}
	}
	return t
}

// isIntermediate reports whether t is an object on the path to a field, such as data in data.temp, and no field itself.
func (t *target) isIntermediate() bool { return t.kind == schema.Struct && t.typ == nil }

// wantedValues describes, for errors, what a target of each kind takes, unless that is an integer.
var wantedValues = map[schema.Kind]string{
	schema.Bool:     "true or false (or on or off, 1 or 0)",
	schema.Float32:  "a number",
	schema.Float64:  "a number",
	schema.Text:     "a string",
	schema.Time:     "a time (RFC 3339 or a Unix number)",
	schema.Duration: "a duration (like 1.5s, or whole nanoseconds)",
	schema.Array:    "an array",
	schema.Struct:   "an object",
	keyKind:         "a key (a string or an integer)",
}

func (t *target) wanted() string {
	if t.object != nil && t.object.indexes != nil {
		return "an array or an object"
	}
	return cmp.Or(wantedValues[t.kind], "an integer")
}

// option returns the setting of a topic that asks for t.
func (t *target) option() string {
	switch {
	case t.eventTime:
		return "event_time"
	case t.kind == keyKind:
		return "key"
	case t.kind == keepKind:
		return "keep"
	}
	return "fields"
}

// object is the members that the pipeline uses of one object or map in the payload.
type object struct {
	members    []member
	byName     map[string]int   // nil if there are so few members that a linear search is faster
	byFolded   map[string][]int // the members with each name, as appendFolded writes it
	aliases    map[string][]int // like byFolded, for other names that members answer to; a space in a payload's name counts as _
	floats     []floatMember    // one for each member, or nil if few are floats
	indexes    []indexedMember  // nil unless an array can stand for it
	firstState int              // where its members start in Decoder.memberStates
	initials   [256]bool        // the bytes that may start a member's name, in any letter case
}

// member is one name in an object, and all that its value fills.
type member struct {
	name    string
	targets []target
	slots   []int // the slots of the targets, and of those inside them

	// The name as a sender most likely encodes it, so that it can be matched without being parsed.
	jsonToken, msgpackToken prefix

	// float is the only target, if that is a float with no mark of presence, and there are no caseVariants. This commonest case has a fast path.
	float *target

	// caseVariants are the members whose names differ from this one only in letter case, and that fill other slots.
	// If the payload lacks their exact name, they take this member's value.
	caseVariants []int

	unset []byte // if JSON stands for protobuf, the value that the member has when it is left out; nil if it is then absent

	nearMiss string // for a name of one letter, the error if the payload has only its other case: see [SameName]
}

// prefix is some bytes to look for. The first eight are compared as one word.
type prefix struct {
	word, mask uint64
	rest       string
	size       int
}

func newPrefix(text string) prefix {
	var word [8]byte
	n := copy(word[:], text)
	return prefix{word: le.Uint64(word[:]), mask: 1<<(8*n) - 1, rest: text[n:], size: len(text)}
}

// starts reports whether b starts with p. It may miss one within eight bytes of the end.
func (p *prefix) starts(b []byte) bool {
	return len(b) >= 8 && le.Uint64(b)&p.mask == p.word && len(b) >= p.size && (p.rest == "" || string(b[8:p.size]) == p.rest)
}

// add sends the value at path to t.
func (o *object) add(path []string, t target) {
	i := o.find([]byte(path[0]))
	if i < 0 {
		i = len(o.members)
		o.members = append(o.members, member{name: path[0], jsonToken: newPrefix(jsonToken(path[0])), msgpackToken: newPrefix(msgpackToken(path[0]))})
	}
	m := &o.members[i]
	m.slots = append(m.slots, t.slot)
	if len(path) == 1 {
		m.targets = append(m.targets, t)
		return
	}
	through := slices.IndexFunc(m.targets, func(t target) bool { return t.isIntermediate() })
	if through < 0 {
		through = len(m.targets)
		m.targets = append(m.targets, target{kind: schema.Struct, object: &object{}})
	}
	m.targets[through].object.add(path[1:], t)
}

// finish completes o and the objects inside it. It gives them the member states from index free on, and returns the next free index.
func (o *object) finish(free int) int {
	const searchable = 12
	if len(o.members) > searchable {
		o.byName = make(map[string]int, len(o.members))
	}
	o.byFolded = make(map[string][]int, len(o.members))
	folded := make([]string, len(o.members))
	for i := range o.members {
		folded[i] = string(appendFolded(nil, []byte(o.members[i].name)))
		o.byFolded[folded[i]] = append(o.byFolded[folded[i]], i)
	}
	o.firstState, free = free, free+len(o.members)+1 // Decoder.order needs one more
	for i := range o.members {
		m := &o.members[i]
		if o.byName != nil {
			o.byName[m.name] = i
		}
		o.noteInitial(m.name)
		if isOneLetter(m.name) {
			m.nearMiss = missingBesideOtherCase(m.name)
		}
		o.noteFeature(i, folded[i])
		for _, j := range o.byFolded[folded[i]] {
			if !slices.ContainsFunc(m.slots, func(r int) bool { return slices.Contains(o.members[j].slots, r) }) {
				m.caseVariants = append(m.caseVariants, j)
			}
		}
		if len(m.targets) == 1 && m.targets[0].kind.Float() && m.targets[0].present == nil && m.caseVariants == nil {
			m.float = &m.targets[0]
		}
		for _, t := range m.targets {
			for t.elem != nil {
				t = *t.elem
			}
			if t.object != nil {
				free = t.object.finish(free)
			}
		}
	}
	o.floats, o.indexes = floatMembers(o.members), indexedMembers(o.members)
	return free
}

// appendFolded appends a name in a form that is the same for just the names that strings.EqualFold finds equal to it.
func appendFolded(dst, name []byte) []byte {
	for _, letter := range nocopy.String(name) {
		if 'a' <= letter && letter <= 'z' {
			letter -= 'a' - 'A'
		} else if letter >= utf8.RuneSelf {
			for unicode.SimpleFold(letter) > letter { // it climbs, and then wraps round to the least
				letter = unicode.SimpleFold(letter)
			}
			letter = unicode.SimpleFold(letter)
		}
		dst = utf8.AppendRune(dst, letter)
	}
	return dst
}

// noteFeature lets a payload write a feature with spaces for underscores, which is how LightGBM saves them.
// It would otherwise be a missing value, in silence.
func (o *object) noteFeature(i int, folded string) {
	m := &o.members[i]
	if !strings.Contains(m.name, "_") || !slices.ContainsFunc(m.targets, func(t target) bool { return t.nullIsNaN }) {
		return
	}
	o.addAlias(i, folded)
	o.initials[' '] = true // the name may start with a _
}

func (o *object) addAlias(i int, folded string) {
	if o.aliases == nil {
		o.aliases = map[string][]int{}
	}
	if !slices.Contains(o.aliases[folded], i) {
		o.aliases[folded] = append(o.aliases[folded], i)
	}
}

// underscoreSpaces changes name in place.
func underscoreSpaces(name []byte) []byte {
	for i, c := range name {
		if c == ' ' {
			name[i] = '_'
		}
	}
	return name
}

func (o *object) noteInitial(name string) {
	first, _ := utf8.DecodeRuneInString(name + `"`) // in JSON, that is how an empty one starts
	for letter := unicode.SimpleFold(first); ; letter = unicode.SimpleFold(letter) {
		if o.initials[string(letter)[0]] = true; letter == first {
			return
		}
	}
}

// find returns the index of the member with exactly this name, or -1.
func (o *object) find(name []byte) int {
	if o.byName != nil {
		if i, found := o.byName[string(name)]; found {
			return i
		}
		return -1
	}
	for i := range o.members {
		if o.members[i].name == string(name) {
			return i
		}
	}
	return -1
}
