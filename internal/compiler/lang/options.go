package lang

import "time"

// Options say how a kernel runs. None changes its results. The zero value is the default of each.
type Options struct {
	Mode          Mode
	MaxIterations int // in Event mode, the most rounds of one launch; 0 is no limit

	Processing Processing
	MaxBatch   int           // the most messages in a round
	Linger     time.Duration // how long Batch processing waits for a full round

	InputQueue, OutputQueue       int // the least slots of the rings that it reads and writes
	MaxInputBytes, MaxOutputBytes int // of a message on the wire

	Backends   []string // where it may run; empty for anywhere
	Messaging  Messaging
	Domain     string // the preset that supplied the options that were not set
	Sequential bool   // full fences in place of release and acquire
	Timestamps bool
	Barriers   []string
	CUDA       string // the file of a hand-written device handler
}

// Mode says whether a kernel stays resident on its device.
type Mode uint32

// The modes.
const (
	Persistent Mode = iota
	Event           // launched only when there is input
)

// Processing says how many messages a kernel takes in one round.
type Processing uint32

// The ways to make a round.
const (
	Adaptive   Processing = iota // all that are ready
	Continuous                   // one message
	Batch                        // a full round, or what has come within Linger
)

// Messaging says in which memory a kernel's rings to other kernels are placed.
type Messaging uint32

// The places for a ring.
const (
	MessagingAuto Messaging = iota
	MessagingDevice
	MessagingHost
)
