package conformance

import (
	"encoding/binary"
	"math"

	"github.com/ringbus/ringbus/internal/schema"
)

// normalise copies a value but not its padding. No backend promises the sign or payload of a NaN.
func normalise(t *schema.Type, to, from []byte) {
	le := binary.LittleEndian
	switch {
	case t.Kind == schema.Struct:
		for _, f := range t.Fields {
			normalise(f.Type, to[f.Offset:], from[f.Offset:])
		}
	case t.Kind == schema.Array:
		for i := range t.Len {
			normalise(t.Elem, to[i*t.Elem.Size:], from[i*t.Elem.Size:])
		}
	case t.Kind == schema.Float64 && math.IsNaN(As[float64](from)):
		le.PutUint64(to, math.Float64bits(math.NaN()))
	case t.Kind == schema.Float32 && math.IsNaN(float64(As[float32](from))):
		le.PutUint32(to, math.Float32bits(float32(math.NaN())))
	default:
		copy(to[:t.Size], from)
	}
}
