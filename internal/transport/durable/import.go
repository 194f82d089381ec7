package durable

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/partition"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/stream"
)

const importPoll = 10 * time.Millisecond

// bookmark ends each batch of copies from a user's stream, as a Commit ends each batch of results.
type bookmark struct {
	Version  int             `json:"v"`
	Position stream.Position `json:"position,omitzero"` // zero until reading has begun

	seq uint64 // in the log; zero if there is none
}

func (s *Store) bookmarkSubject(topic string) string {
	return partition.LogSubject(s.pipeline, "import", topic)
}

// bookmark reads a topic's latest. If one is expected, its absence is believed only after a second look.
func (s *Store) bookmark(ctx context.Context, topic string, expected bool) (b bookmark, _ error) {
	data, seq, err := s.last(ctx, s.bookmarkSubject(topic), expected)
	if b.seq = seq; err != nil || seq == 0 {
		return b, err
	}
	switch err := json.Unmarshal(data, &b); {
	case b.Version > formatVersion:
		return b, fmt.Errorf("a later release of Ringbus has stored the position of topic %s in format %d, and this one reads %d; upgrade this worker", topic, b.Version, formatVersion)
	case err != nil || b.Version == 0:
		return b, fmt.Errorf("message %d of stream %s is no position of topic %s; nothing else may publish on %s. Remove that message", seq, s.name, topic, s.bookmarkSubject(topic))
	}
	return b, nil
}

// moveBookmark stores some copies, and the position that they reach in the place of b.
func (s *Store) moveBookmark(ctx context.Context, topic string, b *bookmark, copies *batch, to stream.Position) error {
	next := bookmark{Version: formatVersion, Position: to}
	data, err := json.Marshal(next)
	if err == nil {
		next.seq, err = s.write(ctx, copies, record{subject: s.bookmarkSubject(topic), data: data, over: b.seq})
	}
	switch {
	case err == nil:
		*b = next
	case errors.Is(err, errGone):
		return s.bookmarkGone(topic)
	}
	return err
}

func (s *Store) bookmarkGone(topic string) error {
	return lost(fmt.Sprintf("stream %s no longer says how far topic %s was read, so it was purged or made anew", s.name, topic),
		"the topic goes on with what is new, or loads its last_per_subject again")
}

// imported is an input that has a stream, with the first stage that reads it. That stage's partition 0 copies it.
type imported struct {
	*plan.Input
	by *plan.Stage
}

func (s *Store) imports() (all []imported) {
	for _, st := range s.opts.Plan.Stages {
		for i := range st.Inputs {
			in := &st.Inputs[i]
			if in.Stream != "" && !slices.ContainsFunc(all, func(other imported) bool { return other.Topic == in.Topic }) {
				all = append(all, imported{in, st})
			}
		}
	}
	return all
}

// importedTopics returns the topics whose bookmarks the stream must hold.
func (s *Store) importedTopics(m manifest) (topics []string) {
	for _, layout := range m.Stages {
		for _, filter := range layout.Inputs {
			if rest, ok := strings.CutPrefix(filter, partition.LogSubject(s.pipeline, "input", "")); ok {
				topics = append(topics, strings.TrimSuffix(rest, ".>"))
			}
		}
	}
	return topics
}

func (s *Store) feedOptions(in *plan.Input, from stream.Position) stream.Options {
	return stream.Options{
		Input: in, Filter: in.Subject.Filter(), From: from, Log: s.log,
		AcceptLoss: s.opts.AcceptLoss, WayOut: "run once with --accept-loss to go on from what remains",
	}
}

// loadReferences gives each input that has a stream a bookmark, which fixes what is new for it.
// Then it imports the last_per_subject inputs to their end.
func (s *Store) loadReferences(ctx context.Context) error {
	m, err := s.readManifest(ctx)
	if err != nil {
		return err
	}
	imports, listed := s.imports(), s.importedTopics(m)
	for _, in := range imports {
		if err := s.placeBookmark(ctx, in.Input, slices.Contains(listed, in.Topic)); err != nil {
			return err
		}
	}
	for _, in := range imports {
		if in.Start == plan.StartLastPerSubject {
			loader := &importer{store: s, in: in.Input, loadOnly: true, hold: func(context.Context) error { return nil }}
			if err := loader.run(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Store) placeBookmark(ctx context.Context, in *plan.Input, expected bool) error {
	b, err := s.bookmark(ctx, in.Topic, expected)
	gone := expected && b.seq == 0
	switch {
	case err != nil || b.Position.Stream == in.Stream:
		return err
	case gone && !s.opts.AcceptLoss:
		return s.bookmarkGone(in.Topic)
	case gone:
		s.log.Warn("accepting a loss", "cause", s.bookmarkGone(in.Topic))
		if in.Start == plan.StartAll { // the state may reflect all of it already
			in = new(*in)
			in.Start = plan.StartNew
		}
	}
	start, err := stream.Begin(ctx, s.bus, s.feedOptions(in, stream.Position{}))
	if in.Start != plan.StartNew { // which message is the oldest may change until reading begins
		start = stream.Position{}
	}
	if err == nil && (b.seq == 0 || start.Stream != "") {
		err = s.moveBookmark(ctx, in.Topic, &b, &batch{}, start)
	}
	if errors.Is(err, ErrSuperseded) { // another worker has just placed it
		return nil
	}
	return err
}

// firstImportNeeded returns the lowest sequence of any importer's latest record.
func (s *Store) firstImportNeeded(ctx context.Context) (uint64, error) {
	m, err := s.readManifest(ctx)
	if err != nil {
		return 0, err
	}
	needed := uint64(math.MaxUint64)
	for _, topic := range s.importedTopics(m) {
		b, err := s.bookmark(ctx, topic, false)
		if err != nil {
			return 0, err
		}
		needed = min(needed, b.seq)
	}
	return needed, nil
}

// runImports copies the streams that are this partition's to copy, until ctx ends or one fails.
func (j *Journal) runImports(ctx context.Context) error {
	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var importers sync.WaitGroup
	for _, in := range j.store.imports() {
		if in.by == j.planned && j.partition.Index == 0 {
			importers.Go(func() { fail((&importer{store: j.store, in: in.Input, hold: j.hold}).run(running)) })
		}
	}
	if importers.Wait(); ctx.Err() != nil {
		return nil
	}
	return context.Cause(running)
}

// catchUpImports returns once the log has all that this partition's streams hold now, whoever copies them.
func (j *Journal) catchUpImports(ctx context.Context) error {
	s := j.store
	for _, in := range j.planned.Inputs {
		if in.Stream == "" {
			continue
		}
		info, err := streamreader.Describe(ctx, s.bus, in.Stream, s.log)
		for ; err == nil; err = pause(ctx, importPoll) {
			b, err := s.bookmark(ctx, in.Topic, true)
			if err != nil {
				return err
			}
			if b.Position.Created.Equal(info.Created) && b.Position.Seq >= info.State.LastSeq {
				break
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
