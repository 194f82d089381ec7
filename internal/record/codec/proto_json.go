package codec

import "slices"

// A run on files reads a protobuf topic from JSON. The JSON reader then follows the message where protobuf's own JSON
// differs from plain JSON: it leaves out zeros, gives a field either of two names, and writes an enum as its name.

// followMessage must come after compileFields.
func (in *Input) followMessage(m *ProtoMessage, records string) error {
	if in.records != nil {
		path, err := m.recordsPath(records)
		if err != nil {
			return err
		}
		in.records.envelopes.root.followMessage(m)
		m = path[len(path)-1].message
	}
	in.root.followMessage(m)
	return nil
}

func (o *object) followMessage(message *ProtoMessage) {
	for i := range o.members {
		m := &o.members[i]
		f := message.named(m.name)
		if f == nil {
			continue
		}
		for _, name := range []string{f.name, f.desc.JSONName()} {
			o.addAlias(i, string(appendFolded(nil, []byte(name))))
			o.noteInitial(name)
		}
		if f.fallback != nil || !f.presence && !slices.ContainsFunc(m.targets, func(t target) bool { return f.zeroIsNoneFor(&t) }) {
			packed, _ := new(protoScanner).packField(nil, f, f.fallback, 0) // a zero or a default always converts
			m.unset, _ = msgpackToJSON(nil, packed, 0)
		}
		for j := range m.targets {
			m.targets[j].followField(f, false)
		}
	}
}

// followField is for a target that reads f, or one element of f.
func (t *target) followField(f *protoField, element bool) {
	switch list := f.repeated && !element; {
	case list && t.elem != nil:
		t.elem.followField(f, true)
	case list && t.object != nil: // its members are keys or indexes
		if f.isMap {
			f = &f.message.fields[1]
		}
		for _, m := range t.object.members {
			for j := range m.targets {
				m.targets[j].followField(f, true)
			}
		}
	case f.message != nil && t.object != nil:
		t.object.followMessage(f.message)
	case f.enum != nil:
		t.enumNumbers = f.enum.numbers
	}
}

// fillUnset gives m the value that its field has when it is not on the wire.
func (d *Decoder) fillUnset(m *member, base int) *Error {
	buf := d.buf
	d.buf = m.unset
	_, err := d.fillJSON(m, base, 0, 0)
	d.buf = buf
	return err
}
