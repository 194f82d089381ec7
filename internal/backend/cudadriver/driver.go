//go:build cuda

package cudadriver

// This file has the driver calls that gorgonia.org/cu lacks.

/*
#cgo LDFLAGS: -lcuda
#include <cuda.h>
#include <stdio.h>

// The driver takes an array of pointers, which may not be made in Go's memory.
static CUresult launch(CUfunction f, const unsigned* grid, const unsigned* block, unsigned shared_bytes,
                       char* values, const unsigned* offsets, int count) {
  void* arguments[count + 1];
  for (int i = 0; i < count; i++) arguments[i] = values + offsets[i];
  return cuLaunchKernel(f, grid[0], grid[1], grid[2], block[0], block[1], block[2], shared_bytes, NULL, arguments, NULL);
}

static void flush_output(void) { fflush(stdout), clearerr(stdout); }
*/
import "C"

import (
	"fmt"
	"reflect"
	"unsafe"

	"golang.org/x/sys/unix"
	"gorgonia.org/cu"

	"github.com/ringbus/ringbus/internal/backend/accel"
)

const maxSharedBytesPerBlock = cu.DeviceAttribute(C.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)

// driverError is a result other than success, under the name that NVIDIA's manuals use.
type driverError C.CUresult

func (e driverError) Error() string {
	var name, meaning *C.char
	if C.cuGetErrorName(C.CUresult(e), &name) != C.CUDA_SUCCESS || C.cuGetErrorString(C.CUresult(e), &meaning) != C.CUDA_SUCCESS {
		return fmt.Sprint("CUDA error ", int(e))
	}
	return fmt.Sprintf("%s (%s)", C.GoString(name), C.GoString(meaning))
}

func check(result C.CUresult) error {
	if result == C.CUDA_SUCCESS {
		return nil
	}
	return driverError(result)
}

// failed says what was being done when the driver gave err. It is nil if err is.
// Package cu keeps a result's type to itself and knows only the older names, hence the reflection.
func failed(doing string, err error) error {
	if err == nil {
		return nil
	}
	if result := reflect.ValueOf(err); result.CanInt() {
		err = driverError(result.Int())
	}
	return fmt.Errorf("%s: %w", doing, err)
}

// mapPinned maps a file, or new memory if the file is -1, and locks it in memory. It also returns where kernels see it.
func mapPinned(purpose string, file, bytes int) ([]byte, cu.DevicePtr, error) {
	flags := unix.MAP_SHARED
	if file < 0 {
		flags |= unix.MAP_ANONYMOUS
	}
	pages, err := unix.Mmap(file, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, flags)
	if err != nil {
		return nil, 0, fmt.Errorf("mapping %s: %w", purpose, err)
	}
	var address C.CUdeviceptr
	start := unsafe.Pointer(&pages[0])
	if err = check(C.cuMemHostRegister(start, C.size_t(bytes), C.CU_MEMHOSTREGISTER_DEVICEMAP)); err == nil {
		err = check(C.cuMemHostGetDevicePointer(&address, start, 0))
	}
	return pages, cu.DevicePtr(address), failed("pinning "+purpose, err)
}

// allowSharedBytes lets a function be launched with more than the default 48 KiB of shared memory.
func allowSharedBytes(f cu.Function, bytes int) error {
	return check(C.cuFuncSetAttribute(handle(f), C.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, C.int(bytes)))
}

// preferCarveout asks for a share of a multiprocessor's cache to be set aside as shared memory.
func preferCarveout(f cu.Function, percent int) error {
	return check(C.cuFuncSetAttribute(handle(f), C.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, C.int(percent)))
}

// handle returns the one field of a cu.Function.
func handle(f cu.Function) C.CUfunction { return *(*C.CUfunction)(unsafe.Pointer(&f)) }

const errOutOfMemory = driverError(C.CUDA_ERROR_OUT_OF_MEMORY)

// busID returns where a device is on the PCI bus.
func busID(d cu.Device) (string, error) {
	var text [32]C.char
	err := check(C.cuDeviceGetPCIBusId(&text[0], C.int(len(text)), C.CUdevice(d)))
	return C.GoString(&text[0]), err
}

// launchPacked takes arguments of any size, where package cu takes only those of 8 bytes. It uses the default stream.
func launchPacked(f cu.Function, payload []byte) error {
	shape, offsets, err := accel.Unpack(payload)
	if err != nil {
		return err
	}
	return check(C.launch(handle(f), (*C.uint)(&shape.Grid[0]), (*C.uint)(&shape.Block[0]), C.uint(shape.SharedBytes),
		(*C.char)(unsafe.Pointer(&payload[0])), (*C.uint)(unsafe.SliceData(offsets)), C.int(len(offsets))))
}

// contextAddress returns the one field of a cu.CUContext.
func contextAddress(c cu.CUContext) uint64 { return *(*uint64)(unsafe.Pointer(&c)) }

// flushOutput writes out what the driver has printed for device code.
func flushOutput() { C.flush_output() }
