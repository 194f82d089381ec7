// Package ring is what a kernel imports.
//
// A kernel is a struct marked //ring:kernel. Its OnX methods are input ports,
// its [Out] fields are output ports, and its other exported fields are
// parameters. The code here is what runs on the go backend; on native and
// cuda, calls to it are translated to C++ that gives the same results.
//
// The package imports nothing but unsafe, so that a worker can type-check a
// kernel against this source with no Go toolchain at hand.
package ring

import "unsafe"

// Context describes the message that a handler was called for.
// It is valid until the handler returns.
type Context struct {
	// The go backend fills these in through a struct of the same layout.
	key     Text
	stamp   uint64
	now     Time
	period  Duration
	reserve func(port uint32) unsafe.Pointer // room for the next message of a port
	log     func(message string) [][]byte    // room for the values of a line, or nil
	reason  string
	failed  bool
	forget  bool
}

// Key returns the message's key, which selected the handler's state.
// A key of more than [MaxText] bytes fails the message here, as an index that is out of range would.
func (c *Context) Key() Text {
	if c.key.length > MaxText {
		panic("ring: the key does not fit in a Text")
	}
	return c.key
}

// Stamp returns the hybrid logical clock value at which the message is handled.
// It is greater than that of the message's cause and of all that the kernel handled before.
func (c *Context) Stamp() uint64 { return c.stamp }

// Now returns the time of the input behind this message: its event time, or else when it was stored or arrived.
// In Tick it returns the end of the period. It never goes back.
func (c *Context) Now() Time { return c.now }

// Period returns the kernel's tick period, or zero if it has none.
func (c *Context) Period() Duration { return c.period }

// Fail makes the message a dead letter. The reason must be a constant, and the first one counts.
// Fail does not unwind, so write return after it. A call that fails changes no state and emits nothing.
func (c *Context) Fail(reason string) {
	if !c.failed {
		c.failed, c.reason = true, reason
	}
}

// Forget frees the key once the handler returns, unless it fails. Its next message finds the zero state.
func (c *Context) Forget() { c.forget = true }

// Out is an output port for messages of type T.
type Out[T any] struct{ port uint32 }

type keyed[T any] struct {
	key   Text
	value T
}

// Emit publishes v under the key of the message in hand.
func (o Out[T]) Emit(c *Context, v T) {
	message := (*keyed[T])(c.reserve(o.port))
	message.key, message.value = c.key, v
}

// EmitKey publishes v under another key.
func (o Out[T]) EmitKey(c *Context, key Text, v T) {
	message := (*keyed[T])(c.reserve(o.port))
	message.key, message.value = key, v
}
