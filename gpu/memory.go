package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/backend/accel"
	"github.com/ringbus/ringbus/internal/backend/shm"
)

// Buffer is device memory that holds values of T. It lasts until it is freed, and stays on the device between calls.
// As an [Arg] it is a pointer to its first value.
//
// T is a number, a bool, or an array or struct of those, laid out as in C++.
type Buffer[T any] struct{ span }

// span is part of an allocation.
type span struct {
	memory        *Memory
	allocation    *allocation
	offset, bytes uint64
}

func (s span) at() uint64 { return s.allocation.at + s.offset }

// Alloc returns a buffer of n zeros.
func Alloc[T any](ctx context.Context, m *Memory, n int) (*Buffer[T], error) {
	if err := accel.CheckPlain(reflect.TypeFor[T]()); err != nil {
		return nil, err
	}
	if n < 0 || uint64(n) > math.MaxInt64/sizeOf[T]() {
		return nil, fmt.Errorf("a buffer cannot hold %d values", n)
	}
	b := &Buffer[T]{span{memory: m, bytes: uint64(n) * sizeOf[T]()}}
	if err := m.owner.queue.do(ctx, func(j *job) (err error) {
		b.allocation, err = m.allocate(j, b.bytes)
		return err
	}); err != nil {
		return nil, m.owner.wrap(err)
	}
	return b, nil
}

// Upload returns a buffer with a copy of values.
func Upload[T any](ctx context.Context, m *Memory, values []T) (*Buffer[T], error) {
	b, err := Alloc[T](ctx, m, len(values))
	if err != nil {
		return nil, err
	}
	if err := b.Write(ctx, values); err != nil {
		go func() { _ = b.Free() }() // it may have to wait for other work, which the caller no longer wants to
		return nil, err
	}
	return b, nil
}

// Len returns how many values the buffer holds.
func (b *Buffer[T]) Len() int { return int(b.bytes / sizeOf[T]()) }

// Slice returns the values from one index up to another, in the same memory. Like slicing, it panics if they are out of range.
func (b *Buffer[T]) Slice(from, to int) *Buffer[T] {
	if from < 0 || to < from || to > b.Len() {
		panic(fmt.Sprintf("gpu: slice [%d:%d] is out of range for a buffer of %d", from, to, b.Len()))
	}
	return &Buffer[T]{span{b.memory, b.allocation, b.offset + uint64(from)*sizeOf[T](), uint64(to-from) * sizeOf[T]()}}
}

// Write copies values to the start of the buffer.
func (b *Buffer[T]) Write(ctx context.Context, values []T) error {
	return b.transfer(ctx, accel.Write, values)
}

// Read fills values from the start of the buffer.
func (b *Buffer[T]) Read(ctx context.Context, values []T) error {
	return b.transfer(ctx, accel.Read, values)
}

func (b *Buffer[T]) transfer(ctx context.Context, op accel.Op, values []T) error {
	if len(values) > b.Len() {
		return fmt.Errorf("the slice has %d values, and the buffer only %d", len(values), b.Len())
	}
	a := b.memory.owner
	return a.wrap(a.queue.do(ctx, func(j *job) error {
		if b.allocation.freed != nil {
			return b.allocation.freed
		}
		moved, err := b.memory.transfer(j, op, b.at(), shm.BytesOf(values))
		a.history.addCopy(op, moved)
		return err
	}))
}

// CopyTo copies the buffer, within the device, to the start of another that it does not overlap.
func (b *Buffer[T]) CopyTo(ctx context.Context, to *Buffer[T]) error {
	switch {
	case to.memory != b.memory:
		return errors.New("the buffers belong to different accelerators: Read one and Write the other")
	case to.bytes < b.bytes:
		return fmt.Errorf("the buffer has %d values, and its destination only %d", b.Len(), to.Len())
	case to.allocation == b.allocation && to.offset < b.offset+b.bytes && b.offset < to.offset+b.bytes:
		return errors.New("the buffers overlap: copy by way of a third")
	}
	a := b.memory.owner
	return a.wrap(a.queue.do(ctx, func(j *job) error {
		if err := cmp.Or(b.allocation.freed, to.allocation.freed); err != nil || b.bytes == 0 {
			return err
		}
		_, err := a.request(j, accel.Copy, accel.Message{A: to.at(), B: b.bytes, C: b.at()})
		return err
	}))
}

