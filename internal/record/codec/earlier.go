package codec

import (
	"bytes"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// ReadsOtherwise reports whether the releases before revision 3 of the planner's rules may have made other records of a
// payload: they may have read one otherwise, taken one that is now refused, or refused one that is now taken.
// A durable pipeline asks before it replays their log. It allocates, and errs towards true.
//
// Each path of the decoder that those releases lacked sets Decoder.readsOtherwise. None of them is a fast path.
func (in *Input) ReadsOtherwise(payload []byte) bool {
	if in.root.hasIndex() {
		return true
	}
	d, slots := in.NewDecoder(), in.NewSlots()
	keptNaN := func(value []byte) bool { return value != nil && !bytes.Equal(appendStrictJSON(nil, value), value) }
	for d.Reset(payload); d.More() && !d.readsOtherwise; {
		if d.Next(slots) == nil && (len(d.Key()) > ring.MaxText || in.format == JSON && slices.ContainsFunc(d.kept, keptNaN)) {
			return true
		}
	}
	return d.readsOtherwise
}

// hasIndex reports whether a path through o, which may be nil, has a number, and so may lead into an array.
func (o *object) hasIndex() bool {
	return o != nil && slices.ContainsFunc(o.members, func(m member) bool {
		return strings.Trim(m.name, "0123456789") == "" || slices.ContainsFunc(m.targets, func(t target) bool { return t.object.hasIndex() })
	})
}
