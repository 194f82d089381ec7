// Package control is how an operator talks to the workers of a pipeline, over NATS.
//
// Each worker is an instance of the NATS service "ringbus", with an endpoint ring.<pipeline>.ctl.<verb> for
// each verb. No endpoint has a queue group, so every worker hears every request, and answers for itself.
// A client first calls [FindWorkers], which tells it whose responses to wait for.
package control

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/internal/worker/reload"
)

const serviceName = "ringbus"

// Verb is what a request asks for, and the last token of its subject.
type Verb string

const (
	VerbStatus  Verb = "status"
	Launch      Verb = "launch"
	Pause       Verb = "pause"
	Resume      Verb = "resume"
	Drain       Verb = "drain"
	Stop        Verb = "stop"
	Barrier     Verb = "barrier"
	VerbProfile Verb = "profile"
	Reset       Verb = "reset"
	Reload      Verb = "reload"
	VerbState   Verb = "state"
)

var verbs = []Verb{VerbStatus, VerbTap, Launch, Pause, Resume, Drain, Stop, Barrier, VerbProfile, Reset, Reload, VerbState}

func (v Verb) subject(pipeline string) string { return names.Control(pipeline, string(v)) }

// SetsMode reports whether a verb sets a stage's [Mode], which holds for standbys and later workers too.
func (v Verb) SetsMode() bool { return slices.Contains([]Verb{Launch, Pause, Resume, Drain, Stop}, v) }

// The levels of a reset. Each does all that the one before it does.
const (
	Soft    = "soft"
	Context = "context"
	Hard    = "hard"
	Full    = "full"
)

// Levels lists the levels of a reset, from the mildest.
var Levels = []string{Soft, Context, Hard, Full}

// How long a request may make a worker wait.
const (
	DefaultTimeout = 25 * time.Second
	DefaultWindow  = 2 * time.Second // how long a profile measures
	maxTimeout     = time.Hour
)

// Seconds is a duration in JSON.
type Seconds float64

func (s Seconds) Duration() time.Duration { return time.Duration(float64(s) * float64(time.Second)) }

// Request is the payload for any verb.
type Request struct {
	Stage   string  `json:"stage,omitempty"`           // not needed for status, for barrier, or if there is only one
	Barrier string  `json:"barrier,omitempty"`         // for barrier
	Level   string  `json:"level,omitempty"`           // for reset
	Cancel  bool    `json:"cancel,omitempty"`          // for reset: do not wait for what is in flight
	Worker  string  `json:"worker,omitempty"`          // for reload: the one that is to begin it; without it, each does
	Kernel  string  `json:"kernel,omitempty"`          // for state
	Key     []byte  `json:"key_base64,omitempty"`      // for state
	Window  Seconds `json:"window_seconds,omitempty"`  // for profile
	Timeout Seconds `json:"timeout_seconds,omitempty"` // 0 means DefaultTimeout

	ID    string `json:"-"` // equal at all the workers that hear the request
	Reply Reply  `json:"-"`
}

// limit is how long a worker may take over the request.
func (r Request) limit() time.Duration {
	return cmp.Or(r.Timeout, Seconds(DefaultTimeout.Seconds())).Duration() + r.Window.Duration()
}

// Check finds what is wrong with a request whatever the pipeline.
func (r Request) Check(verb Verb) error {
	switch longest := Seconds(maxTimeout.Seconds()); {
	case r.Timeout < 0 || r.Timeout > longest:
		return errors.New("the timeout must be more than 0 and at most an hour")
	case r.Window < 0 || r.Window > longest || verb == VerbProfile && r.Window == 0:
		return errors.New("a profile's window must be more than 0 and at most an hour")
	case verb == Reset && !slices.Contains(Levels, r.Level):
		return fmt.Errorf("unknown level %q; %s", r.Level, suggest.Instead(r.Level, Levels))
	case verb == Reset && r.Cancel && (r.Level == Soft || r.Level == Context):
		return fmt.Errorf("a %s reset keeps the state, so it must wait for what is in flight; to cancel that, choose the level hard or full", r.Level)
	}
	return nil
}

