package child

import (
	"context"

	"github.com/ringbus/ringbus/internal/backend/executor"
)

// Data is a graph's parameters, with its tables where an instance's kernels can read them.
type Data struct {
	Layout   *executor.Layout
	Distance int64  // of the tables, from the tables region with which the kernels were started
	Release  func() // says that the kernels no longer read the tables, or have been released
}

// PrepareSwap leaves only the parameters to be copied, which hold the offsets of the tables. Kernels keep no copy of either:
// a helper reads them after it has acquired a claim, and the lead block runs the command itself.
func (c *conn) PrepareSwap(ctx context.Context, next *executor.Graph) (commit func(context.Context) error, free func(), err error) {
	data, err := c.Load(ctx, next)
	if err != nil {
		return nil, nil, err
	}
	unused := []Data{data}
	commit = func(ctx context.Context) error {
		c.commands.Lock()
		defer c.commands.Unlock()
		if err := c.err(); err != nil {
			return err
		}
		old := c.inUse
		c.inUse, unused = append(c.inUse, data), nil // after a failure, the kernels may read either
		if err := c.writeParams(ctx, data); err != nil {
			return err
		}
		c.inUse, unused = []Data{data}, old
		return nil
	}
	return commit, func() { release(unused) }, nil
}

// writeParams gives every kernel its parameters. The caller holds the commands' lock.
func (c *conn) writeParams(ctx context.Context, data Data) error {
	for kernel := range c.Layout.Plans {
		if err := c.copyIn(ctx, kernel, c.Layout.Plans[kernel].Params, data.Layout.Params(kernel, data.Distance)); err != nil {
			return err
		}
	}
	return nil
}

// applyFirstData gives new kernels their data, unless they were started with it.
func (c *conn) applyFirstData(ctx context.Context) error {
	if c.Data.Layout == c.Layout {
		return nil
	}
	c.commands.Lock()
	defer c.commands.Unlock()
	return c.writeParams(ctx, c.Data)
}

func (c *conn) releaseData() {
	c.commands.Lock()
	inUse := c.inUse
	c.inUse = nil
	c.commands.Unlock()
	release(inUse)
}

func release(all []Data) {
	for _, data := range all {
		data.Release()
	}
}
