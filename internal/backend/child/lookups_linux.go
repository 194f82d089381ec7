package child

import (
	"context"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/lookup"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// saveLookups returns the rows of each of a kernel's lookups that takes updates. The caller holds the commands' lock.
func (c *conn) saveLookups(ctx context.Context, kernel int) ([]*lookup.Rows, error) {
	var saved []*lookup.Rows
	for _, placed := range c.Layout.PlacedLookups[kernel] {
		rows, err := c.saveLookup(ctx, kernel, &placed)
		if err != nil {
			return nil, err
		}
		saved = append(saved, rows)
	}
	return saved, nil
}

func (c *conn) saveLookup(ctx context.Context, kernel int, placed *executor.PlacedLookup) (rows *lookup.Rows, err error) {
	if placed.Table == 0 {
		return rows, nil
	}
	t, err := lookup.New(placed.Shape)
	if err != nil {
		return nil, err
	}
	defer t.Free()
	fetch := func(e lookup.Extent) error {
		return c.copyOut(ctx, kernel, placed.Table+shm.Address(e.At), t.Memory()[e.At:][:e.Bytes])
	}
	if err := fetch(t.Used()[0]); err != nil { // the header, which says how much else is in use
		return nil, err
	}
	for _, e := range []lookup.Extent{t.Used()[0], t.Used()[2]} {
		if err := fetch(e); err != nil {
			return nil, err
		}
	}
	return t.Rows(), nil
}

// restoreLookup builds a table here, and copies it to the kernel. A CommandRestore must follow.
func (c *conn) restoreLookup(ctx context.Context, kernel int, placed *executor.PlacedLookup, rows *lookup.Rows) error {
	t, err := lookup.New(placed.Shape)
	if err != nil {
		return err
	}
	defer t.Free()
	if err := t.Load(rows); err != nil {
		return err
	}
	for _, e := range t.Used() {
		if err := c.copyIn(ctx, kernel, placed.Table+shm.Address(e.At), t.Memory()[e.At:][:e.Bytes]); err != nil {
			return err
		}
	}
	return nil
}