// Select returns those of a pipeline's stages that a request is for.
func (r Request) Select(verb Verb, stages []Stage) ([]Stage, error) {
	var stageNames, barriers []string
	var chosen []Stage
	for _, s := range stages {
		stageNames, barriers = append(stageNames, s.Name), append(barriers, s.Barriers...)
		named := s.Name == r.Stage || r.Stage == "" && (len(stages) == 1 || verb == Barrier)
		if named && (verb != Barrier || slices.Contains(s.Barriers, r.Barrier)) {
			chosen = append(chosen, s)
		}
	}
	switch barriers = slices.Compact(slices.Sorted(slices.Values(barriers))); {
	case len(chosen) > 0:
		return chosen, nil
	case verb == Barrier && len(barriers) == 0:
		return nil, fmt.Errorf("no kernel names a barrier; give those that it should wait for the option barriers: [%s]", cmp.Or(r.Barrier, "NAME"))
	case verb == Barrier:
		return nil, fmt.Errorf("no kernel names the barrier %q; %s", r.Barrier, suggest.Instead(r.Barrier, barriers))
	case r.Stage == "":
		return nil, fmt.Errorf("the pipeline has several stages, so name one: %s", suggest.Or(stageNames))
	}
	return nil, fmt.Errorf("the pipeline has no stage %q; %s", r.Stage, suggest.Instead(r.Stage, stageNames))
}

// Response is one worker's reply to a request. A worker that does not run the stage gives only its name.
type Response struct {
	Worker   string    `json:"worker"`
	Error    string    `json:"error,omitempty"`
	Status   *Status   `json:"status,omitempty"`
	Outcomes []Outcome `json:"outcomes,omitempty"` // of the partitions that it holds
	Profile  *Profile  `json:"profile,omitempty"`

	Reload *reload.Outcome `json:"reload,omitempty"`
	Tap    *TapBatch       `json:"tap,omitempty"`
	State  *KeyState       `json:"state,omitempty"`
}

// Outcome is what a command did to one partition.
type Outcome struct {
	Stage     string `json:"stage"`
	Partition int    `json:"partition"`
	State     Mode   `json:"state"`
	Error     string `json:"error,omitempty"`

	// What the command lost.
	Dropped   uint64 `json:"dropped"`
	Dead      uint64 `json:"dead"`
	StateLost bool   `json:"state_lost"`
}

// Mode is what a worker was last told to do with a stage, or what a partition is doing.
type Mode string

// The modes. Only a partition can be starting.
const (
	Starting Mode = "starting"
	Running  Mode = "running"
	Paused   Mode = "paused"
	Stopped  Mode = "stopped"
)

// Status is what one worker knows.
type Status struct {
	State   string   `json:"state"` // the word that /ready gives
	Durable bool     `json:"durable"`
	Peers   []string `json:"peers"` // all the workers in the table of leases; none without JetStream
	Stages  []Stage  `json:"stages"`

	Version string          `json:"version,omitempty"` // of the pipeline
	Reload  *reload.Outcome `json:"reload,omitempty"`  // the latest that it was in
	Waits   []string        `json:"waits,omitempty"`   // why inputs or lookups are not ready
}

// Stage is a stage of the pipeline, whether this worker may run it or not.
type Stage struct {
	Name       string      `json:"name"`
	Partitions int         `json:"partitions"`
	Barriers   []string    `json:"barriers,omitempty"` // those that its kernels name, or kernels that it feeds
	Owners     []string    `json:"owners,omitempty"`   // by partition, as the leases have it; "" for none
	Mode       Mode        `json:"mode,omitempty"`     // empty if the worker may not run it
	Backend    string      `json:"backend,omitempty"`
	Held       []Partition `json:"held,omitempty"`
}

// Partition is a partition whose lease a worker holds. Its counts are of records, since that worker started.
type Partition struct {
	Index   int    `json:"partition"`
	State   Mode   `json:"state"`
	Version string `json:"version,omitempty"` // of the pipeline, that it runs

	stats.Counters        // here In includes Received, and Out includes Sent
	Queued         uint64 `json:"queued"` // messages, in the worker or on the server
	Keys           int    `json:"keys"`
	Restarts       uint64 `json:"restarts"`
	Time           *Time  `json:"time,omitempty"` // set while it runs, if the stage sorts by time

	// These say that a count may be too low by any amount.
	DroppedUnknown bool `json:"dropped_unknown,omitempty"`
	QueuedUnknown  bool `json:"queued_unknown,omitempty"`
}

