package shm

import (
	"sync/atomic"
	"unsafe"
)

// SlotBytes is the size of a Slot, and so the offset of its record.
const SlotBytes = int(unsafe.Sizeof(Slot{}))

// Stride returns the size of a slot with its record.
func Stride(recordBytes int) int { return SlotBytes + Align(recordBytes, 8) }

// Align rounds n up to a multiple of a power of two.
func Align(n, to int) int { return (n + to - 1) &^ (to - 1) }

// Before reports whether the wrapping counter a is behind b.
func Before(a, b uint32) bool { return int32(a-b) < 0 }

// HeadOf packs a ring's head.
func HeadOf(tail, frontier uint32) uint64 { return uint64(frontier)<<32 | uint64(tail) }

// Memory is a block of bytes aligned to 8.
type Memory []byte

// Allocate returns zeroed memory that only this process sees.
func Allocate(bytes int) Memory {
	return BytesOf(make([]uint64, Align(bytes, 8)/8))[:bytes:bytes]
}

// BytesOf returns the memory of values, which must hold no pointers.
func BytesOf[T any](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(values[0])))
}

// Control returns the flags at the start of a shared region.
func (m Memory) Control() *Control { return (*Control)(unsafe.Pointer(&m[0])) }

// Report returns the report at a.
func (m Memory) Report(a Address) *Report { return (*Report)(unsafe.Pointer(&m[a.Offset()])) }

// Word returns the head or cursor at a.
func (m Memory) Word(a Address) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer(&m[a.Offset()]))
}

// Ring returns the ring that p places in m.
func (m Memory) Ring(p RingPlan) Ring {
	return Ring{slots: unsafe.Pointer(&m[p.Slots.Offset()]), head: m.Word(p.Head), mask: p.Mask, stride: uintptr(p.Stride)}
}

// Ring is a view of a ring. Its user keeps its own tail or cursor.
type Ring struct {
	slots  unsafe.Pointer
	head   *atomic.Uint64
	mask   uint32
	stride uintptr
}

// Capacity returns the number of slots.
func (r *Ring) Capacity() uint32 { return r.mask + 1 }

// Slot returns the slot of a running index.
func (r *Ring) Slot(index uint32) *Slot {
	return (*Slot)(unsafe.Add(r.slots, uintptr(index&r.mask)*r.stride))
}

// Publish hands the slots before tail to the readers, whose Head it pairs with.
func (r *Ring) Publish(tail, frontier uint32) { r.head.Store(HeadOf(tail, frontier)) }

// Head returns what the writer last published.
func (r *Ring) Head() (tail, frontier uint32) {
	head := r.head.Load()
	return uint32(head), uint32(head >> 32)
}

// Record returns the bytes that follow s.
func (s *Slot) Record(bytes int) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(s)), SlotBytes+bytes)[SlotBytes:]
}

// RecordOf returns the record that follows s, as a T.
func RecordOf[T FaultRecord | Tick](s *Slot) *T {
	return (*T)(unsafe.Add(unsafe.Pointer(s), SlotBytes))
}
