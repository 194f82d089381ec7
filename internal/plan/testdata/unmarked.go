package kernels

// Plain lacks the line that would make it a kernel.
type Plain struct{}