// Profile is what one worker's partitions of a stage did in a window of time.
type Profile struct {
	Stage   string  `json:"stage"`
	Backend string  `json:"backend"`
	Window  Seconds `json:"window_seconds"`
	Paused  bool    `json:"paused"`

	InPerSecond  float64 `json:"in_per_second"` // records
	OutPerSecond float64 `json:"out_per_second"`
	Dropped      uint64  `json:"dropped"`
	Lag          uint64  `json:"lag"`              // messages still unread at the window's end
	LagPerSecond float64 `json:"lag_per_second"`   // its trend
	MergeWait    float64 `json:"merge_wait_ratio"` // of the time, for each partition

	// These say that a count may be too low by any amount.
	DroppedUnknown bool `json:"dropped_unknown,omitempty"`
	LagUnknown     bool `json:"lag_unknown,omitempty"`

	Latency *Percentiles    `json:"latency,omitempty"` // nil if nothing was timed
	Kernels []KernelProfile `json:"kernels"`

	Bottleneck string `json:"bottleneck"`
	Advice     string `json:"advice"`
}

// Percentiles are estimates from a histogram.
type Percentiles struct {
	P50 Seconds `json:"p50_seconds"`
	P90 Seconds `json:"p90_seconds"`
	P99 Seconds `json:"p99_seconds"`
}

// KernelProfile is one kernel's part of a [Profile].
type KernelProfile struct {
	Name      string  `json:"name"`
	PerSecond float64 `json:"messages_per_second"`
	PerRound  float64 `json:"messages_per_round"`
	Busy      float64 `json:"busy_ratio"` // in the partition where it is busiest
	Keys      int     `json:"keys"`
	Stuck     bool    `json:"stuck"` // in some partition, input waited and it handled none

	// The means of a round, if the kernel has timestamps.
	Queue   *Seconds `json:"queue_seconds,omitempty"`
	Handler *Seconds `json:"handler_seconds,omitempty"`
}

// saturated is the fraction of the time from which something counts as a bottleneck.
const saturated = 0.7

// Diagnose sets the bottleneck and the advice from the figures.
func (p *Profile) Diagnose() {
	var busiest, stuck KernelProfile
	var together, handled float64
	for _, k := range p.Kernels {
		if together, handled = together+k.Busy, handled+k.PerSecond; k.Busy >= busiest.Busy {
			busiest = k
		}
		if k.Stuck { // the last, since it holds up those before it
			stuck = k
		}
	}
	if p.Backend == "cuda" { // only there do kernels run side by side
		together = busiest.Busy
	}
	// A backlog of less than a tenth of a second may be a passing burst.
	behind := p.Dropped > 0 || float64(p.Lag) > p.InPerSecond/10
	switch {
	case p.Paused:
		p.Bottleneck, p.Advice = "pause", "the stage is paused; resume it"
	case stuck.Stuck && together < saturated:
		p.Bottleneck = "kernel " + stuck.Name
		p.Advice = "it has input, and finished none; it is hung, or slower than the window, or its results cannot leave; see the worker's log"
	case together >= saturated:
		p.Bottleneck = "kernel " + busiest.Name
		p.Advice = fmt.Sprintf("it is busy %.0f%% of the time; give the stage more partitions or a faster backend, or the kernel less to do", 100*busiest.Busy)
	case p.MergeWait >= saturated:
		p.Bottleneck, p.Advice = "merge", "records wait for an earlier stage to catch up; profile that one, or set causal: false if order does not matter"
	case behind:
		p.Bottleneck = "transport"
		p.Advice = "messages wait though the kernels have time; send records in batches, use msgpack or raw, add partitions, or profile the stage that this one feeds"
	case p.LagUnknown:
		p.Bottleneck, p.Advice = "transport", "a stream cannot be read at present; see the worker's log"
	case handled == 0 && p.InPerSecond == 0:
		p.Bottleneck, p.Advice = "none", "nothing arrived; profile the stage under load"
	default:
		p.Bottleneck, p.Advice = "none", "the stage keeps up with its input"
	}
}
