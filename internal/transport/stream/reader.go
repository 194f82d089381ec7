// Package stream reads a pipeline's input from a user's stream. It never changes the stream,
// and it halts if a message that the input needs was removed before it was read.
//
// A stream does not say what it has removed, or why. So a [Reader] keeps its position at the stream's end
// even while nothing matches, and a lossDetector examines each range of sequences that was not delivered.
package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/halt"
)

// Position is how far a stream has been read. Durable pipelines store it as JSON.
type Position struct {
	Stream  string    `json:"stream"`
	Created time.Time `json:"created"` // tells the stream from another of its name
	Seq     uint64    `json:"seq"`     // all up to this has been read
	At      time.Time `json:"at"`      // what is unread was stored after this

	History  uint64 `json:"history,omitempty"`  // the stream's last sequence when reading began
	Loading  bool   `json:"loading,omitempty"`  // last_per_subject has not been read to its end
	Subjects uint64 `json:"subjects,omitempty"` // how many subjects the stream had, when it was last read to its end
}

// Options says what to read.
type Options struct {
	Input  *plan.Input
	Filter string       // the input's subject, narrowed to one partition if it has {partition}
	From   Position     // unless this is in the input's stream, reading begins at the input's Start
	Log    *slog.Logger // nil discards

	Waits *Waits // if set, it lists the input while that cannot be read or is loading, and a stream that does not exist yet is waited for

	Loads bool // other inputs wait until this one is [Reader.Loaded]

	AcceptLoss halt.Accepted // these losses are logged, and reading goes on from what remains
	LossAdvice string        // if set, it ends the error for a loss in place of the flag, for a caller that stores no position
}

// Reader reads one input. Give each message that is taken to Advance, once it is dealt with.
// It serves one goroutine, but any may use Ready and Close.
type Reader struct {
	*streamreader.Reader
	opts     Options
	position Position
	refresh  time.Duration // a saved position this much older is replaced even if nothing was read; 0 is never

	end       uint64 // the stream's last sequence at Open
	compacted bool
	loaded    atomic.Bool
	unwatch   func()
}

// StartPosition checks that an input can be read, and returns where its Start is at present.
func StartPosition(ctx context.Context, conn *bus.Conn, opts Options) (Position, error) {
	info, err := inspect(ctx, conn, opts)
	if err != nil {
		return Position{}, err
	}
	return startOf(info, opts.Input.Start), nil
}

func startOf(info *jetstream.StreamInfo, start plan.Start) Position {
	p := Position{
		Stream: info.Config.Name, Created: info.Created, Seq: info.State.LastSeq, At: info.TimeStamp,
		History: info.State.LastSeq, Subjects: info.State.NumSubjects,
	}
	if start != plan.StartNew && info.State.Msgs > 0 {
		p.Seq, p.At, p.Loading = info.State.FirstSeq-1, info.State.FirstTime, start == plan.StartLastPerSubject
	}
	return p
}

// Resumes reports whether lookups that have reached a position can go on from there. They cannot if the stream was replaced, or is a
// bucket that may have lost keys with no trace: it has nothing left from then, as after a purge, or a delete's marker may be gone again.
func Resumes(ctx context.Context, conn *bus.Conn, opts Options, from Position) (bool, error) {
	opts.From = Position{}
	info, err := inspect(ctx, conn, opts)
	if err != nil {
		return false, err
	}
	c, s := &info.Config, &info.State
	switch {
	case from.Stream != opts.Input.Stream || !from.Created.Equal(info.Created) || from.Seq > s.LastSeq:
		return false, nil
	case !strings.HasPrefix(from.Stream, names.KVStreamPrefix):
		return true, nil
	case s.FirstSeq > from.Seq && s.LastSeq > 0:
		return false, nil
	}
	return s.LastSeq == from.Seq || info.TimeStamp.Sub(from.At) < markersLast(c) || holdsAllAfter(ctx, conn, opts, from.Seq, s.LastSeq), nil
}

