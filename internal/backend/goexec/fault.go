package goexec

import (
	"path/filepath"
	"runtime"
	"strings"

	"github.com/ringbus/ringbus/internal/backend/shm"
)

// tooManyEmits is the panic of a handler that overran this port.
type tooManyEmits uint32

// faultOf classifies a handler's panic. Call it while the panicking stack is still there.
// The language leaves a handler no other way to panic, so any other is a bug and goes on.
func faultOf(cause any, sourcePath string) shm.Fault {
	fault := shm.Fault{Line: lineIn(filepath.Base(sourcePath))}
	switch cause := cause.(type) {
	case tooManyEmits:
		fault.Code, fault.Detail = shm.FaultEmits, uint32(cause)
	case runtime.Error:
		switch text := cause.Error(); {
		case strings.Contains(text, "out of range"):
			fault.Code = shm.FaultIndex
		case strings.Contains(text, "divide by zero"):
			fault.Code = shm.FaultDivide
		case strings.Contains(text, "negative shift"):
			fault.Code = shm.FaultShift
		}
	}
	if fault.Code == 0 {
		panic(cause)
	}
	return fault
}

// lineIn returns the line of the innermost call in a kernel's file, or 0.
func lineIn(file string) uint32 {
	var callers [32]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if filepath.Base(frame.File) == file && !isOwnFrame(frame.Function) {
			return uint32(frame.Line)
		}
	}
	return 0
}

// isOwnFrame tells this module's frames from those of a kernel whose file has the same name.
func isOwnFrame(function string) bool {
	return strings.HasPrefix(function, "runtime.") || strings.Contains(function, "/internal/backend/goexec.") || strings.Contains(function, "/ringkernel/ring.")
}
