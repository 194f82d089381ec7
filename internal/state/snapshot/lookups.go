package snapshot

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/lookup"
)

// Lookup describes one of a kernel's lookups. Its rows are in the kernel's state.
type Lookup struct {
	Name    string  `json:"name"`
	Layout  *Layout `json:"layout"`            // of a row
	Source  string  `json:"source,omitempty"`  // as in [executor.Lookup]
	Reloads bool    `json:"reloads,omitempty"` // likewise
	MaxRows int     `json:"max_rows"`

	vectors *lookup.Shape // set for the vectors of a graph's search, whose saved rows do not have the Layout
}

// Loaded says, by their Source, which lookups have had their whole stream. The rows of any other that reloads must not be used.
// No method changes it.
type Loaded map[string]StreamEnd

// StreamEnd is a place in a stream that some lookups have reached, or passed.
type StreamEnd struct {
	Created time.Time `json:"created"` // of the stream
	Seq     uint64    `json:"seq"`
}

func lookupsOf(k *executor.Kernel) (lookups []Lookup) {
	for i, l := range k.Lookups {
		def := &k.Def.Lookups[i]
		lookups = append(lookups, Lookup{Name: def.Name, Layout: layoutOf(def.Row), Source: l.Source, Reloads: l.Reloads, MaxRows: l.RowBound()})
		if shape, err := k.LookupShape(i); err == nil && def.HoldsVectors() { // lint has refused a shape that fails
			shape.Header.Seed, lookups[i].vectors = 0, &shape
		}
	}
	return lookups
}

// rows returns those of one of k's lookups, or nil.
func (k *Kernel) rows(index int) *lookup.Rows {
	if k.State.Lookups == nil {
		return nil
	}
	return k.State.Lookups[index]
}

// HasRows reports whether the snapshot has the rows of some lookup, though there may be none.
func (s *Snapshot) HasRows() bool {
	return slices.ContainsFunc(s.Kernels, func(k Kernel) bool {
		return slices.ContainsFunc(k.State.Lookups, func(rows *lookup.Rows) bool { return rows != nil })
	})
}

// HasOnlyCopy reports whether the snapshot has rows that no stream could give again.
func (s *Snapshot) HasOnlyCopy() bool {
	for _, k := range s.Kernels {
		for i, l := range k.Lookups {
			if rows := k.rows(i); rows != nil && rows.Count > 0 && !l.Reloads {
				return true
			}
		}
	}
	return false
}

// SetRows gives one of a graph's lookups other rows, or none. It changes no memory that the checkpoint may share with a snapshot.
func (c *Checkpoint) SetRows(g *executor.Graph, kernel, index int, rows *lookup.Rows) {
	if c.Kernels == nil {
		for _, k := range Empty(g).Kernels {
			c.Kernels = append(c.Kernels, k.State)
		}
	}
	all := make([]*lookup.Rows, len(g.Kernels[kernel].Lookups))
	copy(all, c.Kernels[kernel].Lookups)
	all[index], c.Kernels[kernel].Lookups = rows, all
}

// TakeRows gives each lookup of s the rows that another snapshot has under the same kernel, name and Source, or returns a [*RefusedError].
// The other's remaining rows are of no use: their lookups are gone, or follow something else now.
func (s *Snapshot) TakeRows(from *Snapshot) error {
	var reasons []string
	s.Loaded = from.Loaded
	for i := range s.Kernels {
		k := &s.Kernels[i]
		stored := from.Kernel(k.Name)
		if k.State.Lookups = nil; stored == nil || len(k.Lookups) == 0 {
			continue
		}
		k.State.Lookups = make([]*lookup.Rows, len(k.Lookups))
		for index, l := range k.Lookups {
			at := slices.IndexFunc(stored.Lookups, func(was Lookup) bool { return was.Name == l.Name && was.Source == l.Source })
			if at < 0 || stored.rows(at) == nil {
				continue
			}
			var err error
			if k.State.Lookups[index], err = l.convert(stored.Lookups[at].Layout, stored.rows(at)); err != nil {
				reasons = append(reasons, fmt.Sprintf("kernel %s has rows in lookup %s that no stream can give again, and %v", k.Name, l.Name, err))
			}
		}
	}
	if reasons != nil {
		return &RefusedError{Reasons: reasons}
	}
	return nil
}