// holdsAllAfter reports that a stream is sure to have removed nothing after a sequence, and to end at last.
func holdsAllAfter(ctx context.Context, conn *bus.Conn, opts Options, after, last uint64) bool {
	ctx, cancel := context.WithTimeout(ctx, jsapi.FirstTimeout)
	defer cancel()
	js, err := conn.JetStream()
	if err != nil {
		return false
	}
	count, err := streamreader.Count(ctx, js, opts.Input.Stream, []string{opts.Filter}, after+1)
	if err != nil || count != last-after {
		return false
	}
	info, err := streamreader.Describe(ctx, conn, opts.Input.Stream, opts.Log) // or a newer message may have made up the count
	return err == nil && info.State.LastSeq == last
}

// Open starts to read. It outlasts outages; ctx bounds only the wait, and the Reader runs until Close.
func Open(ctx context.Context, conn *bus.Conn, opts Options) (*Reader, error) {
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler)).With("topic", opts.Input.Name())
	info, err := inspect(ctx, conn, opts)
	if err != nil {
		return nil, err
	}
	r := &Reader{opts: opts, position: opts.From}
	if opts.From.Stream != opts.Input.Stream {
		r.position = startOf(info, opts.Input.Start)
	} else if opts.AcceptLoss.Covers(replacementID(r.position, info, r.position.At)) {
		r.acceptReplacement(info)
	}
	detector := newLossDetector(opts, r.position, info)
	if detector.compacted {
		r.refresh = info.Config.MaxAge / 4
	}
	follow := streamreader.Options{
		Stream: opts.Input.Stream, Filters: []string{opts.Filter}, From: r.position.Seq + 1, Created: r.position.Created, CheckGap: detector.checkGap, Log: opts.Log,
	}
	if r.position.Loading {
		follow.LatestUntil = r.position.History
	}
	defer opts.Waits.watch(opts.unanswered)()
	if r.Reader, err = streamreader.Follow(ctx, conn, follow); err != nil {
		return nil, r.explain(err)
	}
	r.end, r.compacted = info.State.LastSeq, detector.compacted
	r.loaded.Store(r.position.Seq >= r.end && !r.position.Loading)
	r.unwatch = opts.Waits.watch(r.waitsFor)
	return r, nil
}

// Close stops the reading.
func (r *Reader) Close() {
	r.unwatch()
	r.Reader.Close()
}

// Loaded reports that the position has passed all that the stream held at Open. In a bucket, it has also passed the values that have replaced any of that.
func (r *Reader) Loaded() bool { return r.loaded.Load() }

// waitsFor says why the input is not ready, or returns "". Any goroutine may call it.
func (r *Reader) waitsFor() string {
	in := r.opts.Input
	if err := r.Trouble(); err != nil {
		return fmt.Sprintf("topic %s: cannot read the stream %s: %v", in.Name(), in.Stream, err)
	}
	if r.opts.Loads && !r.Loaded() {
		return fmt.Sprintf("topic %s: loading from the stream %s", in.Name(), in.Stream)
	}
	return ""
}

func (o *Options) unanswered() string {
	return fmt.Sprintf("topic %s: waiting for JetStream to open the stream %s", o.Input.Name(), o.Input.Stream)
}

// replacementID names the halt for a stream that was created again or has lost its end, since a position was taken in it.
// Nothing in a stream tells one loss of its end from the next, so that ID is bounded by a time: it covers the positions from before.
func replacementID(was Position, info *jetstream.StreamInfo, at time.Time) halt.ID {
	if !info.Created.Equal(was.Created) {
		return streamHalt("recreated", info)
	}
	return streamHalt("rewound", info).UpTo(uint64(max(at.UnixMilli(), 0)))
}

func streamHalt(kind string, info *jetstream.StreamInfo) halt.ID {
	return halt.New(kind, info.Config.Name, info.Created.UTC().Format(time.RFC3339Nano))
}

func (o *Options) advice(id halt.ID) string {
	return cmp.Or(o.LossAdvice, "run with "+id.LossFlag()+" to go on from what remains")
}

