package cuda

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/ringbus/ringbus/internal/backend/child"
	"github.com/ringbus/ringbus/internal/backend/executor"
)

const (
	// stagingBytes is the most that one request uploads, so that other requests and kernels in event mode hardly wait for it.
	stagingBytes = 4 << 20
	// A new block has one part in this many to spare, so that a model that grows with each reload seldom needs another.
	headroomOneIn = 4
	minBlockBytes = 1 << 20
)

// tableBlock is device memory that holds the tables of some graphs.
type tableBlock struct {
	address uint64
	bytes   int
	refs    int // the graphs that are not retired, and the instances that may read it
}

// version is a graph whose tables are on the device.
type version struct {
	layout *executor.Layout
	block  *tableBlock
}

// deviceTables is the tables on a device. Freeing memory would wait for the resident kernels, so a block that has no
// references takes the tables of a later graph.
type deviceTables struct {
	region    uint64 // the address of the tables region, which is the first block
	staging   []byte // pinned
	stagingAt int    // in the file of rings
	uploading sync.Mutex

	mu       sync.Mutex
	blocks   []*tableBlock
	versions map[*executor.Graph]version
}

// add records that a block holds the tables of some graphs.
func (t *deviceTables) add(block *tableBlock, graphs []*executor.Graph, layouts []*executor.Layout) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, g := range graphs {
		if _, known := t.versions[g]; !known {
			t.versions[g] = version{layouts[i], block}
			block.refs++
		}
	}
}

func (t *deviceTables) retire(g *executor.Graph) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if v, known := t.versions[g]; known {
		delete(t.versions, g)
		v.block.refs--
	}
}

func (t *deviceTables) unref(block *tableBlock) {
	t.mu.Lock()
	defer t.mu.Unlock()
	block.refs--
}

// acquire returns the data of a graph for one instance.
func (t *deviceTables) acquire(g *executor.Graph) (child.Data, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	v, known := t.versions[g]
	if !known {
		return child.Data{}, executor.ErrUnknownGraph
	}
	v.block.refs++
	return child.Data{Layout: v.layout, Distance: int64(v.block.address - t.region), Release: func() { t.unref(v.block) }}, nil
}

// takeUnused returns the smallest unused block of at least some bytes, with one reference, or nil.
func (t *deviceTables) takeUnused(bytes int) *tableBlock {
	t.mu.Lock()
	defer t.mu.Unlock()
	slices.SortFunc(t.blocks, func(a, b *tableBlock) int { return cmp.Compare(a.bytes, b.bytes) })
	for _, block := range t.blocks {
		if block.refs == 0 && block.bytes >= bytes {
			block.refs++
			return block
		}
	}
	return nil
}

// takeBlock returns a block that no kernel reads, with one reference.
func (p *deviceProcess) takeBlock(ctx context.Context, bytes int) (*tableBlock, error) {
	if bytes == 0 {
		return &tableBlock{refs: 1}, nil
	}
	if block := p.tables.takeUnused(bytes); block != nil {
		if err := p.awaitStops(ctx); err != nil { // a closed instance may still be finishing a round
			p.tables.unref(block)
			return nil, err
		}
		return block, nil
	}
	block := &tableBlock{bytes: max(bytes+bytes/headroomOneIn, minBlockBytes), refs: 1}
	reply, err := p.request(ctx, RunRequest{TablesBytes: block.bytes})
	if err != nil {
		return nil, err
	}
	if reply.Refusal != "" {
		return nil, fmt.Errorf("%w: %s", executor.ErrNoSwap, reply.Refusal)
	}
	block.address = reply.Address
	p.tables.mu.Lock()
	defer p.tables.mu.Unlock()
	p.tables.blocks = append(p.tables.blocks, block)
	return block, nil
}

// upload puts one copy of the graphs' tables on the device, while its kernels run.
func (p *deviceProcess) upload(ctx context.Context, graphs []stageGraph) error {
	defer runtime.KeepAlive(graphs) // a program's data lasts only as long as the program
	var set executor.TableSet
	var keys []*executor.Graph
	var layouts []*executor.Layout
	for _, g := range graphs {
		l, err := set.Layout(g.loaded)
		if err != nil {
			return err
		}
		keys, layouts = append(keys, g.given), append(layouts, l)
	}
	block, err := p.takeBlock(ctx, set.Bytes)
	if err != nil {
		return err
	}
	defer p.tables.unref(block)
	p.tables.uploading.Lock()
	defer p.tables.uploading.Unlock()
	for at := 0; at < set.Bytes; at += stagingBytes {
		end := min(at+stagingBytes, set.Bytes)
		for _, part := range set.Parts {
			if part.At < end && at < part.At+len(part.Data) {
				copy(p.tables.staging[max(part.At-at, 0):], part.Data[max(at-part.At, 0):])
			}
		}
		_, err := p.request(ctx, RunRequest{Upload: &Upload{From: p.tables.stagingAt, To: block.address + uint64(at), Bytes: end - at}})
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
	p.tables.add(block, keys, layouts)
	return nil
}
