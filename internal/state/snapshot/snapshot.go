package snapshot

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// Checkpoint is a running partition's state between two inputs: all that an executor needs to carry on from there.
// Only the graph that it was taken from can read it. [Capture] makes it a Snapshot, which any graph can.
type Checkpoint struct {
	Seq              uint64 // of the last log entry that it reflects; a commit stores this, and a Snapshot does not
	Now              ring.Time
	Clock, TickStamp uint64
	Kernels          []executor.KernelState // nil if they have seen nothing
	Sorter           Sorter
	Loaded           Loaded
	Requests         json.RawMessage // those that have more records to come from other stages, as the egress saves them
}

// Snapshot is a Checkpoint that describes its own layout, so it can be stored, and read without the kernels' code.
type Snapshot struct {
	Now              ring.Time // the partition's time, which says which keys are live; event time may be far behind the clock, or zero
	Clock, TickStamp uint64    // the ingress's last hybrid logical clock reading, and the stamp of its last tick
	Kernels          []Kernel
	Loaded           Loaded
	Sorter           Sorter
	Requests         json.RawMessage
}

// Kernel is one kernel's state, with what it takes to read it without the kernel's code.
type Kernel struct {
	Name    string
	Layout  *Layout // nil if the kernel is stateless
	MaxKeys int
	TTL     time.Duration
	State   executor.KernelState
	Lookups []Lookup `json:",omitempty"` // as in State.Lookups
}

// Empty returns the snapshot of a graph whose kernels have seen nothing.
func Empty(g *executor.Graph) *Snapshot { return Capture(g, Checkpoint{}) }

// Capture returns the snapshot of a checkpoint that was taken from g. The two share their memory.
func Capture(g *executor.Graph, c Checkpoint) *Snapshot {
	s := &Snapshot{Now: c.Now, Clock: c.Clock, TickStamp: c.TickStamp, Kernels: make([]Kernel, len(g.Kernels)), Sorter: c.Sorter, Loaded: c.Loaded, Requests: c.Requests}
	for i := range g.Kernels {
		k := &g.Kernels[i]
		s.Kernels[i] = Kernel{Name: k.Name, Layout: layoutOf(k.Def.State), MaxKeys: k.KeyBound(), TTL: k.TTL, Lookups: lookupsOf(k)}
		if c.Kernels != nil {
			s.Kernels[i].State = c.Kernels[i]
		} else {
			s.Kernels[i].setLimit()
		}
	}
	return s
}

// Kernel returns the kernel that has a name, or nil.
func (s *Snapshot) Kernel(name string) *Kernel {
	if i := slices.IndexFunc(s.Kernels, func(k Kernel) bool { return k.Name == name }); i >= 0 {
		return &s.Kernels[i]
	}
	return nil
}

// KernelsWithKeys returns the names of the kernels that have a live key.
func (s *Snapshot) KernelsWithKeys() (kernels []string) {
	for _, k := range s.Kernels {
		for range k.Live(s.Now) {
			kernels = append(kernels, k.Name)
			break
		}
	}
	return kernels
}

// Never is the expiry of a key whose kernel has no ttl.
const Never ring.Time = math.MaxInt64

// Entry is one key's state. It points into its table.
type Entry []byte

const (
	keyBytes  = ring.MaxText + 1
	headBytes = keyBytes + 8
)

func (e Entry) field() *shm.KeyField { return (*shm.KeyField)(e) }

// Key returns the key of one of k's live entries, in full.
func (k *Kernel) Key(e Entry) []byte { return k.State.LongKeys.Key(e.field()) }

// Expires returns the time from which the key is dead.
func (e Entry) Expires() ring.Time { return ring.Time(binary.LittleEndian.Uint64(e[keyBytes:])) }

// State returns the bytes that the kernel's layout describes, and their padding.
func (e Entry) State() []byte { return e[headBytes:] }

func (k *Kernel) stride() int {
	if k.Layout == nil {
		return headBytes
	}
	return headBytes + shm.Align(k.Layout.Size, 8)
}

// Len returns the number of entries, dead ones included.
func (k *Kernel) Len() int { return len(k.State.Entries) / k.stride() }

// Entry returns the entry that has an index below Len.
func (k *Kernel) Entry(index int) Entry { return k.State.Entries[index*k.stride():][:k.stride()] }

// Live yields the keys that have neither expired nor been forgotten, in the order that ticks visit them.
func (k *Kernel) Live(now ring.Time) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for rest, stride := k.State.Entries, k.stride(); len(rest) > 0; rest = rest[stride:] {
			if e := Entry(rest[:stride]); e.Expires() > now && !yield(e) {
				return
			}
		}
	}
}

