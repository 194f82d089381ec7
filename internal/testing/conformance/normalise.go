package conformance

import (
	"encoding/binary"
	"math"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// normalise copies a value but not its padding. No backend promises the sign or payload of a NaN,
// or what lies beyond an array's count in a ring that is trimmed.
func normalise(t *schema.Type, to, from []byte, trimmed bool) {
	le := binary.LittleEndian
	switch {
	case t.Kind == schema.Struct:
		for _, f := range t.Fields {
			normalise(f.Type, to[f.Offset:], from[f.Offset:], trimmed)
			if trimmed && f.Count != nil {
				var count [8]byte
				copy(count[:f.Count.Type.Size], from[f.Count.Offset:])
				clear(to[f.Offset:][int(min(le.Uint64(count[:]), uint64(f.Type.Len)))*f.Type.Elem.Size : f.Type.Size])
			}
		}
	case t.Kind == schema.Array:
		for i := range t.Len {
			normalise(t.Elem, to[i*t.Elem.Size:], from[i*t.Elem.Size:], trimmed)
		}
	case t.Kind == schema.Float64 && math.IsNaN(As[float64](from)):
		le.PutUint64(to, math.Float64bits(math.NaN()))
	case t.Kind == schema.Float32 && math.IsNaN(float64(As[float32](from))):
		le.PutUint32(to, math.Float32bits(float32(math.NaN())))
	default:
		copy(to[:t.Size], from)
	}
}