// acceptReplacement moves the position to one that exists, if the stream was recreated or has lost its end.
func (r *Reader) acceptReplacement(info *jetstream.StreamInfo) {
	switch was := r.position; {
	case !info.Created.Equal(was.Created):
		start := r.opts.Input.Start
		if start == plan.StartNew { // all that it holds is new
			start = plan.StartAll
		}
		r.position = startOf(info, start)
		r.opts.Log.Warn("accepting a loss: the stream was deleted and created again, so the new one is read from its start",
			"stream", was.Stream, "lost_after", was.Seq)
	case info.State.LastSeq < was.Seq:
		r.position = startOf(info, plan.StartNew)
		r.opts.Log.Warn("accepting a loss: the stream has lost messages that were read from it, so it is read on from its present end",
			"stream", was.Stream, "first", info.State.LastSeq+1, "last", was.Seq)
	}
}

// Advance moves the position past a message or progress marker that was taken.
//
// A value that is replaced during loading moves beyond the history. So loading
// lasts until nothing is pending, and no key that was there all along is missing then.
func (r *Reader) Advance(m streamreader.Message) {
	p := &r.position
	p.Seq, p.At = max(p.Seq, m.Seq), m.At
	p.Loading = p.Loading && (p.Seq < p.History || m.Pending > 0)
	if !r.Loaded() && p.Seq >= r.end && !p.Loading && (m.Pending == 0 || !r.compacted) {
		r.loaded.Store(true)
	}
}

// Position returns where a later Open would go on.
func (r *Reader) Position() Position {
	p := r.position
	if info := r.CaughtUp(); info != nil {
		p.Subjects = info.State.NumSubjects
	}
	return p
}

// WorthSaving reports whether the position is worth storing in place of an earlier one.
func (r *Reader) WorthSaving(since Position) bool {
	p := r.Position()
	return p.Stream != since.Stream || !p.Created.Equal(since.Created) || p.Seq != since.Seq || p.Loading != since.Loading ||
		r.refresh > 0 && p.At.Sub(since.At) > r.refresh || r.opts.Input.Start == plan.StartLastPerSubject && p.Subjects != since.Subjects
}

// Err says why nothing more will come. What came before can still be taken.
func (r *Reader) Err() error { return r.explain(r.Reader.Err()) }

// explain adds to an error which topic it concerns and, for a loss, what to do.
func (r *Reader) explain(err error) error {
	advice := cmp.Or(r.opts.LossAdvice, "start the worker again, which says how to go on")
	if changed, ok := errors.AsType[*streamreader.ChangedError](err); ok {
		advice = r.opts.advice(replacementID(r.position, changed.Info, changed.Info.TimeStamp))
	}
	switch topic, read := r.opts.Input.Name(), r.position.Seq; {
	case err == nil:
		return nil
	case errors.Is(err, streamreader.ErrGone):
		return fmt.Errorf("topic %s: %w any more, so whatever followed sequence %d is lost; create it again and %s", topic, err, read, advice)
	case errors.Is(err, streamreader.ErrRecreated):
		return fmt.Errorf("topic %s: %w, so whatever followed sequence %d in the old one is lost; %s", topic, err, read, advice)
	case errors.Is(err, streamreader.ErrRewound):
		return fmt.Errorf("topic %s: %w, as after a power failure or a restore from a backup; %s", topic, err, advice)
	default:
		return fmt.Errorf("topic %s: %w", topic, err)
	}
}

// inspect describes an input's stream. It refuses one that reading would change, or that could not hold the input's messages.
func inspect(ctx context.Context, conn *bus.Conn, opts Options) (*jetstream.StreamInfo, error) {
	name := opts.Input.Stream
	info, err := describe(ctx, conn, opts)
	switch {
	case errors.Is(err, streamreader.ErrGone) && opts.From.Stream == name:
		return nil, (&Reader{opts: opts, position: opts.From}).explain(err)
	case errors.Is(err, streamreader.ErrGone):
		err = opts.adviseCreation(err)
	case jsapi.NotEnabled(err):
		err = fmt.Errorf("the stream %s cannot be read, since JetStream is not enabled for this server, account or domain; "+
			"enable it, or remove the topic's stream setting to read the subject on core NATS", name)
	case err == nil:
		err = cmp.Or(checkConfig(&info.Config, opts.Filter), checkExpiry(&info.Config, opts.Input))
	}
	if err != nil {
		return nil, fmt.Errorf("topic %s: %w", opts.Input.Name(), err)
	}
	return info, nil
}

