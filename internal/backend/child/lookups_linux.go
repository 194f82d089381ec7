package child

import (
	"context"
	"errors"
	"unsafe"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/lookup"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// lookupMemory is where one of a kernel's lookups lies. The commands' lock guards it.
type lookupMemory struct {
	executor.PlacedLookup
	granted shm.LookupGrant           // if it is segmented
	parts   [shm.LookupParts][]extent // each part's segments, or its one extent in the heap
}

func newLookupMemory(placed []executor.PlacedLookup) []lookupMemory {
	all := make([]lookupMemory, len(placed))
	for i, p := range placed {
		m := &all[i]
		if m.PlacedLookup = p; m.isSegmented() {
			first := extent{m.inSegments(unsafe.Offsetof(shm.LookupSegments{}.FirstCells)), p.Empty.SegmentBytes(shm.LookupIndex, 0)}
			m.parts[shm.LookupIndex], m.granted.Bytes[shm.LookupIndex] = []extent{first}, uint64(first.bytes)
			continue
		}
		for part, at := range [...]int{shm.LookupPagesAt, int(p.Empty.IndexAt), int(p.Empty.DataAt)} {
			m.parts[part] = []extent{{p.Table + shm.Address(at), p.Shape.Bytes - at}}
		}
	}
	return all
}

func (m *lookupMemory) isSegmented() bool { return m.Empty.Segmented != 0 }

// inSegments returns the address of an offset in the table's [shm.LookupSegments].
func (m *lookupMemory) inSegments(offset uintptr) shm.Address {
	return m.Table + shm.LookupPagesAt + shm.Address(offset)
}

// takeRequest returns the memory that the lookup asks for, or zero. Its kernel waits for an answer, and so does not write it.
func (m *lookupMemory) takeRequest(shared shm.Memory) (request shm.LookupGrant) {
	if m.isSegmented() {
		stored := (*shm.LookupGrant)(unsafe.Pointer(shared.Word(m.Request)))
		request, *stored = *stored, request
	}
	return request
}

// answerLookup grants a request. A refusal ends the executor, since a lookup that lacked a row would give wrong results.
func (c *conn) answerLookup(ctx context.Context, kernel, index int, request shm.LookupGrant) error {
	err := c.growLookup(ctx, kernel, index, request)
	if err == nil {
		_, err = c.runCommand(ctx, kernel, shm.Command{Kind: shm.CommandResume})
	}
	return err
}

// growLookup adds segments to a table until it has what is wanted, and tells the table what it has.
func (c *conn) growLookup(ctx context.Context, kernel, index int, wanted shm.LookupGrant) error {
	m := &c.lookups[kernel][index]
	for part := range shm.LookupParts {
		for m.granted.Bytes[part] < wanted.Bytes[part] {
			if err := c.addSegment(ctx, kernel, m, part); errors.Is(err, executor.ErrNoMemory) {
				return c.Layout.Graph.Kernels[kernel].LookupGrowthError(index, err)
			} else if err != nil {
				return err
			}
		}
	}
	return c.copyIn(ctx, kernel, m.inSegments(unsafe.Offsetof(shm.LookupSegments{}.Granted)), shm.BytesOf([]shm.LookupGrant{m.granted}))
}

func (c *conn) addSegment(ctx context.Context, kernel int, m *lookupMemory, part int) error {
	segment := len(m.parts[part])
	bytes := m.Empty.SegmentBytes(part, segment)
	at, err := c.allocate(ctx, kernel, bytes)
	if err != nil {
		return err
	}
	m.parts[part] = append(m.parts[part], extent{at, bytes})
	m.granted.Bytes[part] += uint64(bytes)
	pointer := m.inSegments(unsafe.Offsetof(shm.LookupSegments{}.Pointers) + 8*uintptr(part*shm.LookupMaxSegments+segment))
	return c.copyIn(ctx, kernel, pointer, shm.BytesOf([]uint64{uint64(at.Offset())}))
}

// copyTable calls move for a table's header, and then for what that says is in use of some of its parts.
func (m *lookupMemory) copyTable(t *lookup.Table, move func(shm.Address, []byte) error, parts ...int) error {
	if err := move(m.Table, t.Memory()[:shm.LookupPagesAt]); err != nil {
		return err
	}
	for _, part := range parts {
		used := t.Used()[part]
		if err := copyExtents(m.parts[part], t.Memory()[used.At:][:used.Bytes], move); err != nil {
			return err
		}
	}
	return nil
}

// saveLookups returns the rows of each of a kernel's lookups that takes updates. The caller holds the commands' lock.
func (c *conn) saveLookups(ctx context.Context, kernel int) ([]*lookup.Rows, error) {
	var saved []*lookup.Rows
	for i := range c.lookups[kernel] {
		rows, err := c.saveLookup(ctx, kernel, &c.lookups[kernel][i])
		if err != nil {
			return nil, err
		}
		saved = append(saved, rows)
	}
	return saved, nil
}

func (c *conn) saveLookup(ctx context.Context, kernel int, m *lookupMemory) (rows *lookup.Rows, err error) {
	if m.Table == 0 {
		return rows, nil
	}
	t, err := lookup.New(m.Shape)
	if err != nil {
		return nil, err
	}
	defer t.Free()
	fetch := func(at shm.Address, to []byte) error { return c.copyOut(ctx, kernel, at, to) }
	if err := m.copyTable(t, fetch, shm.LookupPages, shm.LookupData); err != nil {
		return nil, err
	}
	return t.Rows(), nil
}

// restoreLookup builds a table here, and copies it to the kernel. A CommandRestore must follow.
func (c *conn) restoreLookup(ctx context.Context, kernel, index int, rows *lookup.Rows) error {
	m := &c.lookups[kernel][index]
	t, err := lookup.New(m.Shape)
	if err != nil {
		return err
	}
	defer t.Free()
	if err := t.Load(rows); err != nil {
		return err
	}
	if m.isSegmented() {
		var wanted shm.LookupGrant
		for part, used := range t.Used() {
			wanted.Bytes[part] = uint64(used.Bytes)
		}
		if err := c.growLookup(ctx, kernel, index, wanted); err != nil {
			return err
		}
	}
	store := func(at shm.Address, from []byte) error { return c.copyIn(ctx, kernel, at, from) }
	return m.copyTable(t, store, shm.LookupPages, shm.LookupIndex, shm.LookupData)
}
