package codec

import (
	"cmp"
	"slices"
	"strconv"
)

// A name in a path that is a whole number also matches that element of an array.
// So an array can stand for an object, and even for a record.

// indexedMember is a member of an object whose name is also an index.
type indexedMember struct{ index, member int }

// parseIndex reads a name that is a whole number, with no sign and no leading zero.
func parseIndex(name string) (index int, ok bool) {
	index, err := strconv.Atoi(name)
	return index, err == nil && index >= 0 && strconv.Itoa(index) == name
}

func isIndex(name string) bool {
	_, ok := parseIndex(name)
	return ok
}

// indexedMembers returns the members that an array can fill, in the array's order, or nil.
func indexedMembers(members []member) (indexed []indexedMember) {
	for i := range members {
		if index, ok := parseIndex(members[i].name); ok {
			indexed = append(indexed, indexedMember{index, i})
		}
	}
	slices.SortFunc(indexed, func(a, b indexedMember) int { return cmp.Compare(a.index, b.index) })
	return indexed
}

// jsonIndexed is [Decoder.jsonObject] for the array at i.
func (d *Decoder) jsonIndexed(o *object, base, i, depth int) (end int, err *Error) {
	scan, wanted := d.beginObject(o), o.indexes
	i, more := enterContainer(d.buf, i, ']')
	for n := 0; more; n++ {
		if scan.last = nil; len(wanted) > 0 && wanted[0].index == n {
			scan.see(wanted[0].member, i)
			wanted = wanted[1:]
			i, err = d.fillJSON(scan.last, base, i, depth)
		} else {
			i, err = d.skipJSON(i, depth)
		}
		if err == nil {
			i, more, err = nextElement(d.buf, i, ']')
		}
		if err != nil {
			return 0, inMember(err, scan.last)
		}
	}
	return i, d.finishObject(&scan, base, depth)
}

// msgpackIndexed is [Decoder.msgpackMap] for the array that tok opens.
func (d *Decoder) msgpackIndexed(o *object, base int, tok token, depth int) (end int, err *Error) {
	scan, wanted, i := d.beginObject(o), o.indexes, tok.end
	for n := range tok.children() {
		if scan.last = nil; len(wanted) > 0 && wanted[0].index == n {
			scan.see(wanted[0].member, i)
			wanted = wanted[1:]
			i, err = d.fillMsgPack(scan.last, base, i, depth)
		} else {
			i, err = skipMsgPack(d.buf, i, depth)
		}
		if err != nil {
			return 0, inMember(err, scan.last)
		}
	}
	return i, d.finishObject(&scan, base, depth)
}

// seeIntegerKey is [Decoder.seeName] for a key of a MessagePack map that is an integer. JSON would have it as a string.
func (d *Decoder) seeIntegerKey(scan *objectScan, key token) (used bool, err *Error) {
	v, negative := key.integer()
	d.digits = appendInteger(d.digits[:0], v, negative)
	return d.seeName(scan, d.digits, key.end)
}

// nestedReader is the reader of a format whose payloads are arrays and objects inside one another.
type nestedReader interface {
	reader
	// seek moves d's cursor to the first record at or after i, which is outside any array.
	seek(d *Decoder, i int)
	// classAt returns the sort of the value that starts at b[i].
	classAt(b []byte, i int) class
	// isRecord reports whether the array at i is one record, and no batch. See [arrayReader].
	isRecord(d *Decoder, i int) bool
}

// arrayReader is the reader of an input with a path that starts with an index, so that a record may be an array.
//
// An array is a batch if it holds only arrays and nulls, or if an object with a member that the pipeline uses
// comes before its first number, string or boolean. Any other is one record. The rule never depends on
// which reading would succeed: a batch of bad records could then pass for one good record.
type arrayReader struct{ nestedReader }

// withArrayRecords returns the reader for a tree of members.
func withArrayRecords(r nestedReader, root *object) nestedReader {
	if root.indexes == nil {
		return r
	}
	return &arrayReader{r}
}

