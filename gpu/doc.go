// Package gpu compiles CUDA C++ functions and calls them from Go, on an NVIDIA GPU or on the CPU.
//
// [Open] gives an [Accelerator]. A [Kernel] on it maps a function over Go values. For other shapes of work,
// [Accelerator.Compile] gives a [Function], which runs as an [Execution] says, on slices or on a [Buffer].
//
// The package is pure Go. Each accelerator owns a child process that runs its functions: worker-cuda for a GPU,
// and for the CPU a program that the system's C++ compiler builds. A function that crashes or hangs ends only
// that child, and [Accelerator.Reset] replaces it. That guards against mistakes, and is not a sandbox.
//
// Everything here is safe for concurrent use. An accelerator does one thing at a time, in the order asked.
// Accelerators need Linux.
package gpu
