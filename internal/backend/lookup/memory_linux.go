package lookup

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// reserve returns zeros outside Go's heap, where the room for rows that never come would put off garbage collection.
func reserve(bytes int) ([]byte, error) {
	return unix.Mmap(-1, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
}

func release(memory []byte) { _ = unix.Munmap(memory) } // it fails only for what is not a mapping

// useHugePages spares searches most of their TLB misses. It is only advice, which Linux takes from version 6.1.
func useHugePages(memory []byte) { adviseHugePages(memory, unix.MADV_COLLAPSE) }

// expectHugePages has memory start as huge pages when it is first touched, so that useHugePages need not copy it.
func expectHugePages(memory []byte) { adviseHugePages(memory, unix.MADV_HUGEPAGE) }

func adviseHugePages(memory []byte, advice int) {
	if len(memory) >= hugePageBytes {
		skip := -uintptr(unsafe.Pointer(&memory[0])) % hugePageBytes
		_ = unix.Madvise(memory[skip:], advice)
	}
}
