package snapshot

import (
	"encoding/binary"
	"fmt"
	"math"
	"strings"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// conversion makes a state of one layout from a state of another.
type conversion struct {
	ops     []copyOp
	reasons []string // why it would lose something
}

// copyOp copies size bytes or, if it has kinds, widens one number.
type copyOp struct {
	src, dst, size int
	from, to       schema.Kind
}

// match adds the operations that convert the value at offset src to the one at dst, or the reasons why none can.
func (c *conversion) match(path string, from, to *Layout, src, dst int) {
	switch was, is := from.SchemaKind(), to.SchemaKind(); {
	case was == schema.Struct && is == was:
		for _, f := range from.Fields {
			if kept := to.Field(f.Name); kept != nil {
				c.match(path+"."+f.Name, f.Layout, kept.Layout, src+f.Offset, dst+kept.Offset)
			} else {
				c.refuse(path+"."+f.Name, f.Layout, "gone")
			}
		}
	case was == schema.Array && is == was && from.Len == to.Len:
		// Even a longer array is refused: in a circular buffer, each place would come to mean another.
		for i, before := 0, len(c.reasons); i < from.Len && len(c.reasons) == before; i++ {
			c.match(path+"[]", from.Elem, to.Elem, src+i*from.Elem.Size, dst+i*to.Elem.Size)
		}
	case was != schema.Array && is == was:
		c.copy(src, dst, from.Size)
	case widens(is, was):
		c.ops = append(c.ops, copyOp{src: src, dst: dst, from: was, to: is})
	default:
		c.refuse(path, from, to.String())
	}
}

func (c *conversion) refuse(path string, was *Layout, is string) {
	what := "its state"
	if path != "" {
		what = "field " + strings.TrimPrefix(path, ".")
	}
	c.reasons = append(c.reasons, fmt.Sprintf("stored %s as %s, and it is now %s", what, was, is))
}

// copy extends the last operation where it can, so that an unchanged array costs one.
func (c *conversion) copy(src, dst, size int) {
	if n := len(c.ops); n > 0 {
		if last := &c.ops[n-1]; last.to == 0 && last.src+last.size == src && last.dst+last.size == dst {
			last.size += size
			return
		}
	}
	c.ops = append(c.ops, copyOp{src: src, dst: dst, size: size})
}

// widens reports whether wide has an exact value for each of narrow's, and the same arithmetic.
// So an integer never becomes a float.
func widens(wide, narrow schema.Kind) bool {
	related := wide.Float() && narrow.Float() || wide.Signed() && narrow.Signed() || (wide.Signed() || wide.Unsigned()) && narrow.Unsigned()
	return related && schema.Scalar(wide).Size > schema.Scalar(narrow).Size
}

func (c *conversion) apply(dst, src []byte) {
	for _, s := range c.ops {
		if s.to == 0 {
			copy(dst[s.dst:s.dst+s.size], src[s.src:])
			continue
		}
		var word [8]byte
		size := copy(word[:schema.Scalar(s.from).Size], src[s.src:])
		bits := binary.LittleEndian.Uint64(word[:])
		if spare := 64 - 8*size; s.from.Signed() {
			bits = uint64(int64(bits<<spare) >> spare)
		} else if s.from.Float() {
			bits = math.Float64bits(float64(math.Float32frombits(uint32(bits))))
		}
		binary.LittleEndian.PutUint64(word[:], bits)
		copy(dst[s.dst:], word[:schema.Scalar(s.to).Size])
	}
}