// describe waits for a stream that the input has never read to be created, if opts.Waits can tell of that.
func describe(ctx context.Context, conn *bus.Conn, opts Options) (*jetstream.StreamInfo, error) {
	var missing atomic.Pointer[string]
	defer opts.Waits.watch(func() string { return *cmp.Or(missing.Load(), new(opts.unanswered())) })()
	for {
		info, err := streamreader.Describe(ctx, conn, opts.Input.Stream, opts.Log) // it asks for some seconds before it believes that there is none
		if !errors.Is(err, streamreader.ErrGone) || opts.Waits == nil || opts.From.Stream == opts.Input.Stream {
			return info, err
		}
		cause := fmt.Sprintf("topic %s: %v", opts.Input.Name(), opts.adviseCreation(err))
		missing.Store(&cause)
		if _, logged := opts.Waits.logged.LoadOrStore(cause, true); !logged && opts.Log != nil {
			opts.Log.Warn("waiting for a stream", "cause", cause)
		}
	}
}

func (o *Options) adviseCreation(missing error) error {
	if bucket, ok := strings.CutPrefix(o.Input.Stream, names.KVStreamPrefix); ok {
		return fmt.Errorf("%w; create it with nats kv add %s, or correct the name", missing, bucket)
	}
	return fmt.Errorf("%w; create it first, or correct the name (a key-value bucket B is the stream KV_B)", missing)
}

func checkConfig(c *jetstream.StreamConfig, filter string) error {
	const advice = "read a stream that has limits retention, such as one that this stream republishes to"
	switch {
	case c.Retention == jetstream.WorkQueuePolicy:
		return fmt.Errorf("the stream %s is a work queue, so reading it would take messages from its workers; %s", c.Name, advice)
	case c.Retention == jetstream.InterestPolicy:
		return fmt.Errorf("the stream %s has interest retention, so it would discard what arrives while the pipeline is not reading; %s", c.Name, advice)
	case listsSubjects(c) && !slices.ContainsFunc(c.Subjects, func(held string) bool { return server.SubjectsCollide(held, filter) }):
		return fmt.Errorf("the stream %s holds %s, and nothing that matches %s; correct the topic's subject or its stream",
			c.Name, strings.Join(c.Subjects, ", "), filter)
	}
	return nil
}

// checkExpiry refuses lookups a bucket whose keys expire unseen. A mirror has the markers of its origin, and cannot make its own.
func checkExpiry(c *jetstream.StreamConfig, in *plan.Input) error {
	bucket, isBucket := strings.CutPrefix(c.Name, names.KVStreamPrefix)
	if in.Lookup == nil || !isBucket || c.MaxAge == 0 || c.SubjectDeleteMarkerTTL > 0 || c.Mirror != nil {
		return nil
	}
	return fmt.Errorf("the keys of the bucket %s expire after %s with no marker, so a lookup would keep their rows; "+
		"run nats kv edit %[1]s --marker-ttl 1h, which needs NATS 2.11 or later", bucket, c.MaxAge)
}

// listsSubjects reports whether a stream stores messages only under the subjects in its configuration.
func listsSubjects(c *jetstream.StreamConfig) bool {
	return c.Mirror == nil && len(c.Sources) == 0 && c.SubjectTransform == nil
}

// coversAll reports whether a filter matches every message of a stream.
func coversAll(filter string, c *jetstream.StreamConfig) bool {
	return listsSubjects(c) && !slices.ContainsFunc(c.Subjects, func(held string) bool { return !server.SubjectMatchesFilter(held, filter) })
}

// HeaderOperation is how a bucket's clients mark a delete.
const HeaderOperation = "KV-Operation"

// IsDeleteMarker reports whether a message is no value, but marks its subject as deleted, purged or expired.
func IsDeleteMarker(m *nats.Msg) bool {
	if len(m.Data) > 0 {
		return false
	}
	operation := m.Header.Get(HeaderOperation)
	return operation == "DEL" || operation == "PURGE" || m.Header.Get("Nats-Marker-Reason") != ""
}
