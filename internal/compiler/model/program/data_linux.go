package program

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// allocateData gives p zeros as its data, which last as long as p is reachable.
func (p *Program) allocateData(bytes int) {
	if bytes < LeastMappedBytes {
		p.Data = allocate(bytes)
		return
	}
	data, err := unix.Mmap(-1, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		Failf("there is no memory for its %d MiB of weights: %v", bytes>>20, err)
	}
	p.Data = data
	runtime.AddCleanup(p, func(data []byte) { _ = unix.Munmap(data) }, data) // it fails only for what is not a mapping
}

// ShareData frees a large program's own copy of its data, and reads a file's in its place, so that the weights are in memory once.
// The file must hold the data from an offset that starts a page. Data keeps its address, so other goroutines may go on reading it.
func (p *Program) ShareData(file *os.File, offset int) error {
	if len(p.Data) < LeastMappedBytes {
		return nil
	}
	_, err := unix.MmapPtr(int(file.Fd()), int64(offset), unsafe.Pointer(&p.Data[0]), uintptr(len(p.Data)), unix.PROT_READ, unix.MAP_SHARED|unix.MAP_FIXED)
	runtime.KeepAlive(p)
	return os.NewSyscallError("mmap", err)
}
