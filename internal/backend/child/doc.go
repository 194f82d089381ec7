// Package child is what the native and cuda backends share: a child process that runs kernels, and the worker's side
// of the memory that the two have in common.
//
// Kernels run in a child because a process can be replaced after a fault or a hang, and a thread cannot. A child never
// outlives its worker, and inherits no NATS credentials. Records, state and statistics pass only through shared memory.
// The pipes carry lines of JSON that start and stop kernels.
package child
