// Package hlc is the hybrid logical clock that orders messages in Ringbus.
//
// A [Stamp] is Unix nanoseconds whose low 16 bits are a counter. Physical time
// therefore has a resolution of 65,536 ns, and a counter that overflows carries
// into the time, so stamps compare and advance as plain integers. That is what
// lets a kernel on a GPU stamp a message with max(last, input) + 1.
//
// # Monotonic
//
// Every stamp that a [Clock] issues is greater than all that it issued before,
// from any goroutine. The ingress relies on this to stamp records in the order
// of their arrival, and the egress to stamp outputs in the order of their
// publication.
//
// Skew cannot break it. When physical time steps back, the counter carries the
// clock on until physical time has caught up. The property does not span a
// restart: a new Clock knows only physical time and what it is then told.
//
// # Causal
//
// The stamp that [Clock.Merge] or [Clock.Follow] returns, and so every later
// one, is greater than the stamp that was passed in. The promise that an
// effect's stamp is greater than its cause's relies on this.
//
// Skew cannot break it, provided that the cause's stamp travels with the
// message. The converse does not hold: a lower stamp does not imply a cause.
// Events with no message between them are ordered only as well as their machines'
// physical clocks agree.
//
// # Close to physical time
//
// A stamp is never behind the physical time at which it was issued, rounded
// down to the resolution. Merge refuses a stamp that is more than the drift
// bound ahead of physical time and leaves the clock alone, so one wrong sender
// cannot drag every later stamp into the future. Whoever reads a stamp as a
// time, with [Stamp.Time], relies on this.
//
// Skew shows here. A sender whose clock is fast by less than the bound pulls
// this clock ahead by as much. One that is fast by more has its messages
// refused, as has every sender if this machine's own clock is slow by more. After
// a step back, stamps stay ahead of physical time by up to the size of the step.
package hlc
