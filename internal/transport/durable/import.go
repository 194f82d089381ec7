package durable

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/stream"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

const importPoll = 10 * time.Millisecond

// importCommit ends each batch of copies from a user's stream, as a Commit ends each batch of results. It is a stored format.
type importCommit struct {
	Version  int             `json:"v"`
	Position stream.Position `json:"position,omitzero"` // in the user's stream; zero until reading has begun

	// Only if the input has peers; see pacer.
	Watermark ring.Time `json:"watermark,omitempty"`
	RaisedAt  ring.Time `json:"raised,omitempty"` // when the user's stream stored the message that last raised Watermark
	Ahead     span      `json:"ahead,omitzero"`

	seq uint64 // in the log; zero if the topic has no import commit
}

// imports copies the inputs that lie in users' streams into the log, with one importer for each topic.
// A stream source on the server would pass over expired messages without a word, and cannot start from the last message of each subject.
type imports struct {
	Options
	uncopied importGauges
	reader   *logReader
	writer   *batchWriter
	namer    *lossNamer
	newPacer func(topic string, stored *importCommit) *importPacer

	loads  runningLoads
	atOpen heldLetters // stored while reference data was loaded, when no partition ran that could count them
}

// DeadLetterCounter counts the messages of users' streams that were stored as dead letters, in place of their copies.
type DeadLetterCounter interface {
	CountDeadLetters(count uint64, latest *nats.Msg)
}

// heldLetters keeps a count until another counter takes it.
type heldLetters struct {
	mu     sync.Mutex
	count  uint64
	latest *nats.Msg
}

func (h *heldLetters) CountDeadLetters(count uint64, latest *nats.Msg) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.count, h.latest = h.count+count, latest
}

func (h *heldLetters) moveTo(counter DeadLetterCounter) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.count > 0 {
		counter.CountDeadLetters(h.count, h.latest)
	}
	h.count, h.latest = 0, nil
}

// all yields each input that has a stream once, with the first stage that reads it. That stage's partition 0 copies it.
func (s *imports) all(yield func(*plan.Input, *plan.Stage) bool) {
	seen := map[string]bool{}
	for _, st := range s.Plan.Stages {
		for i := range st.Inputs {
			if in := &st.Inputs[i]; in.Stream != "" && !seen[in.Topic] {
				if seen[in.Topic] = true; !yield(in, st) {
					return
				}
			}
		}
	}
}

func (s *imports) inputOptions(in *plan.Input, from stream.Position) stream.Options {
	return stream.Options{
		Input: in, Filter: in.Subject.Filter(), From: from, Log: s.Log,
		AcceptLoss: s.AcceptLoss, Waits: s.Waits,
	}
}

// noLease stands for the check of a lease while the store is being opened, when no worker has one.
func noLease(context.Context) error { return nil }

// prepare gives each topic its first import commit, which fixes what is new for it.
// Then it copies the updates of lookups, and the reference data, the last_per_subject inputs, to its end.
func (s *imports) prepare(ctx context.Context) error {
	m, err := s.reader.manifest(ctx)
	if err != nil {
		return err
	}
	for in := range s.all {
		if in.Lookup != nil {
			continue
		}
		if err := s.ensureCommit(ctx, in, slices.Contains(m.importedTopics(s.Plan.Name), in.Topic)); err != nil {
			return err
		}
	}
	for in := range s.all {
		if in.Lookup != nil {
			if err := s.prepareLookups(ctx, in); err != nil {
				return err
			}
		}
	}
	for in := range s.all {
		if in.Start == plan.StartLastPerSubject && in.Lookup == nil {
			if err := (&importer{imports: s, in: in, checkLease: noLease, loadOnly: true, counter: &s.atOpen}).run(ctx); err != nil {
				return err
			}
		}
	}
	return s.copyLookupSources(ctx, m.importedTopics(s.Plan.Name))
}

// copyLookupSources copies all that waits in the streams from which kernels fill lookups, so that it lies before the inputs to come.
func (s *imports) copyLookupSources(ctx context.Context, importedBefore []string) error {
	for _, st := range s.Plan.Stages {
		for i := range st.Inputs {
			in := &st.Inputs[i]
			if !in.FillsLookups || !st.LoadsFirst(i) {
				continue
			}
			end, err := s.presentEnd(ctx, in)
			if err == nil {
				err = (&importer{imports: s, in: in, checkLease: noLease, loadOnly: true, until: end.Seq, counter: &s.atOpen}).run(ctx)
			}
			if err != nil && (!errors.Is(err, ErrFull) || !slices.Contains(importedBefore, in.Topic)) { // only running partitions can make room
				return err
			}
		}
	}
	return nil
}

// ensureCommit stores where reading a topic starts, unless that is stored. If the topic has been imported before, its absence is a loss.
func (s *imports) ensureCommit(ctx context.Context, in *plan.Input, importedBefore bool) error {
	c, err := s.reader.importCommit(ctx, in.Topic, importedBefore)
	if err != nil || c.Position.Stream == in.Stream {
		return err
	}
	if importedBefore && c.seq == 0 {
		loss := importCommitLost(s.reader.stream, in.Topic)
		if err := s.namer.requireAccepted(ctx, loss); err != nil {
			return err
		}
		s.Log.Warn("accepting a loss", "cause", lostPart(loss))
		if in.Start == plan.StartAll { // the state may reflect all of it already
			in = new(*in)
			in.Start = plan.StartNew
		}
	}
	start, err := stream.StartPosition(ctx, s.Bus, s.inputOptions(in, stream.Position{}))
	if in.Start != plan.StartNew { // which message is the oldest may change until reading begins
		start = stream.Position{}
	}
	if err == nil && (c.seq == 0 || start.Stream != "") {
		err = (&importer{imports: s, in: in, checkLease: noLease, stored: c}).commit(ctx, &batch{}, importCommit{Position: start})
	}
	if errors.Is(err, ErrSuperseded) { // another worker has just stored one
		return nil
	}
	return err
}

// run copies the topics that are one partition's to copy, and returns why the first importer has ended.
func (s *imports) run(ctx context.Context, claim Claim, counter DeadLetterCounter) error {
	s.atOpen.moveTo(counter)
	importers, ctx := errgroup.WithContext(ctx)
	for in, st := range s.all {
		if st == claim.Stage && claim.Index == 0 {
			importers.Go(func() error {
				return (&importer{imports: s, in: in, checkLease: claim.CheckLease, counter: counter}).run(ctx)
			})
		}
	}
	return importers.Wait()
}

// catchUp returns once the log has all that a stage's user streams hold now, whichever worker copies them.
func (s *imports) catchUp(ctx context.Context, st *plan.Stage) error {
	for _, in := range st.Inputs {
		if in.Stream == "" {
			continue
		}
		info, err := streamreader.Describe(ctx, s.Bus, in.Stream, s.Log)
		for ; err == nil; err = jsapi.Sleep(ctx, importPoll) {
			c, err := s.reader.importCommit(ctx, in.Topic, true)
			if err != nil {
				return err
			}
			if c.Position.Created.Equal(info.Created) && c.Position.Seq >= info.State.LastSeq {
				break
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
