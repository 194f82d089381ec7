package executor

import (
	"encoding/binary"
	"slices"
	"unsafe"

	"github.com/ringbus/ringbus/internal/backend/shm"
)

// LeastDeviceTile is the fewest records in a tile on a GPU. Every tile there has room for a multiple of it.
const LeastDeviceTile = 4

// params is what a kernel finds at KernelPlan.Params. It is all that leads to its tables and weights.
type params struct {
	data    []byte
	offsets []int // where data has an offset in the tables region
}

// modelParams is ModelParams in tile.h.
type modelParams struct {
	program    uint64
	deviceTile uint64 // the records whose arenas fit in a team's scratch on a GPU
}

// Params returns a kernel's parameters, for an executor that has the layout's tables at a distance from its tables region.
func (l *Layout) Params(kernel int, distance int64) []byte {
	data := slices.Clone(l.params[kernel].data)
	for _, at := range l.params[kernel].offsets {
		binary.NativeEndian.PutUint64(data[at:], binary.NativeEndian.Uint64(data[at:])+uint64(distance))
	}
	return data
}

// DeviceTile returns how many records of a model fit in the scratch that g's code has on a GPU, or 0 if it has no code.
func (g *Graph) DeviceTile(kernel int) int {
	if g.Code.DeviceArenaBytes == nil {
		return 0
	}
	return g.Code.DeviceArenaBytes[kernel] / g.Kernels[kernel].Def.Program.ArenaBytes / LeastDeviceTile * LeastDeviceTile
}

func (l *Layout) placeParams(kernel int, tables *TableSet) shm.Address {
	before := tables.Bytes
	p := l.Graph.params(kernel, tables)
	l.params, l.Tables = append(l.params, p), l.Tables+tables.Bytes-before
	l.TransferBytes = max(l.TransferBytes, min(shm.Align(len(p.data), 8), maxTransferBytes))
	return put(l, p.data)
}

func (g *Graph) params(kernel int, tables *TableSet) params {
	k := &g.Kernels[kernel]
	if p := k.Def.Program; p != nil {
		data := shm.BytesOf([]modelParams{{tables.Place(p.Data), uint64(g.DeviceTile(kernel))}})
		return params{append(data, make([]byte, 8*len(k.Lookups))...), []int{0}} // its lookups' fields follow
	}
	p := params{data: slices.Clone(k.Params)}
	for port, out := range k.Def.Outputs {
		copy(p.data[out.Offset:], shm.BytesOf([]uint32{uint32(port)}))
	}
	for i, t := range k.Tables {
		at := k.Def.Tables[i].Offset
		ref := shm.TableRef{Cells: tables.Place(t.Cells), Norms: tables.Place(shm.BytesOf(t.Norms)), Rows: uint64(t.Rows), Cols: uint64(t.Cols)}
		copy(p.data[at:], shm.BytesOf([]shm.TableRef{ref}))
		p.offsets = append(p.offsets, at+int(unsafe.Offsetof(ref.Cells)), at+int(unsafe.Offsetof(ref.Norms)))
	}
	for i, l := range k.Lookups {
		if at := k.Def.Lookups[i].Offset; l.File != nil {
			binary.NativeEndian.PutUint64(p.data[at:], tables.Place(l.File.Memory()))
			p.offsets = append(p.offsets, at)
		}
	}
	return p
}