// Add gives a key of at most [ring.MaxKey] bytes the next entry, and returns it with a zero state, for
// the caller to fill before the next call. The caller keeps keys distinct, and their number within MaxKeys.
func (k *Kernel) Add(key []byte, expires ring.Time) Entry {
	at := len(k.State.Entries)
	k.State.Entries = append(k.State.Entries, make([]byte, k.stride())...)
	e := Entry(k.State.Entries[at:])
	if e.field().Set(key); e.field().IsLong() {
		k.addLongKey(e.field(), slices.Clone(key))
	}
	binary.LittleEndian.PutUint64(e[keyBytes:], uint64(expires))
	k.setLimit()
	return e
}

// setLimit gives the table the limit that it would have reached by growing.
func (k *Kernel) setLimit() {
	k.State.Limit = uint32(min(max(executor.CeilPowerOfTwo(k.Len()), shm.FirstKeyLimit), k.MaxKeys))
}

// Expiry returns when a key dies if its last input came at a given time.
func (k *Kernel) Expiry(refreshed ring.Time) ring.Time {
	if ttl := ring.Time(k.TTL); ttl > 0 && refreshed < Never-ttl {
		return refreshed + ttl
	}
	return Never
}

// Layout is the stored form of a state's type. It leaves out all that may change without
// changing what the bytes mean: the names of types, tags, and blank fields.
type Layout struct {
	Kind   string  `json:"kind"`
	Size   int     `json:"size"`
	Len    int     `json:"len,omitempty"`
	Elem   *Layout `json:"elem,omitempty"`
	Fields []Field `json:"fields,omitempty"`
}

// Field is one member of a struct.
type Field struct {
	Name   string  `json:"name"` // in Go
	Offset int     `json:"offset"`
	Layout *Layout `json:"layout"`
}

// kinds is part of the format, unlike the numbers of package schema.
var kinds = [...]string{
	schema.Bool: "bool", schema.Float32: "float32", schema.Float64: "float64",
	schema.Int8: "int8", schema.Int16: "int16", schema.Int32: "int32", schema.Int64: "int64",
	schema.Uint8: "uint8", schema.Uint16: "uint16", schema.Uint32: "uint32", schema.Uint64: "uint64",
	schema.Text: "ring.Text", schema.Time: "ring.Time", schema.Duration: "ring.Duration",
	schema.Array: "array", schema.Struct: "struct",
}

// maxStateBytes keeps the arithmetic on a stored layout from overflowing.
const maxStateBytes = 1<<31 - 1

func layoutOf(t *schema.Type) *Layout {
	if t == nil {
		return nil
	}
	l := &Layout{Kind: kinds[t.Kind], Size: t.Size, Len: t.Len, Elem: layoutOf(t.Elem)}
	for _, f := range t.Fields {
		if f.GoName != "_" {
			l.Fields = append(l.Fields, Field{Name: f.GoName, Offset: f.Offset, Layout: layoutOf(f.Type)})
		}
	}
	return l
}

// SchemaKind returns l's kind, or 0 if it has none that is known.
func (l *Layout) SchemaKind() schema.Kind { return schema.Kind(max(slices.Index(kinds[:], l.Kind), 0)) }

// String returns the type as a kernel's author would write it.
func (l *Layout) String() string {
	if l.Elem != nil {
		return fmt.Sprintf("[%d]%s", l.Len, l.Elem)
	}
	return l.Kind
}

// Field returns the field of a struct that has a Go name, or nil.
func (l *Layout) Field(name string) *Field {
	if i := slices.IndexFunc(l.Fields, func(f Field) bool { return f.Name == name }); i >= 0 {
		return &l.Fields[i]
	}
	return nil
}

// check makes sure that every part of a layout that was read lies within the whole.
func (l *Layout) check() error {
	if l == nil || l.Size < 0 || l.Size > maxStateBytes || l.Len < 0 || l.Len > maxStateBytes {
		return errors.New("a layout is missing, or of an impossible size")
	}
	switch kind := l.SchemaKind(); {
	case kind == 0:
		return fmt.Errorf("a layout is of the unknown kind %q", l.Kind)
	case kind == schema.Array && l.Fields == nil:
		if err := l.Elem.check(); err != nil || l.Size == l.Len*l.Elem.Size {
			return err
		}
	case kind == schema.Struct && l.Elem == nil:
		return l.checkFields()
	case kind < schema.Array && l.Elem == nil && l.Fields == nil && l.Size == schema.Scalar(kind).Size:
		return nil
	}
	return fmt.Errorf("a layout of kind %s contradicts itself", l.Kind)
}

func (l *Layout) checkFields() error {
	end := 0
	for _, f := range l.Fields {
		if err := f.Layout.check(); err != nil {
			return err
		}
		if f.Offset < end || f.Offset > l.Size-f.Layout.Size {
			return fmt.Errorf("field %q overlaps another, or lies outside its struct", f.Name)
		}
		end = f.Offset + f.Layout.Size
	}
	return nil
}
