// Package eventtime owns a partition's time: what c.Now() returns, when the next tick is due, and when a record may go
// to the kernels. It does no I/O and reads no clock. Times come in as arguments, so a replay of a log repeats every step.
//
// Every partition has a [Timeline]. One that sorts also has a [Sorter], which holds records until the watermarks of
// all its sources have passed them. A watermark W promises that no record with a time below W is still to come.
//
//   - The time never goes back. Every tick that is due at or before a record's time comes before that record.
//   - Records leave by time, then by arrival, then earlier stages' first. So equal times keep causal order.
//   - Silence is measured by how far an input has been read, never by the clock alone. So a backlog is never silence.
//   - A record is late only if something later has been handled, whatever the watermarks say.
//
// Times are not negative, so a watermark of zero promises nothing.
package eventtime
