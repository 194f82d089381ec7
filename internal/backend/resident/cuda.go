package resident

import "fmt"

// CUDA runs kernels on an NVIDIA GPU, by way of the program worker-cuda.
type CUDA struct {
	Device int // as CUDA_VISIBLE_DEVICES numbers them
}

// Name returns cuda.
func (CUDA) Name() string { return "cuda" }

// What follows is the talk between a worker and worker-cuda, in this order:
//
//	worker-cuda  Hello
//	worker       Load
//	worker-cuda  {}, once it has seen that the device holds every partition at once
//	worker       Order, and then any number more, one at a time
//	worker-cuda  {}, once each is carried out
//
// A failure at any time is worker-cuda's exit, with the cause on its standard error.

// cudaProtocol changes with these messages.
const cudaProtocol = "3"

// CUDAVersion identifies the messages and the C++ runtime, on both of which the two programs must agree.
func CUDAVersion() string { return digest([]string{cudaProtocol})[:12] }

// Hello says that the device can run kernels. Nothing has been allocated on it yet.
type Hello struct {
	Version string // every release has this field
	GPU     GPU
}

// GPU describes a device.
type GPU struct {
	Name       string
	Capability int // 10 × major + minor
	Processors int // streaming multiprocessors
	Compiler   string
}

func (g GPU) String() string {
	return fmt.Sprintf("%s (compute capability %d.%d, %s)", g.Name, g.Capability/10, g.Capability%10, g.Compiler)
}

// Load names all that may ever run on the device, because loading code and freeing memory
// wait for resident kernels. The child's file 4 has the rings and images, and its file 5 the tables.
// Its file 6 is an eventfd, with which the worker wakes it to launch a kernel in event mode.
type Load struct {
	RingBytes  int // whole pages
	TableBytes int
	Stages     []StageLoad
}

// StageLoad is one job. Its offsets are in the file of rings.
type StageLoad struct {
	Name       string
	Program    string // it includes the runtime's files by name
	ImageAt    int
	ImageBytes int
	HeapBytes  int
	SharedAt   []int // for each place that a partition may take
	Kernels    []BlockShape
	Events     []Signs // of the kernels in event mode
}

// Order starts a partition, with empty state, in a place whose shared region is ready; or stops the one there.
type Order struct {
	Stage, Place int
	Run          bool
}

// BlockShape is what each block of a kernel needs.
type BlockShape struct {
	Kernel        string
	Threads       int
	Teams         int
	TeamBytes     int // of scratch
	UsefulHelpers int // the most blocks that could help one lead block
}

// ScratchBytes returns the scratch of all the block's teams.
func (s BlockShape) ScratchBytes() int { return s.Teams * s.TeamBytes }
