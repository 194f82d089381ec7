package codec

import (
	"math"
	"strconv"

	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// msgpackCodec is the MessagePack codec. It is its own reader.
type msgpackCodec struct{}

func (c *msgpackCodec) newReader(in *Input, spec InputSpec) (reader, error) {
	return c, in.compileFields(spec, (*Decoder).fillMsgPack)
}

// seekMsgPack moves to the first record at or after i, which is outside any array.
func (d *Decoder) seekMsgPack(i int) {
	d.inArray = false
	for !d.inArray && i < len(d.buf) && heads[d.buf[i]].class == classArray {
		t := readToken(d.buf, i)
		if t.class == classInvalid {
			break
		}
		d.arrayStart, d.first = i, true
		i, d.left, d.inArray = t.end, t.children(), t.arg > 0
	}
	d.pos, d.more = i, d.inArray || i < len(d.buf)
}

func (*msgpackCodec) start(d *Decoder) {
	if len(d.buf) > 0 {
		d.seekMsgPack(0)
	}
}

func (*msgpackCodec) next(d *Decoder) *Error {
	if len(d.buf) == 0 {
		return d.refuseRest(emptyMessage())
	}
	end, err := d.msgpackRecord(d.pos)
	if err != nil {
		var broken *Error
		if end, broken = endOfMsgPack(d.buf, d.pos); broken != nil {
			if d.inArray && d.first {
				d.start, d.batched = d.arrayStart, d.records > 1
			}
			return d.refuseRest(broken) // nothing marks where the next record starts
		}
	}
	// Nearly any bytes read as a run of small integers, so a lone value must be the whole message.
	if class := heads[d.buf[d.pos]].class; !d.inArray && class != classMap && class != classArray && (d.pos > 0 || end < len(d.buf)) {
		return d.refuseRest(refuse(Malformed, "found %s where a MessagePack map or array should be; is the codec right?", excerpt(d.buf[d.pos:])))
	}
	d.end = end
	if d.inArray && d.left > 1 {
		d.pos, d.left, d.first = end, d.left-1, false
	} else {
		d.seekMsgPack(end)
	}
	return err
}

// msgpackRecord decodes the record at i and returns its end.
func (d *Decoder) msgpackRecord(i int) (int, *Error) {
	switch tok := readToken(d.buf, i); {
	case tok.class == classMap:
		return d.msgpackMap(d.in.root, 0, tok, 1)
	case tok.class == classInvalid:
		return 0, badToken(d.buf, i)
	case tok.class == classArray && d.in.root.indexes != nil:
		return d.msgpackIndexed(d.in.root, 0, tok, 1)
	case d.in.bare == nil || tok.class == classArray || tok.class == classNil:
		return 0, notARecord(tok.class.String())
	}
	end, err := d.fillMsgPack(d.in.bare, 0, i, 0)
	if err != nil {
		return 0, err.in(d.in.bare.name)
	}
	return end, nil
}

// msgpackMap decodes the map that tok opens into the struct at offset base. depth is the map's nesting level, from 1.
func (d *Decoder) msgpackMap(o *object, base int, tok token, depth int) (end int, err *Error) {
	b, scan, i := d.buf, d.beginObject(o), tok.end
	for left := int(tok.arg); left > 0; left-- {
		if o.floats != nil {
			run, bytes := d.msgpackFloatMembers(&scan, base, b[i:], left)
			if i, left = i+bytes, left-run; left == 0 {
				break
			}
		}
		if m := scan.expected(); m != nil && m.msgpackToken.starts(b[i:]) {
			i += m.msgpackToken.size
			scan.see(scan.next, i)
			if value := b[i:]; m.float != nil && m.float.kind == schema.Float64 && len(value) >= float64Bytes && value[0] == msgpcode.Double {
				le.PutUint64(d.place(m.float, base), be.Uint64(value[1:]))
				i += float64Bytes
				continue
			}
			i, err = d.fillMsgPack(m, base, i, depth)
		} else {
			i, err = d.msgpackOtherMember(&scan, base, i, depth)
		}
		if err != nil {
			return 0, inMember(err, scan.last)
		}
	}
	if scan.complete() {
		return i, nil
	}
	return i, d.finishObject(&scan, base, depth)
}

// msgpackOtherMember decodes or skips a member whose key has to be read and looked up.
func (d *Decoder) msgpackOtherMember(scan *objectScan, base, i, depth int) (end int, err *Error) {
	used := false
	if key := readToken(d.buf, i); key.class == classString || key.class == classBinary {
		i = key.end
		used, err = d.seeName(scan, key.body(d.buf), i)
	} else if scan.indexes != nil && key.isInteger() {
		i = key.end
		used, err = d.seeIntegerKey(scan, key)
	} else {
		scan.last = nil
		i, err = skipMsgPack(d.buf, i, depth)
	}
	switch {
	case err != nil:
		return 0, err
	case used:
		return d.fillMsgPack(scan.last, base, i, depth)
	}
	return skipMsgPack(d.buf, i, depth)
}

// fillMsgPack is the format's [fillFunc].
func (d *Decoder) fillMsgPack(m *member, base, pos, depth int) (end int, err *Error) {
	for i := 0; i < len(m.targets) && err == nil; i++ {
		end, err = d.msgpackValue(&m.targets[i], base, pos, depth)
	}
	return end, err
}

// msgpackValue decodes the value at i into t and returns its end.
func (d *Decoder) msgpackValue(t *target, base, i, depth int) (end int, err *Error) {
	b := d.buf
	if t.kind == keepKind {
		if end, err = skipMsgPack(b, i, depth); err == nil {
			if d.kept[t.offset] = b[i:end]; b[i] == msgpcode.Nil && d.inEnvelope(t) {
				err = d.inherit(t)
			}
		}
		return end, err
	}
	d.markPresent(t, base)
	switch tok := readToken(b, i); {
	case tok.class == classInvalid:
		return 0, badToken(b, i)
	case tok.class == classNil:
		return tok.end, d.null(t, base)
	case tok.class == classMap && t.kind == schema.Struct:
		return d.msgpackMap(t.object, base+t.offset, tok, depth+1)
	case tok.class == classArray && t.elem != nil:
		return d.msgpackArray(t, base, tok, depth+1)
	case t.kind == schema.Struct && tok.class == classArray && t.object.indexes != nil:
		return d.msgpackIndexed(t.object, base+t.offset, tok, depth+1)
	case t.kind == schema.Struct && d.in.locates:
		return skipMsgPack(b, i, depth)
	case t.kind == schema.Struct:
		return 0, mismatch(t, tok.class.String())
	default:
		return tok.end, d.msgpackScalar(t, base, tok)
	}
}

func (d *Decoder) msgpackScalar(t *target, base int, tok token) *Error {
	dst := d.place(t, base)
	switch c := tok.class; {
	case c == classUint || c == classInt:
		v, negative := tok.integer()
		return d.setWhole(dst, t, v, negative)
	case c == classFloat32 || c == classFloat64:
		return d.setFloat(dst, t, tok.float())
	case c == classBool:
		return setBool(dst, t, tok.arg != 0)
	case c == classBinary && t.holdsBytes():
		copy(dst[:t.typ.Size], tok.body(d.buf))
		return d.setLength(t, base, int(tok.arg))
	case c == classString || c == classBinary && t.takesText():
		return d.setString(dst, t, tok.body(d.buf))
	case c == classExt && t.kind == schema.Time:
		if when, ok := timestamp(tok.body(d.buf)); ok {
			return d.setTime(dst, t, when)
		}
	}
	return mismatch(t, tok.class.String())
}

// setFloat stores a number that came as a float.
func (d *Decoder) setFloat(dst []byte, t *target, f float64) *Error {
	size := math.Abs(f)
	switch finite := size <= math.MaxFloat64; {
	case t.kind == schema.Float32 && finite && math.IsInf(float64(float32(f)), 0):
		return overflow(strconv.AppendFloat(nil, f, 'g', -1, 64), t.typ)
	case t.kind.Float():
		putFloat(dst, t.kind, f)
		return nil
	case !finite:
		return mismatch(t, strconv.FormatFloat(f, 'g', -1, 64))
	case f == math.Trunc(f) && size < 1<<64:
		return d.setWhole(dst, t, uint64(size), f < 0)
	}
	// By way of its shortest decimal, a time of 1700000000.1 means what it does in JSON.
	notation := byte('e')
	if t.kind == schema.Time { // whose digits may follow a layout, or be quoted in an error
		notation = 'f'
	}
	d.digits = strconv.AppendFloat(d.digits[:0], f, notation, -1, 64)
	n, _ := scanDecimal(d.digits, 0)
	return d.setNumber(dst, t, n, d.digits)
}

func (d *Decoder) msgpackArray(t *target, base int, tok token, depth int) (end int, err *Error) {
	n := tok.children()
	if !t.tensor { // its length is known already
		if err = d.setLength(t, base, n); err != nil {
			return 0, err
		}
	}
	if end, n, err = d.msgpackElements(t, base, tok, depth, 0); err == nil && t.tensor {
		err = d.setLength(t, base, n)
	}
	return end, err
}

// msgpackElements decodes the array that tok opens into t's elements from n on. It returns its end, and how many are then filled.
func (d *Decoder) msgpackElements(t *target, base int, tok token, depth, n int) (end, filled int, err *Error) {
	if depth > maxDepth {
		return 0, 0, tooDeep()
	}
	b, i, first, size := d.buf, tok.end, base+t.offset, t.elem.typ.Size
	for left := tok.children(); left > 0; left-- {
		if t.elem.kind.Float() {
			run, bytes := msgpackFloats(d.place(t, base)[n*size:min(n+left, t.length)*size], t.elem.kind, b[i:])
			if i, n, left = i+bytes, n+run, left-run; left == 0 {
				break
			}
		}
		switch {
		case t.tensor && i < len(b) && heads[b[i]].class == classArray:
			if tok = readToken(b, i); tok.class == classInvalid {
				return 0, 0, badToken(b, i)
			}
			if i, n, err = d.msgpackElements(t, base, tok, depth+1, n); err != nil {
				return 0, 0, err
			}
		case n == t.length:
			return 0, 0, tooLong(t)
		default:
			if i, err = d.msgpackValue(t.elem, first+n*size, i, depth); err != nil {
				return 0, 0, err.at(n)
			}
			n++
		}
	}
	return i, n, nil
}