// convert returns rows of the same Source in l's layout. A field may go, or become wider, but there is nothing to fill a new one with.
func (l Lookup) convert(was *Layout, rows *lookup.Rows) (*lookup.Rows, error) {
	switch {
	case l.Reloads: // its Source covers the layout
		return rows, nil
	case rows.Count == 0:
		return nil, nil
	case rows.Count > l.MaxRows:
		return nil, fmt.Errorf("its max_rows is now below their number, %d, so raise that", rows.Count)
	case l.vectors != nil && rows.RowBytes == was.Size:
		return nil, errors.New("they are no vectors (give the kernel another name, so that it starts empty)")
	case l.vectors != nil && rows.Count > l.vectors.VectorRows(rows.RowBytes):
		return nil, fmt.Errorf("its dimensions and max_rows no longer hold %d vectors of %d elements", rows.Count, rows.RowBytes/4-1)
	case l.vectors != nil:
		return rows, nil
	}
	if reflect.DeepEqual(was, l.Layout) {
		return rows, nil
	}
	const advice = "(give the lookup another name, so that it starts empty, and publish its rows again)"
	kept, lacking := was.keptBy(l.Layout)
	if rows.RowBytes != was.Size {
		return nil, errors.New("they are of another type " + advice)
	} else if lacking != "" {
		return nil, fmt.Errorf("they lack the new field %s %s", lacking, advice)
	}
	var c conversion
	if c.match("", kept, l.Layout, 0, 0); c.reasons != nil {
		return nil, fmt.Errorf("it %s %s", c.reasons[0], advice)
	}
	converted := &lookup.Rows{RowBytes: l.Layout.Size}
	for key, row := range rows.All() {
		c.apply(converted.Add(key), row)
	}
	return converted, nil
}

// keptBy returns l with only the fields that another layout has, or else the name of one that only the other has.
func (l *Layout) keptBy(other *Layout) (_ *Layout, lacking string) {
	kept := *l
	if l.Elem != nil && other.Elem != nil {
		kept.Elem, lacking = l.Elem.keptBy(other.Elem)
		return &kept, lacking
	}
	kept.Fields = nil
	for _, wanted := range other.Fields {
		f := l.Field(wanted.Name)
		if f == nil {
			return nil, wanted.Name
		}
		inner, lacking := f.Layout.keptBy(wanted.Layout)
		if lacking != "" {
			return nil, wanted.Name + "." + lacking
		}
		kept.Fields = append(kept.Fields, Field{Name: f.Name, Offset: f.Offset, Layout: inner})
	}
	return &kept, ""
}

// lookupHeader is a lookup in a stored snapshot's header.
type lookupHeader struct {
	Lookup
	Rows     uint32 `json:"rows"`
	RowBytes uint32 `json:"row_bytes"`
	Bytes    int64  `json:"bytes"`
}

// encodeLookups returns the headers and the rows of k's lookups, but for those with files.
func (k *Kernel) encodeLookups() (headers []lookupHeader, parts [][]byte) {
	for i, l := range k.Lookups {
		if rows := k.rows(i); rows != nil {
			headers, parts = append(headers, lookupHeader{l, uint32(rows.Count), uint32(rows.RowBytes), int64(len(rows.Data))}), append(parts, rows.Data)
		}
	}
	return headers, parts
}

func (b body) lookups(k *Kernel, headers []lookupHeader) (err error) {
	for _, h := range headers {
		if err := h.Layout.check(); err != nil {
			return err
		}
		if h.Bytes < 0 {
			return errors.New("a lookup is of an impossible size")
		}
		rows := &lookup.Rows{RowBytes: int(h.RowBytes), Count: int(h.Rows)}
		if rows.Data, err = b.next(h.Bytes); err == nil {
			err = rows.Check()
		}
		if err != nil {
			return fmt.Errorf("lookup %s: %w", h.Name, err)
		}
		k.Lookups, k.State.Lookups = append(k.Lookups, h.Lookup), append(k.State.Lookups, rows)
	}
	return nil
}