// Free gives up the memory, for all slices of it, once earlier work is done. It does nothing if the memory is gone.
func (b *Buffer[T]) Free() error {
	return b.memory.owner.release(func(j *job) error { return b.memory.free(j, b.allocation) })
}

// release runs a job that gives something up, which a closed accelerator has done already.
func (a *Accelerator) release(work func(*job) error) error {
	if err := a.queue.doDespiteResets(context.Background(), work); !errors.Is(err, ErrClosed) {
		return a.wrap(err)
	}
	return nil
}

func (b *Buffer[T]) argument() argument {
	if b == nil || b.memory == nil {
		return argument{err: errors.New("it is a buffer that was never allocated")}
	}
	return argument{element: reflect.TypeFor[T](), form: onDevice, span: b.span, length: b.Len()}
}

func sizeOf[T any]() uint64 { return uint64(reflect.TypeFor[T]().Size()) }

const (
	// guardBytes lie on either side of each allocation, for Execution.Debug to watch. They keep CUDA's alignment.
	guardBytes = 256

	maxPooledBytes, maxPooled = 64 << 20, 64
)

// Memory manages an accelerator's buffers. See [Alloc] and [Upload].
type Memory struct {
	owner *Accelerator

	// Only jobs use these.
	live map[*allocation]bool
	pool []*allocation // temporary buffers that wait to be used again, the oldest first

	mu    sync.Mutex
	usage MemoryUsage
}

// MemoryUsage counts an accelerator's own memory. [Readings] has the whole device's.
type MemoryUsage struct {
	Buffers     int   // in use
	Bytes       int64 // in those
	PooledBytes int64 // kept for reuse, and given up when room is short
	PeakBytes   int64 // of both together
	LimitBytes  int64 // zero if there is none

	Allocations int64 // that the device was asked for
	Reuses      int64 // that the pool served
}

// allocation is device memory. Only jobs use it.
type allocation struct {
	at, bytes uint64 // without the guards
	freed     error  // why it is no longer there
}

// Usage returns the present figures.
func (m *Memory) Usage() MemoryUsage {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.usage
}

func (m *Memory) account(change func(*MemoryUsage)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.usage)
	m.usage.Buffers, m.usage.PeakBytes = len(m.live), max(m.usage.PeakBytes, m.usage.Bytes+m.usage.PooledBytes)
}

// Only jobs of the accelerator's queue may call the rest of this file.

// allocate returns zeroed device memory. If there is no room, it empties the pool and tries again.
func (m *Memory) allocate(j *job, bytes uint64) (*allocation, error) {
	reply, err := accel.Message{}, ErrOutOfMemory
	u := m.Usage()
	if u.LimitBytes == 0 || bytes <= uint64(u.LimitBytes-u.Bytes-u.PooledBytes) {
		reply, err = m.owner.request(j, accel.Allocate, accel.Message{A: bytes + 2*guardBytes})
	}
	switch short := errors.Is(err, ErrOutOfMemory); {
	case short && len(m.pool) > 0:
		if err := m.shrinkPool(j, 0); err != nil {
			return nil, err
		}
		return m.allocate(j, bytes)
	case short:
		return nil, fmt.Errorf("%w: %d bytes are wanted, and buffers hold %d of the limit of %d; free some, or work in smaller pieces", err, bytes, u.Bytes, u.LimitBytes)
	case err != nil:
		return nil, err
	}
	b := &allocation{at: reply.A + guardBytes, bytes: bytes}
	m.live[b] = true
	m.account(func(u *MemoryUsage) { u.Bytes, u.Allocations = u.Bytes+int64(bytes), u.Allocations+1 })
	return b, nil
}

func (m *Memory) free(j *job, b *allocation) error {
	if !m.live[b] {
		return nil
	}
	b.freed = ErrFreed
	delete(m.live, b)
	m.account(func(u *MemoryUsage) { u.Bytes -= int64(b.bytes) })
	return m.freeOnDevice(j, b)
}

