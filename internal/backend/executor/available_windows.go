package executor

import (
	"math"
	"unsafe"

	"golang.org/x/sys/windows"
)

var globalMemoryStatusEx = windows.NewLazySystemDLL("kernel32.dll").NewProc("GlobalMemoryStatusEx")

// availableMemory returns the bytes that this process could still commit. Go ends a program whose commit fails.
func availableMemory() int64 {
	var status struct { // MEMORYSTATUSEX
		length, _     uint32
		_             [3]uint64
		availPageFile uint64
		_             [3]uint64
	}
	status.length = uint32(unsafe.Sizeof(status))
	if ok, _, _ := globalMemoryStatusEx.Call(uintptr(unsafe.Pointer(&status))); ok == 0 {
		return math.MaxInt64
	}
	return int64(status.availPageFile)
}
