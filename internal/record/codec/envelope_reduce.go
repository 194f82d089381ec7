package codec

import (
	"bytes"
	"slices"
)

// LargeEnvelope is the size above which an envelope is not repeated whole for each of its records.
const LargeEnvelope = 4 << 10

// Reduced returns e if it is nil or has at most so many bytes. Otherwise it returns an envelope with only
// the values that in reads, which gives its records the same fields. Only one goroutine may call it for an envelope.
func (e *Envelope) Reduced(in *Input, above int) *Envelope {
	if e.Size() <= above || in.records == nil || in.format != e.format || e.format == Protobuf {
		return e
	}
	if e.reduced == nil {
		e.reduced = e
		if d := in.records.envelopes.NewDecoder(); d.locateRecords(e.AppendWith(nil, NewBatch(e.format))) != nil {
			if records := d.locateRecords(d.keptObject(d.in.root)); records != nil {
				from := cap(d.buf) - cap(records)
				e.reduced = &Envelope{format: e.format, head: d.buf[:from], tail: d.buf[from+len(records):]}
			}
		}
	}
	return e.reduced
}

// locateRecords has a decoder of envelopes read one. It returns the value at the records' path, or nil.
func (d *Decoder) locateRecords(envelope []byte) []byte {
	if d.Reset(envelope); !d.More() || d.Next(nil) != nil {
		return nil
	}
	return d.kept[len(d.kept)-1]
}

// keptObject writes o with the values that were kept of the last envelope. An index becomes a member of that name.
func (d *Decoder) keptObject(o *object) []byte {
	token := jsonToken
	if d.in.format == MsgPack {
		token = msgpackToken
	}
	var members [][]byte
	for _, m := range o.members {
		var value []byte
		if i := slices.IndexFunc(m.targets, func(t target) bool { return t.kind == keepKind }); i >= 0 {
			value = d.kept[m.targets[i].offset]
		} else {
			value = d.keptObject(m.targets[0].object)
		}
		if value != nil {
			members = append(members, append([]byte(token(m.name)), value...))
		}
	}
	if d.in.format == MsgPack {
		return append(appendMapHead(nil, len(members)), slices.Concat(members...)...)
	}
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}"))
}
