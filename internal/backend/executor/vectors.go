package executor

import (
	"fmt"

	"github.com/ringbus/ringbus/internal/backend/lookup"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// boundsVectorBytes reports whether a lookup of vectors has only the default room, since their number or their length is not stated.
func (k *Kernel) boundsVectorBytes(index int) bool {
	def := &k.Def.Lookups[index]
	return k.Lookups[index].MaxRows == 0 || def.LeastLength != def.MostLength
}

// vectorAdvice says how to make room in a lookup of vectors that holds at most some rows.
func (k *Kernel) vectorAdvice(index, bound int) string {
	if bound < k.Lookups[index].RowBound() {
		return fmt.Sprintf("no more fit in %d MiB, so set both its max_rows and the parameter dimensions", lookup.DefaultVectorBytes>>20)
	}
	return "raise its max_rows"
}

// checkVectors refuses saved vectors that do not fit a lookup.
func (k *Kernel) checkVectors(index int, rows *lookup.Rows) error {
	shape, err := k.LookupShape(index)
	switch bound := shape.VectorRows(rows.RowBytes); {
	case err != nil:
		return err
	case rows.Count > 0 && bound == 0:
		return fmt.Errorf("its vectors have %d elements, and dimensions is %d", rows.RowBytes/4-1, k.Def.Lookups[index].MostLength)
	case rows.Count > bound:
		return fmt.Errorf("it has %d rows, and holds at most %d; %s", rows.Count, bound, k.vectorAdvice(index, bound))
	}
	return rows.Check()
}

// isVectorFault reports whether a lookup of vectors refused a row.
func (f *Fault) isVectorFault() bool {
	return f.Code == shm.FaultVectorLength || f.Code == shm.FaultVectorRange || f.Code == shm.FaultRows && f.Detail != 0
}

func (f *Fault) describeVectorFault() (code, cause string) {
	index := f.Kernel.Subscriptions()[f.Line].Port
	switch name := f.Kernel.Def.Lookups[index].Name; {
	case f.Code == shm.FaultRows:
		return "too_many_rows", fmt.Sprintf("lookup %s is full at %d rows; %s", name, f.Detail, f.Kernel.vectorAdvice(index, int(f.Detail)))
	case f.Code == shm.FaultVectorRange:
		return "out_of_range", fmt.Sprintf("a row of %s must hold only finite numbers, and have a norm below 1.7e38", name)
	case f.Detail == 0:
		return "wrong_length", fmt.Sprintf("a row of %s needs at least one element", name)
	default:
		return "wrong_length", fmt.Sprintf("each row of %s needs exactly %d elements", name, f.Detail)
	}
}