func (r *arrayReader) next(d *Decoder) *Error {
	if d.inArray && d.first && r.isRecord(d, d.arrayStart) {
		d.inArray, d.pos, d.start, d.batched = false, d.arrayStart, d.arrayStart, d.records > 1
	}
	start, inBatch := d.pos, d.inArray
	err := r.nestedReader.next(d)
	if d.enclosure = (enclosure{}); !inBatch || d.start != start || r.classAt(d.buf, start) != classArray {
		return err
	}
	d.enclosure.set = !r.isRecord(d, start) // on its own it would be read as a batch
	if err == nil && !d.sawValue(d.in.root) {
		// The batch may be meant as one record, which would become several with nothing but defaults.
		err = refuse(MissingField, "a record has none of the pipeline's fields")
	}
	if err != nil && (err.Code == MissingField || err.Code == WrongType) {
		err.problem += " (an array of arrays is read as a batch of records)"
	}
	return err
}

// sawValue reports whether the last record had a value at the end of any path through o.
func (d *Decoder) sawValue(o *object) bool {
	for i := range o.members {
		hasValue := func(t target) bool { return !t.isIntermediate() || d.sawValue(t.object) }
		if d.memberStates[o.firstState+i] != unseen && slices.ContainsFunc(o.members[i].targets, hasValue) {
			return true
		}
	}
	return false
}

// uses reports whether o has a member of this name, in any letter case.
func (d *Decoder) uses(o *object, name []byte) bool {
	d.folded = appendFolded(d.folded[:0], name)
	return o.byFolded[string(d.folded)] != nil
}

func (*jsonCodec) seek(d *Decoder, i int) { d.seekJSON(i) }

func (*jsonCodec) classAt(b []byte, i int) class {
	switch peek(b, i) {
	case '{':
		return classMap
	case '[':
		return classArray
	case '"':
		return classString
	case 'n':
		return classNil
	case 't', 'f':
		return classBool
	}
	return classFloat64
}

func (c *jsonCodec) isRecord(d *Decoder, i int) (hasObject bool) {
	var err *Error
	for i, more := enterContainer(d.buf, i, ']'); more; i, more, _ = nextElement(d.buf, i, ']') {
		switch c.classAt(d.buf, i) {
		case classArray, classNil:
		case classMap:
			if hasObject = true; d.jsonHasUsedMember(i) {
				return false
			}
		default:
			return true
		}
		if i, err = d.skipJSON(i, 1); err != nil {
			return false
		}
	}
	return hasObject
}

// jsonHasUsedMember reports whether the object at i has a member that a path starts with.
func (d *Decoder) jsonHasUsedMember(i int) bool {
	for i, more := enterContainer(d.buf, i, '}'); more; i, more, _ = nextElement(d.buf, i, '}') {
		name, value, err := readName(d.buf, i, &d.scratch)
		if err != nil || d.uses(d.in.root, name) {
			return err == nil
		}
		if i, err = d.skipJSON(skipSpace(d.buf, value), 1); err != nil {
			break
		}
	}
	return false
}

func (*msgpackCodec) seek(d *Decoder, i int) { d.seekMsgPack(i) }

func (*msgpackCodec) classAt(b []byte, i int) class { return readToken(b, i).class }

func (*msgpackCodec) isRecord(d *Decoder, i int) (hasObject bool) {
	array := readToken(d.buf, i)
	var err *Error
	for i, left := array.end, array.children(); left > 0; left-- {
		switch tok := readToken(d.buf, i); tok.class {
		case classArray, classNil, classInvalid:
		case classMap:
			if hasObject = true; d.msgpackHasUsedMember(tok) {
				return false
			}
		default:
			return true
		}
		if i, err = endOfMsgPack(d.buf, i); err != nil {
			return false
		}
	}
	return hasObject
}

// msgpackHasUsedMember reports whether the map that tok opens has a member that a path starts with.
func (d *Decoder) msgpackHasUsedMember(tok token) bool {
	var err *Error
	for i, n := tok.end, 0; n < tok.children() && err == nil; n++ {
		switch key := readToken(d.buf, i); {
		case n%2 == 1: // a value
		case key.class == classString || key.class == classBinary:
			if d.uses(d.in.root, key.body(d.buf)) {
				return true
			}
		case key.isInteger():
			if d.digits = strconv.AppendUint(d.digits[:0], key.arg, 10); d.uses(d.in.root, d.digits) {
				return true
			}
		}
		i, err = endOfMsgPack(d.buf, i)
	}
	return false
}

func (t token) isInteger() bool { return t.class == classUint || t.class == classInt }
