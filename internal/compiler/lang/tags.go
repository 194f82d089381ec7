package lang

import (
	"go/types"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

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
