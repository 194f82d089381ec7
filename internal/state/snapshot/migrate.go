package snapshot

import (
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// RefusedError says that stored state cannot be migrated to the code without loss. No retry can help.
type RefusedError struct {
	Reasons []string // each names its kernel
}

func (e *RefusedError) Error() string {
	return "the stored state does not fit this code: " + strings.Join(e.Reasons, "; ") +
		". Nothing was changed. Go back to the earlier code, or save the state with `worker ctl export`, edit that file, and load it with `worker ctl import` (for an embedded server, give both its --data DIR)"
}

// Restore returns the checkpoint from which g carries on. It is the inverse of [Capture], after [Snapshot.Migrate].
func (s *Snapshot) Restore(g *executor.Graph) (Checkpoint, error) {
	migrated, err := s.Migrate(g)
	if err != nil {
		return Checkpoint{}, err
	}
	c := Checkpoint{Now: s.Now, Clock: s.Clock, TickStamp: s.TickStamp, Kernels: make([]executor.KernelState, len(migrated.Kernels)), Sorter: s.Sorter, Loaded: s.Loaded}
	c.Requests = s.Requests
	for i, k := range migrated.Kernels {
		c.Kernels[i] = k.State
	}
	return c, nil
}

// Migrate returns the state in the layout of g's kernels, matched by kernel name and Go field name, or a [*RefusedError].
//
// A kernel whose layout, max_keys and ttl are as stored gets its state bit for bit, in the snapshot's own memory,
// even if its table now grows. Any other gets its live keys, in their order. What is new starts at zero, a number may
// become a wider one, and a new ttl counts from a key's last input, or from now if there was none before.
// For the rows of lookups, see [Snapshot.TakeRows].
func (s *Snapshot) Migrate(g *executor.Graph) (*Snapshot, error) {
	migrated := Capture(g, Checkpoint{Now: s.Now, Clock: s.Clock, TickStamp: s.TickStamp, Sorter: s.Sorter, Requests: s.Requests})
	if err := s.migrateInto(migrated, func(stored, to *Kernel) bool { return stored.fits(to, g) }); err != nil {
		return nil, err
	}
	return migrated, nil
}

// migrateInto gives the kernels of another snapshot their state and rows. One that is unchanged shares the stored memory.
func (s *Snapshot) migrateInto(migrated *Snapshot, unchanged func(stored, to *Kernel) bool) error {
	var reasons []string
	for i := range s.Kernels {
		stored := &s.Kernels[i]
		to := migrated.Kernel(stored.Name)
		if to != nil && unchanged(stored, to) {
			to.State = stored.State
			continue
		}
		for _, reason := range stored.migrateTo(to, s.Now) {
			reasons = append(reasons, "kernel "+stored.Name+" "+reason)
		}
	}
	if reasons != nil {
		return &RefusedError{Reasons: reasons}
	}
	return migrated.TakeRows(s)
}

// fits reports whether a kernel of g can carry on from k's table as it is. A table that was bounded by the keys that are
// now reserved has only gained room.
func (k *Kernel) fits(to *Kernel, g *executor.Graph) bool {
	planned := &g.Kernels[slices.IndexFunc(g.Kernels, func(p executor.Kernel) bool { return p.Name == to.Name })]
	return (k.MaxKeys == to.MaxKeys || k.MaxKeys == planned.ReservedKeys()) && k.TTL == to.TTL && reflect.DeepEqual(k.Layout, to.Layout)
}

// migrateTo copies k's state into an empty kernel of the new code, which is nil if that has none of k's name, or says why it cannot.
func (k *Kernel) migrateTo(to *Kernel, now ring.Time) (reasons []string) {
	live := 0
	for range k.Live(now) {
		live++
	}
	if to != nil {
		to.State.Stamp = k.State.Stamp
	}
	switch {
	case live == 0:
		return nil
	case to == nil:
		return []string{fmt.Sprintf("is no longer in this stage, but has state for %s (if it was renamed or removed, import needs --drop %s)", keys(live), k.Name)}
	case to.Layout == nil:
		return []string{"is now stateless, but has state for " + keys(live)}
	}
	var c conversion
	if c.match("", k.Layout, to.Layout, 0, 0); c.reasons != nil {
		return c.reasons
	}
	to.State.Entries = make([]byte, 0, min(live, to.MaxKeys)*to.stride())
	for e := range k.Live(now) {
		expires := k.expiryUnder(to, e.Expires(), now)
		if expires <= now {
			continue
		}
		if to.Len() == to.MaxKeys {
			return []string{fmt.Sprintf("has state for %s, but max_keys is now %d, so raise that", keys(live), to.MaxKeys)}
		}
		c.apply(to.Add(k.Key(e), expires).State(), e.State())
	}
	return nil
}

// expiryUnder returns when a key of k expires under the ttl of to.
func (k *Kernel) expiryUnder(to *Kernel, expires, now ring.Time) ring.Time {
	switch {
	case k.TTL > 0 && expires != Never:
		return to.Expiry(expires - ring.Time(k.TTL))
	case now == 0: // the partition has no time yet, and a ttl from 1970 would end with its first record
		return Never
	}
	return to.Expiry(now) // nothing says when its last input came
}

func keys(n int) string {
	if n == 1 {
		return "1 key"
	}
	return fmt.Sprintf("%d keys", n)
}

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