func (m *Memory) freeOnDevice(j *job, b *allocation) error {
	if !m.owner.Available() {
		return nil // it went with the executor
	}
	_, err := m.owner.request(j, accel.Free, accel.Message{A: b.at - guardBytes, B: b.bytes + 2*guardBytes})
	return err
}

// reserved returns the size of the temporary buffer for so many bytes.
func (r Reuse) reserved(bytes uint64) uint64 {
	if r != ReuseSimilar || bytes == 0 || bytes > maxPooledBytes {
		return bytes
	}
	return 1 << bits.Len64(bytes-1)
}

// takeTemporary returns a temporary buffer, and whether an earlier call has used it.
func (m *Memory) takeTemporary(j *job, bytes uint64, reuse Reuse) (b *allocation, used bool, err error) {
	reserved := reuse.reserved(bytes)
	if i := slices.IndexFunc(m.pool, func(b *allocation) bool { return b.bytes == reserved }); i >= 0 && reuse != ReuseNone {
		b = m.pool[i]
		m.pool = slices.Delete(m.pool, i, i+1)
		m.live[b] = true
		m.account(func(u *MemoryUsage) {
			u.Bytes, u.PooledBytes, u.Reuses = u.Bytes+int64(reserved), u.PooledBytes-int64(reserved), u.Reuses+1
		})
		return b, true, nil
	}
	if b, err = m.allocate(j, reserved); errors.Is(err, ErrOutOfMemory) && reserved > bytes {
		b, err = m.allocate(j, bytes)
	}
	return b, false, err
}

func (m *Memory) returnTemporary(j *job, b *allocation, reuse Reuse) error {
	if reuse == ReuseNone || b.bytes > maxPooledBytes {
		return m.free(j, b)
	}
	delete(m.live, b)
	m.pool = append(m.pool, b)
	m.account(func(u *MemoryUsage) { u.Bytes, u.PooledBytes = u.Bytes-int64(b.bytes), u.PooledBytes+int64(b.bytes) })
	return m.shrinkPool(j, maxPooled)
}

func (m *Memory) shrinkPool(j *job, most int) (err error) {
	for err == nil && (len(m.pool) > most || m.Usage().PooledBytes > maxPooledBytes) {
		b := m.pool[0]
		m.pool = m.pool[1:]
		m.account(func(u *MemoryUsage) { u.PooledBytes -= int64(b.bytes) })
		err = m.freeOnDevice(j, b)
	}
	return err
}

// freeAll frees every allocation on the device. The caller must then call markFreed.
func (m *Memory) freeAll(j *job) error {
	for b := range m.live {
		if err := m.freeOnDevice(j, b); err != nil {
			return err
		}
	}
	return m.shrinkPool(j, 0)
}

// markFreed makes every buffer fail with the given error, once the device no longer has their memory.
func (m *Memory) markFreed(why error) {
	for b := range m.live {
		b.freed = why
	}
	m.live, m.pool = map[*allocation]bool{}, nil
	m.account(func(u *MemoryUsage) { u.Bytes, u.PooledBytes = 0, 0 })
}

// transfer copies between the host and the device, as op says, a window at a time.
func (m *Memory) transfer(j *job, op accel.Op, at uint64, host []byte) (moved traffic, err error) {
	if err := m.owner.unusable(); err != nil { // a reset that failed has left no window
		return moved, err
	}
	window, began := m.owner.session.Load().Window, time.Now()
	for part := range slices.Chunk(host, len(window)) {
		if err := j.ctx.Err(); err != nil {
			return traffic{}, err
		}
		if op == accel.Write {
			copy(window, part)
		}
		if _, err := m.owner.request(j, op, accel.Message{A: at + uint64(moved.bytes), B: uint64(len(part))}); err != nil {
			return traffic{}, err
		}
		if op == accel.Read {
			copy(part, window)
		}
		moved = traffic{moved.bytes + int64(len(part)), time.Since(began)}
	}
	return moved, nil
}

func (m *Memory) fill(j *job, at, bytes uint64, value byte) error {
	if bytes == 0 {
		return nil
	}
	_, err := m.owner.request(j, accel.Fill, accel.Message{A: at, B: bytes, C: uint64(value)})
	return err
}
