package control

import (
	"fmt"
	"time"
)

// Time is how far a partition that sorts by time has got, and what it waits for.
type Time struct {
	Now         time.Time `json:"now,omitzero"` // of the last record or tick that was handled
	HeldRecords int64     `json:"held_records"`
	HeldBytes   int64     `json:"held_bytes"`
	MaxHeld     int64     `json:"max_held"`
	Early       uint64    `json:"early"` // records that went on before their watermark, to keep within MaxHeld

	Sources    []TimeSource `json:"sources"`
	HeldBackBy *Slowest     `json:"held_back_by,omitempty"`
}

// SourceKind is the sort of thing that time waits for.
type SourceKind string

// The kinds of time source. The clock stands for the inputs that have neither event_time nor a stream.
const (
	SourceInput SourceKind = "input"
	SourceStage SourceKind = "stage"
	SourceClock SourceKind = "clock"
)

// TimeSource is an input, the clock, or all the partitions of an earlier stage together.
// So the number of sources does not grow with the number of senders.
type TimeSource struct {
	Kind SourceKind `json:"kind"`
	Name string     `json:"name,omitempty"` // of the topic or the stage

	Watermark time.Time `json:"watermark,omitzero"`    // of a stage, the least among the partitions that are waited for
	Lag       *Seconds  `json:"lag_seconds,omitempty"` // the worker's clock less the watermark; nil until there is one
	Late      uint64    `json:"late"`
	Paused    bool      `json:"paused"`           // some of it is ahead, and is not read for now
	Absent    []int     `json:"absent,omitempty"` // the stage's partitions that are passed over
}

func (s TimeSource) String() string {
	if s.Kind == SourceClock {
		return "the clock"
	}
	return string(s.Kind) + " " + s.Name
}

// Slowest is the input or sender that holds time back.
type Slowest struct {
	Kind      SourceKind `json:"kind"`
	Name      string     `json:"name,omitempty"`
	Partition *int       `json:"partition,omitempty"` // of a stage

	// State is that of a sender which is not running, such as paused or unowned. Only worker ctl, which hears all workers, sets it.
	State Mode `json:"state,omitempty"`
}

// Is reports whether s is a source, or one of its partitions. s may be nil.
func (s *Slowest) Is(source TimeSource) bool {
	return s != nil && s.Kind == source.Kind && s.Name == source.Name
}

func (s *Slowest) String() string {
	text := TimeSource{Kind: s.Kind, Name: s.Name}.String()
	if s.Partition != nil {
		text += fmt.Sprint(", partition ", *s.Partition)
	}
	if s.State != "" {
		text += ", which is " + string(s.State)
	}
	return text
}
