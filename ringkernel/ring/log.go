package ring

import "unsafe"

// Log writes a line to the worker's log, with the kernel, the key, the call's place in the source, and each value under
// its source text. The message must be a constant. A value is a number, a bool, a [Text], a [Time] or a [Duration].
//
// Log never waits or fails, and its line stays even if the handler then fails. Each call in the source has a limit on
// its rate, beyond which its lines are dropped and counted.
func (c *Context) Log(message string, values ...any) {
	if c.log == nil { // a plain Go test of a handler
		return
	}
	// Only the values' bytes are copied, so that they do not escape and a call allocates nothing.
	for i, field := range c.log(message) {
		copy(field, unsafe.Slice((*byte)((*[2]unsafe.Pointer)(unsafe.Pointer(&values[i]))[1]), len(field)))
	}
}
