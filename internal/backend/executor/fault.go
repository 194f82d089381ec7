package executor

import (
	"fmt"
	"path/filepath"

	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Fault is a kernel's failure to handle one message.
type Fault struct {
	Kernel *Kernel
	shm.Fault
	Bounds shm.Bounds // of a shm.FaultIndex
}

// Describe returns the stable code and the cause in words, for a dead letter.
func (f *Fault) Describe() (code, cause string) { return f.describe(f.describeBounds()) }

// Redacted returns the cause with no value from the record. An index or a text's length may be one.
func (f *Fault) Redacted() string {
	_, cause := f.describe("")
	return cause
}

func (f *Fault) describeBounds() string {
	switch b := f.Bounds; {
	case f.Code != shm.FaultIndex:
		return ""
	case b.Negative != 0:
		return fmt.Sprintf(" [%d] with length %d", int64(b.Index), b.Length)
	default:
		return fmt.Sprintf(" [%d] with length %d", b.Index, b.Length)
	}
}

func (f *Fault) describe(bounds string) (code, cause string) {
	if f.IsRefusal() {
		code, cause = f.describeRefusal()
		return code, fmt.Sprintf("kernel %s: %s", f.Kernel.Name, cause)
	}
	if f.isVectorFault() {
		code, cause = f.describeVectorFault()
		return code, fmt.Sprintf("kernel %s: %s", f.Kernel.Name, cause)
	}
	def := f.Kernel.Def
	switch f.Code {
	case shm.FaultFailed:
		if int(f.Detail) >= len(def.File.Reasons) {
			return "failed", fmt.Sprintf("kernel %s: its device handler gave a reason that is not in %s", f.Kernel.Name, filepath.Base(def.File.Path))
		}
		return "failed", fmt.Sprintf("kernel %s: %s", f.Kernel.Name, def.File.Reasons[f.Detail])
	case shm.FaultKeys:
		return "too_many_keys", fmt.Sprintf("kernel %s: the state table is full at %d keys%s", f.Kernel.Name, f.Kernel.KeyBound(), f.Kernel.boundAdvice())
	case shm.FaultMemory:
		return "out_of_memory", f.Kernel.GrowthError(ErrNoMemory).Error()
	case shm.FaultRows:
		port := f.Kernel.Subscriptions()[f.Line].Port
		return "too_many_rows", fmt.Sprintf("kernel %s: lookup %s is full at %d rows; raise its max_rows", f.Kernel.Name, def.Lookups[port].Name, f.Kernel.Lookups[port].RowBound())
	case shm.FaultLongRowKey:
		port := f.Kernel.Subscriptions()[f.Line].Port
		return "bad_key", fmt.Sprintf("kernel %s: the keys of lookup %s have at most %d bytes, and this one is longer", f.Kernel.Name, def.Lookups[port].Name, ring.MaxText)
	case shm.FaultLongKey:
		code, cause = "bad_key", fmt.Sprintf("a key of more than %d bytes does not fit in the ring.Text of c.Key()", ring.MaxText)
	case shm.FaultIndex:
		code, cause = "index_out_of_range", "index out of range"+bounds
	case shm.FaultDivide:
		code, cause = "division_by_zero", "integer division by zero"
	case shm.FaultShift:
		code, cause = "negative_shift", "negative shift amount"
	case shm.FaultEmits:
		port := def.Outputs[f.Detail]
		code, cause = "too_many_emits", fmt.Sprintf("more than %d emits on port %s", port.MaxEmits, port.Name)
	}
	if f.Line > 0 {
		cause += " at " + f.Kernel.source(f.Line)
	}
	return code, fmt.Sprintf("kernel %s: %s", f.Kernel.Name, cause)
}

// IsRefusal reports whether the record could not be converted to the one that the kernel declares, so no handler saw it.
func (f *Fault) IsRefusal() bool { return shm.FaultNotWhole <= f.Code && f.Code <= shm.FaultWrongCount }

// IsUpdate reports whether the message was an update of a lookup, which is then as it was.
func (f *Fault) IsUpdate() bool {
	return (f.Code == shm.FaultRows || f.Code == shm.FaultLongRowKey || f.isVectorFault() || f.IsRefusal()) && int(f.Line) >= len(f.Kernel.Inputs)
}

// describeRefusal uses the codes that the same value would get from the wire.
func (f *Fault) describeRefusal() (code, cause string) {
	c := f.Kernel.Subscriptions()[f.Line].Projection.Conversion(int(f.Detail))
	switch f.Code {
	case shm.FaultNotWhole:
		return "wrong_type", fmt.Sprintf("%s has a value that is not a whole number, as %s needs", c.Name, schema.Scalar(c.ToType.Kind))
	case shm.FaultOutOfRange:
		return "out_of_range", fmt.Sprintf("%s has a value that does not fit in %s", c.Name, schema.Scalar(c.ToType.Kind))
	default:
		if c.Form == schema.IfPresent {
			return "missing_field", c.Name + " is missing"
		}
		return "wrong_length", fmt.Sprintf("%s needs exactly %d elements", c.Name, c.Len)
	}
}

func (k *Kernel) boundAdvice() string {
	if k.MaxKeys == 0 {
		return ", its share of the partition's memory budget; " + k.roomAdvice("use more partitions")
	}
	return "; " + k.roomAdvice("raise max_keys")
}

// roomAdvice says how to make room for more keys: in a given way, or with a ttl. Lint allows only one that is longer than the tick.
func (k *Kernel) roomAdvice(way string) string {
	advice := way + " or set a ttl"
	if k.TTL > 0 {
		advice = fmt.Sprintf("%s or shorten its ttl of %v", way, k.TTL)
	}
	if k.Tick > 0 {
		advice += fmt.Sprintf(", which must be longer than its tick of %v", k.Tick)
	}
	return advice
}
