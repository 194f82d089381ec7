package codec

import (
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// The slot after the views' holds the key, and then the event time.
const (
	keySize  = 1 + ring.MaxKey
	timeSize = 8
)

// timeTarget returns the target that decodes the event time into the given slot.
func timeTarget(slot int) target {
	return target{kind: schema.Time, typ: schema.Scalar(schema.Time), required: true, eventTime: true, slot: slot, offset: keySize}
}

// timeField is a field of a view that holds the event time, so that the payload's value is parsed only once.
type timeField struct {
	path         string // in the payload, for errors
	slot, offset int
	typ          *schema.Type // a Time, or an integer that is a Unix number
}

func holdsTime(k schema.Kind) bool { return k == schema.Time || k.Signed() || k.Unsigned() }

// findDeclaredTime returns a view's field that has the path of the event time, or nil. It makes that field required.
func findDeclaredTime(uses []fieldUse) *timeField {
	i := slices.IndexFunc(uses, func(use fieldUse) bool { return use.target.eventTime })
	if i < 0 {
		return nil
	}
	path := uses[i].path
	for j := range uses[:i] { // the views' fields come first
		use := &uses[j]
		if len(use.path) > len(path) || !slices.Equal(use.path, path[:len(use.path)]) {
			continue
		}
		if offset, typ := use.target.requireTime(path[len(use.path):]); typ != nil {
			return &timeField{strings.Join(path, "."), use.target.slot, offset, typ}
		}
	}
	return nil
}

// requireTime follows a path from t. If that ends at a field that can hold a time, it makes each target
// on the way required, and returns the field's offset and type. Otherwise the type is nil.
func (t *target) requireTime(path []string) (offset int, typ *schema.Type) {
	switch {
	case len(path) == 0 && holdsTime(t.kind):
		typ = t.typ
	case len(path) > 0 && t.kind == schema.Struct:
		if i := t.object.find([]byte(path[0])); i >= 0 {
			offset, typ = t.object.members[i].targets[0].requireTime(path[1:])
		}
	}
	t.required = t.required || typ != nil
	return t.offset + offset, typ
}

// requiredTime stands for an event time in errors.
var requiredTime = timeTarget(0)

// timeCopier is a reader that takes the event time from a view's field. Other inputs do not pay for that step.
type timeCopier struct {
	reader
	from timeField
}

func (r *timeCopier) next(d *Decoder) *Error {
	if err := r.reader.next(d); err != nil {
		return err
	}
	dst, src := d.slots[len(d.slots)-1][keySize:], d.slots[r.from.slot][r.from.offset:]
	if r.from.typ.Kind == schema.Time {
		le.PutUint64(dst, le.Uint64(src))
		return nil
	}
	v, negative := integerIn(src, r.from.typ)
	if err := d.setUnix(dst, &requiredTime, v, negative); err != nil {
		return err.in(r.from.path)
	}
	return nil
}
