package codec

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// protoScanner finds the values of a message's fields. Nothing is converted until the whole message
// has been scanned, since a later occurrence replaces a field or its oneof, or is merged into it.
type protoScanner struct {
	frames []*protoFrame // one for each depth of nesting
}

// protoFrame is the values of one message. It is valid until the next scan at its depth.
type protoFrame struct {
	cells       []protoCell
	first, next uint64 // this scan's stamps run from first to just below next, so cells need no clearing
}

type protoCell struct {
	stamp uint64 // the frame's first, plus the index of the field that the cell holds
	value []byte
	end   int // of a repeated value in the message, or -1 once value is a copy
}

// frame returns the frame of a depth, with n empty cells.
func (s *protoScanner) frame(depth, n int) *protoFrame {
	for len(s.frames) <= depth {
		s.frames = append(s.frames, &protoFrame{next: 1})
	}
	frame := s.frames[depth]
	if len(frame.cells) <= n { // a read with no field still looks at cell 0
		frame.cells = make([]protoCell, n+1)
	}
	frame.first, frame.next = frame.next, frame.next+uint64(n)
	return frame
}

func (frame *protoFrame) get(cell, index int) (value []byte, set bool) {
	if c := &frame.cells[cell]; c.stamp == frame.first+uint64(index) {
		return c.value, true
	}
	return nil, false
}

func (frame *protoFrame) put(cell, index int, value []byte) {
	c := &frame.cells[cell]
	c.stamp, c.value = frame.first+uint64(index), value
}

// valueOf returns a field's value, which is empty if it is not set.
func (frame *protoFrame) valueOf(f *protoField) []byte {
	value, _ := frame.get(f.cell, f.index)
	return value
}

// scan splits the message b, which lies inside depth others.
func (s *protoScanner) scan(m *ProtoMessage, b []byte, depth int) (*protoFrame, *Error) {
	if depth >= maxDepth-1 { // a kept message must fit its carrier, with a list inside it
		return nil, tooDeep()
	}
	frame := s.frame(depth, len(m.fields))
	for i := 0; i < len(b); {
		number, wire, value, size := nextProtoField(b[i:])
		if size < 0 {
			return nil, badProto(m, b[i:])
		}
		switch f := m.withNumber(number); {
		case f == nil:
		case wire != f.wire && (wire != protowire.BytesType || !f.packable()):
			// Protobuf's libraries skip such a field, which then reads as zero.
			return nil, refuseField(WrongType, "has wire type %d, but %s; does the sender use this message?", wire, f.declaration()).in(f.name)
		case f.repeated:
			frame.addElements(f, b, i, i+size)
		case f.message == nil:
			frame.put(f.cell, f.index, value)
		default:
			if err := frame.merge(f, value); err != nil {
				return nil, err.in(f.name)
			}
		}
		i += size
	}
	return frame, nil
}

// addElements adds the occurrence b[start:end] to a repeated field.
func (frame *protoFrame) addElements(f *protoField, b []byte, start, end int) {
	c := &frame.cells[f.cell]
	earlier, set := frame.get(f.cell, f.index)
	if set && c.end != start {
		c.join(b[start:end])
		return
	}
	frame.put(f.cell, f.index, b[start-len(earlier):end])
	c.end = end
}

// merge adds an occurrence to a field that is a message. To merge two messages is to join their bytes.
func (frame *protoFrame) merge(f *protoField, value []byte) *Error {
	c := &frame.cells[f.cell]
	earlier, set := frame.get(f.cell, f.index)
	if !set {
		frame.put(f.cell, f.index, value)
		c.end = 0
		return nil
	}
	if c.end < 0 { // it has been checked
		earlier = nil
	}
	for _, part := range [...][]byte{earlier, value} { // or else one could complete a field that the other cuts short
		for len(part) > 0 {
			_, _, _, size := nextProtoField(part)
			if size < 0 {
				return badProto(f.message, part)
			}
			part = part[size:]
		}
	}
	c.join(value)
	return nil
}

// join allocates, but only for occurrences that lie apart, which libraries do not write.
func (c *protoCell) join(more []byte) {
	if c.end >= 0 {
		c.value = slices.Clip(c.value)
	}
	c.value, c.end = append(c.value, more...), -1
}

// secondsAndNanos reads a Timestamp or a Duration.
func (s *protoScanner) secondsAndNanos(m *ProtoMessage, b []byte, depth int) (seconds, nanos int64, err *Error) {
	frame, err := s.scan(m, b, depth)
	if err != nil {
		return 0, 0, err
	}
	seconds, nanos = int64(m.fields[0].bitsOf(frame.valueOf(&m.fields[0]))), int64(m.fields[1].bitsOf(frame.valueOf(&m.fields[1])))
	const yearOne, year10000 = -62135596800, 253402300800
	valid := yearOne <= seconds && seconds < year10000 && 0 <= nanos && nanos < 1e9
	if m.form == durationMessage {
		valid = -1e9 < nanos && nanos < 1e9 && (seconds >= 0 && nanos >= 0 || seconds <= 0 && nanos <= 0)
	}
	if !valid {
		return 0, 0, refuseField(OutOfRange, "has %d seconds and %d nanos, which is not a valid %s", seconds, nanos, m)
	}
	return seconds, nanos, nil
}

// duration reads a Duration as nanoseconds.
func (s *protoScanner) duration(m *ProtoMessage, b []byte, depth int) (int64, *Error) {
	seconds, nanos, err := s.secondsAndNanos(m, b, depth)
	if total := seconds*1e9 + nanos; total/1e9 == seconds && total%1e9 == nanos {
		return total, err
	}
	return 0, refuseField(OutOfRange, "has %d seconds, but a duration is at most 292 years", seconds)
}
