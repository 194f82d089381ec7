// Package file is the transport of `worker run --input`. It runs a whole pipeline on JSON Lines and CSV files, in one process and with
// no server, and writes each result as a line of JSON.
//
// A line of a file is one message. Lines are read in chunks, and handled in rounds: the stages take turns, senders first, and a
// stage's turn ends once its sink has all the results. So memory does not grow with the files, and no order depends on goroutines.
//
//   - Files that lookups follow and reference data are read first, then the other files with no event time, one after another.
//   - Of the topics with event time, the one whose watermark is lowest gives the next line, from its file that is furthest behind.
//     No watermark moves by silence, so the order of reading makes no record late.
//     An input that has ended follows the others.
//   - The clock stands at the start of the run, unless some input is a pipe or a terminal.
//   - At the end, time moves on until the last windows have closed.
//
// Nothing is stored, so the failure of an executor ends the run.
package file

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// StandardInput is the path that stands for [Options.Stdin].
const StandardInput = "-"

// Input gives a file to a topic. Several files of one topic are merged by event time, or else read one after another.
type Input struct{ Topic, Path string }

// Options says what a run reads, and where its results go.
type Options struct {
	Plan    *plan.ForFiles
	Inputs  []Input
	Stdin   *os.File
	Results io.Writer
	// DeadLetter gets those of each round in the order of their lines, and on the goroutine of [Run.Feed]. An error ends the run.
	DeadLetter func(DeadLetter) error
}

// DeadLetter is a record that failed.
type DeadLetter struct {
	File   string `json:"file,omitempty"` // it has no File and no Line if it comes of a tick
	Line   int    `json:"line,omitempty"`
	Reason string `json:"error"`
	Record string `json:"record,omitempty"`
}

// Progress is what a run has done so far.
type Progress struct {
	In, Out, Dead uint64
	Bytes, Size   int64 // read, and in all; Size is zero if some input is a pipe
}

// Run is one pass of a pipeline over some files.
type Run struct {
	Options
	files  []*inputFile
	topics []*topicReader // in the order in which they are first read
	stages []*stage       // by number
	output output

	taken     uint64               // records, from all files
	live      bool                 // some file is a pipe or a terminal, so the clock runs
	now       ring.Time            // the clock, as of this round
	watermark ring.Time            // of the event_time inputs that have ended
	starts    map[string]ring.Time // by topic, its first watermark, if that is needed before its records

	fail          context.CancelCauseFunc // ends Feed
	failed        context.Context
	in, out, dead atomic.Uint64
	bytes         atomic.Int64
}

// New checks the inputs. It reads nothing yet.
func New(opts Options) (*Run, error) {
	r := &Run{Options: opts, output: output{to: opts.Results}}
	r.failed, r.fail = context.WithCancelCause(context.Background())
	for i, in := range opts.Inputs {
		if err := r.checkTopic(in.Topic); err != nil {
			return nil, err
		}
		if in.Path == StandardInput && slices.ContainsFunc(opts.Inputs[:i], func(other Input) bool { return other.Path == StandardInput }) {
			return nil, errors.New("standard input can be read only once; give the other input a file")
		}
		f, err := r.statFile(in.Path)
		if err != nil {
			return nil, fmt.Errorf("cannot read the input of topic %s: %w", in.Topic, err)
		}
		t := r.topic(in.Topic)
		if first := t; t == nil || t.phase == phaseEventTime {
			if t = newTopicReader(r, in.Topic); first != nil {
				t.latest = first.latest
			}
			r.topics = append(r.topics, t)
		}
		r.files, t.files, r.live = append(r.files, f), append(t.files, f), r.live || f.live
	}
	slices.SortStableFunc(r.topics, func(x, y *topicReader) int { return x.phase - y.phase })
	if timed := slices.IndexFunc(r.topics, func(t *topicReader) bool { return t.phase == phaseEventTime }); timed >= 0 && timed < len(r.topics)-1 {
		for _, t := range r.topics[timed:] {
			t.times = newTimeReader(t.timed)
		}
	}
	for _, s := range opts.Plan.Stages {
		r.stages = append(r.stages, newStage(r, s))
	}
	return r, nil
}

func (r *Run) checkTopic(name string) error {
	names := r.Plan.InputTopics()
	switch meant, near := suggest.Closest(name, names); {
	case slices.Contains(names, name):
		return nil
	case slices.ContainsFunc(r.Plan.Topics, func(t plan.Topic) bool { return t.Name == name }):
		return fmt.Errorf("topic %q is not an input, since a kernel publishes it; the input topics are: %s", name, strings.Join(names, ", "))
	case near:
		return fmt.Errorf("pipeline %s has no topic %q; did you mean %s? The input topics are: %s", r.Plan.Name, name, meant, strings.Join(names, ", "))
	}
	return fmt.Errorf("pipeline %s has no topic %q; the input topics are: %s", r.Plan.Name, name, strings.Join(names, ", "))
}

// topic returns a topic's first reader, or nil if it has no file.
func (r *Run) topic(name string) *topicReader {
	if i := slices.IndexFunc(r.topics, func(t *topicReader) bool { return t.name == name }); i >= 0 {
		return r.topics[i]
	}
	return nil
}

// Transport returns that of a stage's one partition.
func (r *Run) Transport(stage *plan.Stage) transport.Transport {
	s := r.stages[stage.Number]
	return transport.Transport{Source: s.source, Sink: s.sink, Recovery: &recovery{r, s.source.clock}}
}

// Checkpointer copies the state of a stage's partition.
type Checkpointer func(ctx context.Context, stage *plan.Stage) (snapshot.Checkpoint, error)

// Feed takes the files through the partitions, which must be running or about to. It returns once the last windows have closed and
// all results are written, or when ctx ends or something fails. A read of a pipe may outlast it.
func (r *Run) Feed(ctx context.Context, checkpoint Checkpointer) error {
	defer r.fail(nil)
	defer context.AfterFunc(ctx, func() { r.fail(context.Cause(ctx)) })()
	r.now = ring.Time(time.Now().UnixNano())
	for _, t := range r.topics {
		go t.read(r.failed)
	}
	if err := r.readAll(r.failed); err != nil {
		return err
	}
	return r.closeWindows(r.failed, checkpoint)
}

// Progress may be called at any time, from any goroutine.
func (r *Run) Progress() Progress {
	p := Progress{In: r.in.Load(), Out: r.out.Load(), Dead: r.dead.Load(), Bytes: r.bytes.Load()}
	for i := 0; !r.live && i < len(r.files); i++ {
		p.Size += r.files[i].size
	}
	return p
}
