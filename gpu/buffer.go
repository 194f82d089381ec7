package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"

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
