// Package cuda is the cuda backend: the worker's side of worker-cuda, the child that keeps kernels resident on a GPU.
//
// It defines their protocol and how a device is divided between kernels. It links no CUDA library, so the worker runs
// without a driver; package cudadriver is the other side. One child serves every instance on its device, and takes all of
// its memory before the first kernel starts, but for what state tables need beyond their reserved keys, and for new tables.
package cuda

import (
	"fmt"

	"github.com/ringbus/ringbus/internal/backend/child"
	"github.com/ringbus/ringbus/internal/backend/devicert"
)

// Backend runs kernels on an NVIDIA GPU, by way of the program worker-cuda.
type Backend struct {
	Device int // as CUDA_VISIBLE_DEVICES numbers them
}

func (Backend) Name() string { return "cuda" }

// The protocol between a worker and worker-cuda is lines of JSON, in this order:
//
//	worker-cuda  Hello
//	worker       LoadRequest
//	worker-cuda  Reply with the address of the tables, once it has seen that the device holds every instance at once
//	worker       RunRequest, and then any number more, one at a time
//	worker-cuda  Reply, once each is carried out
//
// A failure at any time is worker-cuda's exit, with the cause on its standard error.

// protocolVersion changes with these messages.
const protocolVersion = "5"

// Version identifies the messages and the C++ runtime, on both of which the two programs must agree.
func Version() string { return devicert.Digest([]string{protocolVersion})[:12] }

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

// LoadRequest names all that may ever run on the device, because loading code and freeing memory wait for resident kernels.
// The child's file 4 has the rings and images, and its file 5 the tables. Its file 6 is an eventfd, with which the worker
// wakes it to launch a kernel in event mode.
type LoadRequest struct {
	RingBytes  int // whole pages
	TableBytes int
	Stages     []StageLoad
}

// streams returns how many worker-cuda makes: one for copies, and in each slot one for each kernel and one for its helpers.
func (r *LoadRequest) streams() int {
	streams := 1
	for _, s := range r.Stages {
		for _, k := range s.Kernels {
			streams += len(s.SharedAt) * (1 + min(k.UsefulHelpers, 1))
		}
	}
	return streams
}

// StageLoad is one stage. Its offsets are in the file of rings.
type StageLoad struct {
	Name       string
	Program    string // it includes the runtime's files by name
	ImageAt    int
	ImageBytes int
	HeapBytes  int
	SharedAt   []int // the shared region of each instance slot
	Kernels    []BlockShape
	Events     []child.KernelMonitor // of the kernels in event mode
}

// RunRequest starts an instance, with empty state, in a slot whose shared region is ready; or stops the one there.
type RunRequest struct {
	Stage, Slot int
	Run         bool
	GrowBytes   int // if it is not 0, the instance runs on, and gets this much memory until it stops

	// With either of these, the request is about no instance.
	TablesBytes int // of memory for further tables, which lasts as long as the process
	Upload      *Upload
}

// Upload copies a part of the file of rings to the device, while kernels run.
type Upload struct {
	From, Bytes int
	To          uint64
}

// Reply answers a [RunRequest]. Only one that asks for memory gets a field set.
type Reply struct {
	Address uint64 // on the device
	Refusal string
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
