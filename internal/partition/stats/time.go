package stats

import "github.com/ringbus/ringbus/ringkernel/ring"

// Time is where a partition that sorts by time has got to. It is at most a moment old.
type Time struct {
	Now         ring.Time // of the last record or tick that was handled; zero before the first
	HeldRecords int64
	HeldBytes   int64
	Early       uint64 // records that went on before their watermark, to keep within max_held; since the partition's start

	Sources []Source // indexed like Timing.Sources
	Slowest int      // the one that holds time back; -1 if none does
}

// Source is one input or sender that time waits for.
type Source struct {
	Watermark ring.Time // zero until it has one
	Late      uint64    // its records that were late, whether handled or dead letters; a stage's count under its partition 0
	Paused    bool      // it is ahead, and is not read for now
	Absent    bool      // it is a sender that is passed over
}
