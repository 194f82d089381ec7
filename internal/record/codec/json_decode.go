package codec

import (
	"unicode/utf8"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// jsonRecord decodes the record at i and returns its end.
func (d *Decoder) jsonRecord(i int) (int, *Error) {
	c := peek(d.buf, i)
	if c == '{' {
		return d.jsonObject(d.in.root, 0, i, 1)
	}
	if c == '[' && d.in.root.indexes != nil {
		return d.jsonIndexed(d.in.root, 0, i, 1)
	}
	if bare := d.in.bare; bare != nil && c != '[' && c != 'n' {
		end, err := d.fillJSON(bare, 0, i, 0)
		if err != nil && err.Code != Malformed {
			err = err.in(bare.name)
		}
		return end, err
	}
	if _, err := d.skipJSON(i, 0); err != nil {
		return 0, err
	}
	return 0, notARecord(describeJSON(c))
}

// describeJSON names the sort of valid value that starts with c.
func describeJSON(c byte) string {
	switch c {
	case '{':
		return "an object"
	case '[':
		return "an array"
	case '"':
		return "a string"
	case 't', 'f':
		return "a boolean"
	case 'n':
		return "null"
	}
	return "a number"
}

// jsonObject decodes the object at i into the struct at offset base. depth is the object's nesting level, from 1.
func (d *Decoder) jsonObject(o *object, base, i, depth int) (end int, err *Error) {
	b, scan := d.buf, d.beginObject(o)
	i, more := enterContainer(b, i, '}')
	for more {
		if i, err = d.jsonMembers(&scan, base, i, depth); err != nil {
			return 0, inMember(err, scan.last)
		}
		if peek(b, i) == '}' {
			i++
			break
		}
		if i, more, err = nextElement(b, i, '}'); err != nil {
			return 0, inMember(err, scan.last)
		}
	}
	if scan.complete() {
		return i, nil
	}
	return i, d.finishObject(&scan, base, depth)
}

// jsonMembers is the fast path for an object's members. It decodes the one at i and goes on while each is the expected
// next member or has a name that cannot be used. It returns the end of the last value that it read.
func (d *Decoder) jsonMembers(scan *objectScan, base, i, depth int) (end int, err *Error) {
	for b := d.buf; ; i = skipSpace(b, end+1) {
		if m := scan.expected(); m != nil && m.jsonToken.starts(b[i:]) {
			i = skipSpace(b, i+m.jsonToken.size)
			scan.see(scan.next, i)
			var f float64
			if end = -1; m.float != nil {
				f, end = scanPlainFloat(b, i)
			}
			if end >= 0 && (m.float.kind == schema.Float64 || roundsToFloat32(f)) {
				putFloat(d.place(m.float, base), m.float.kind, f)
			} else {
				end, err = d.fillJSON(m, base, i, depth)
			}
		} else if value := scan.skipUnusedName(b, i); value >= 0 {
			scan.last = nil
			end, err = d.skipJSON(value, depth)
		} else {
			return d.jsonOtherMember(scan, base, i, depth)
		}
		if err != nil || peek(b, end) != ',' {
			return end, err
		}
	}
}

// skipUnusedName returns where the value of the member at i starts, if the first
// letter of its name shows that o has no use for it, and otherwise -1.
func (o *object) skipUnusedName(b []byte, i int) int {
	if peek(b, i) != '"' || o.initials[peek(b, i+1)] {
		return -1
	}
	if i = skipPlain(b, i+1); !hasToken(b, i, `":`) {
		return -1
	}
	return skipSpace(b, i+2)
}

// jsonOtherMember decodes or skips a member that is not the expected one.
func (d *Decoder) jsonOtherMember(scan *objectScan, base, i, depth int) (end int, err *Error) {
	// A payload often has its key or its time first, where no kernel declares them. Those need no reading either.
	for j := 0; scan.byName == nil && j < len(scan.members); j++ {
		if scan.states[j] != seenExactly && scan.members[j].jsonToken.starts(d.buf[i:]) {
			scan.next = j
			return d.jsonMembers(scan, base, i, depth)
		}
	}
	name, i, err := readName(d.buf, i, &d.scratch)
	if err != nil {
		return 0, err
	}
	i = skipSpace(d.buf, i)
	switch used, err := d.seeName(scan, name, i); {
	case err != nil:
		return 0, err
	case used:
		return d.fillJSON(scan.last, base, i, depth)
	}
	return d.skipJSON(i, depth)
}

// inMember prefixes an error's path with the name of m, unless m is nil.
func inMember(err *Error, m *member) *Error {
	if m == nil {
		return err
	}
	return err.in(m.name)
}

// fillJSON is the format's [fillFunc].
func (d *Decoder) fillJSON(m *member, base, pos, depth int) (end int, err *Error) {
	for i := 0; i < len(m.targets) && err == nil; i++ {
		end, err = d.jsonValue(&m.targets[i], base, pos, depth)
	}
	return end, err
}

// jsonValue decodes the value at i into t and returns its end.
func (d *Decoder) jsonValue(t *target, base, i, depth int) (end int, err *Error) {
	b := d.buf
	d.markPresent(t, base)
	switch c := peek(b, i); {
	case t.kind == keepKind:
		return d.keepJSON(t, i, depth)
	case t.kind == schema.Struct && c == '{':
		return d.jsonObject(t.object, base+t.offset, i, depth+1)
	case t.elem != nil && c == '[':
		var n int
		if end, n, err = d.jsonElements(t, base, i, depth+1, 0); err != nil {
			return 0, err
		}
		return end, d.setLength(t, base, n)
	case t.kind == schema.Struct:
		if c == '[' && t.object.indexes != nil {
			return d.jsonIndexed(t.object, base+t.offset, i, depth+1)
		}
		if d.in.locates {
			return d.skipJSON(i, depth)
		}
	case isDigit(c) || c == '-':
		if n, end := scanDecimal(b, i); end >= 0 {
			return end, d.setNumber(d.place(t, base), t, n, b[i:end])
		}
	case c == '"':
		return d.jsonString(t, base, i)
	case hasToken(b, i, "true"):
		return i + len("true"), setBool(d.place(t, base), t, true)
	case hasToken(b, i, "false"):
		return i + len("false"), setBool(d.place(t, base), t, false)
	case t.kind == schema.Bool && depth == 0:
		if v, end := bareBool(b, i); end >= 0 {
			d.readsOtherwise = true
			return end, setBool(d.place(t, base), t, v)
		}
	}
	if end, err = d.skipJSON(i, depth); err != nil {
		return 0, err
	}
	if b[i] == 'n' {
		return end, d.null(t, base)
	}
	if f, after := scanNonFinite(b, i); after >= 0 && t.kind != schema.Struct {
		d.readsOtherwise = d.readsOtherwise || !t.nullIsNaN
		return end, d.setFloat(d.place(t, base), t, f)
	}
	return 0, mismatch(t, describeJSON(b[i]))
}

// keepJSON stores the value at i as a kept field.
func (d *Decoder) keepJSON(t *target, i, depth int) (end int, err *Error) {
	if end, err = d.skipJSON(i, depth); err == nil {
		if d.kept[t.offset] = d.buf[i:end]; d.buf[i] == 'n' && d.inEnvelope(t) {
			err = d.inherit(t)
		}
	}
	return end, err
}

func (d *Decoder) jsonString(t *target, base, i int) (int, *Error) {
	text, end, paired, err := readString(d.buf, i, &d.scratch)
	if err != nil {
		return 0, err
	}
	// Replacing bad bytes, as encoding/json does, would merge keys that differ.
	if t.takesText() && (!paired || !utf8.Valid(text)) {
		return 0, refuse(Malformed, "%s is not valid UTF-8 text", excerpt(d.buf[i+1:end-1]))
	}
	return end, d.setString(d.place(t, base), t, text)
}

// jsonElements decodes the array at i into t's elements from n on. It returns its end, and how many are then filled.
func (d *Decoder) jsonElements(t *target, base, i, depth, n int) (end, filled int, err *Error) {
	if depth > maxDepth {
		return 0, 0, tooDeep()
	}
	b, first, size := d.buf, base+t.offset, t.elem.typ.Size
	i, more := enterContainer(b, i, ']')
	for more {
		if t.elem.kind.Float() {
			var run int
			run, i = jsonFloats(d.place(t, base)[n*size:t.typ.Size], t.elem.kind, b, i)
			n += run
		}
		switch {
		case t.tensor && peek(b, i) == '[':
			if i, n, err = d.jsonElements(t, base, i, depth+1, n); err != nil {
				return 0, 0, err
			}
		case n == t.length:
			return 0, 0, tooLong(t)
		default:
			if i, err = d.jsonValue(t.elem, first+n*size, i, depth); err != nil {
				return 0, 0, err.at(n)
			}
			n++
		}
		if i, more, err = nextElement(b, i, ']'); err != nil {
			return 0, 0, err.at(max(n-1, 0))
		}
	}
	return i, n, nil
}

// jsonFloats is the inner loop for long arrays. It fills dst with ordinary numbers, each followed
// by a comma, and returns how many it took and where the first element that it left starts.
func jsonFloats(dst []byte, kind schema.Kind, b []byte, i int) (count, next int) {
	size := schema.Scalar(kind).Size
	for ; len(dst) >= size; dst = dst[size:] {
		f, end := scanPlainFloat(b, i)
		if peek(b, end) != ',' || kind == schema.Float32 && !roundsToFloat32(f) {
			break
		}
		putFloat(dst, kind, f)
		count, i = count+1, skipSpace(b, end+1)
	}
	return count, i
}
