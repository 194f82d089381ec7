package executor

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"unsafe"

	"github.com/ringbus/ringbus/internal/backend/lookup"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// DefaultMaxRows is the most rows in a lookup whose pipeline gives no max_rows.
const DefaultMaxRows = 1_000_000

// Lookup says where the rows of one of a kernel's lookups come from: a file, or else the kernel's Updates.
type Lookup struct {
	File    *lookup.Table // from lookup.Build; it is in the tables region, and is no part of the kernel's state
	MaxRows int           // 0 for DefaultMaxRows

	// Source is a digest of what the updates come from. Rows that were saved under another are not restored.
	Source string
	// Reloads says that the rows can be read again from a stream. Source then covers the row's layout and MaxRows too.
	Reloads bool
}

// RowBound returns the most rows that a lookup with no file holds.
func (l *Lookup) RowBound() int { return cmp.Or(l.MaxRows, DefaultMaxRows) }

// LookupShape returns the size and first header of the table of one of k's lookups, which has no file, or why it is too large.
func (k *Kernel) LookupShape(index int) (lookup.Shape, error) {
	def := &k.Def.Lookups[index]
	shape, err := lookup.NewShape(def.Row.Size, k.Lookups[index].RowBound(), rand.Uint64())
	if def.HoldsVectors() {
		shape, err = lookup.NewVectorShape(def.LeastLength, def.MostLength, k.Lookups[index].RowBound(), k.boundsVectorBytes(index), rand.Uint64())
	}
	if err != nil {
		return shape, fmt.Errorf("lookup %s of kernel %s: %w; give it a lower max_rows", def.Name, k.Name, err)
	}
	return shape, nil
}

// ErrLookupTooLarge says that a lookup was refused memory. Another executor would be too.
var ErrLookupTooLarge = errors.New("its rows do not fit")

// LookupGrowthError adds the kernel, one of its lookups and the way out to the cause for which that could not grow.
func (k *Kernel) LookupGrowthError(index int, cause error) error {
	return fmt.Errorf("kernel %s: lookup %s: %w: %w; run fewer partitions on the device, or use one with more memory", k.Name, k.Def.Lookups[index].Name, ErrLookupTooLarge, cause)
}

// Subscriptions returns k's Inputs and then its Updates.
func (k *Kernel) Subscriptions() []Input { return slices.Concat(k.Inputs, k.Updates) }

// PlacedLookup is a lookup with its place in memory. It is zero for one that has a file.
type PlacedLookup struct {
	shm.LookupPlan
	Shape lookup.Shape
}

// placeLookups places the tables of k's lookups that take updates. Its parameters have been placed.
func (l *Layout) placeLookups(k *Kernel, plan *shm.KernelPlan, segmented bool) error {
	placed, plans := make([]PlacedLookup, len(k.Lookups)), make([]shm.LookupPlan, len(k.Lookups))
	for i, def := range k.Def.Lookups {
		if k.Lookups[i].File != nil {
			continue
		}
		shape, err := k.LookupShape(i)
		if err != nil {
			return err
		}
		bytes, request := shape.Bytes, shm.Address(0)
		if segmented {
			shape.Header.Segmented = 1
			bytes, request = shm.LookupPagesAt+int(unsafe.Sizeof(shm.LookupSegments{})), l.reserve(shm.Shared, int(unsafe.Sizeof(shm.LookupGrant{})))
		}
		plans[i] = shm.LookupPlan{
			Table: l.reserve(shm.Heap, bytes), Field: plan.Params + shm.Address(def.Offset),
			Update: l.reserve(shm.Heap, def.Update.Size), Rows: l.reserve(shm.Shared, 8), Request: request, Empty: shape.Header,
		}
		placed[i] = PlacedLookup{plans[i], shape}
		l.Lookups += bytes
		l.TransferBytes = max(l.TransferBytes, min(shape.Bytes, maxTransferBytes))
	}
	l.PlacedLookups, plan.Lookups = append(l.PlacedLookups, placed), put(l, plans)
	probes := k.Probes()
	plan.Probes, plan.ProbeCount = put(l, probes), uint64(len(probes))
	return nil
}

// lookupsWithoutData returns k's lookups, with nothing of a file's but that it is one.
func (k *Kernel) lookupsWithoutData() []Lookup {
	lookups := slices.Clone(k.Lookups)
	for i := range lookups {
		if lookups[i].File != nil {
			lookups[i] = Lookup{File: &lookup.Table{}}
		}
	}
	return lookups
}

func (l *Layout) lookupRows(kernel int, shared shm.Memory) (rows []int) {
	for i, placed := range l.PlacedLookups[kernel] {
		if rows = append(rows, 0); placed.Table != 0 {
			rows[i] = int(shared.Word(placed.Rows).Load())
		}
	}
	return rows
}

// checkLookups refuses saved rows that do not fit k's lookups.
func (k *Kernel) checkLookups(saved []*lookup.Rows) error {
	if saved != nil && len(saved) != len(k.Lookups) {
		return fmt.Errorf("it has rows for %d lookups, and the kernel has %d", len(saved), len(k.Lookups))
	}
	for i, rows := range saved {
		switch def, own := &k.Def.Lookups[i], &k.Lookups[i]; {
		case rows == nil:
		case def.HoldsVectors():
			if err := k.checkVectors(i, rows); err != nil {
				return fmt.Errorf("lookup %s: %w", def.Name, err)
			}
		case own.File != nil || rows.RowBytes != def.Row.Size:
			return fmt.Errorf("its rows are not those of lookup %s", def.Name)
		case rows.Count > own.RowBound():
			return fmt.Errorf("lookup %s has %d rows, and max_rows is %d; raise max_rows", def.Name, rows.Count, own.RowBound())
		default:
			if err := rows.Check(); err != nil {
				return fmt.Errorf("lookup %s: %w", def.Name, err)
			}
		}
	}
	return nil
}

// Probes returns the keys that k's handlers are likely to look up, by where they lie in its inputs' slots.
func (k *Kernel) Probes() (probes []shm.LookupProbe) {
	const keyBytes = int(unsafe.Sizeof(ring.Text{}))
	if k.Def.Program != nil || len(k.Lookups) == 0 {
		return nil
	}
	for i, in := range k.Inputs {
		for _, p := range k.Def.Handlers[in.Port].Probes {
			probe := shm.LookupProbe{Input: uint32(i), FieldAt: uint32(k.Def.Lookups[p.Lookup].Offset), KeyAt: uint32(shm.SlotBytes - keyBytes)}
			if p.KeyAt != lang.MessageKey {
				copies := in.Projection.Copies
				at := slices.IndexFunc(copies, func(c schema.Copy) bool { return c.To <= p.KeyAt && p.KeyAt+keyBytes <= c.To+c.Size })
				if at < 0 {
					continue
				}
				probe.KeyAt = uint32(shm.SlotBytes + copies[at].From + p.KeyAt - copies[at].To)
			}
			probes = append(probes, probe)
		}
	}
	return probes
}
