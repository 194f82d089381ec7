package durable

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/provision"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/text/quantity"
)

const (
	minTrimPeriod, maxTrimPeriod = 250 * time.Millisecond, 2 * time.Second

	unfinishedSnapshotAge = 10 * time.Minute // after which it is removed
	warningInterval       = 10 * time.Minute
	deniedMemory          = time.Minute // after which a permission that was refused is tried again

	// noStorageMemory is how long the stream stays closed after the account or the server has refused a write. A server does not say when it has room.
	noStorageMemory = 3 * time.Second
)

// hasExpired reports that a stream holds a message that is older than maxAge.
func hasExpired(info *jetstream.StreamInfo, maxAge time.Duration) bool {
	return info.State.Msgs > 0 && info.TimeStamp.Sub(info.State.FirstTime) > maxAge
}

// trimmer purges the messages that are older than max_age and that no recovery and no user's consumer can need, and decides
// when a full stream stops and starts taking inputs. Every worker runs one: they all come to the same result.
type trimmer struct {
	stream      jetstream.Stream
	reader      *logReader
	provisioner *provisioner
	snapshots   *snapshot.Store
	current     func() bool // see [Options]

	streamID               string
	maxAge, snapshotPeriod time.Duration

	mu          sync.Mutex // held while the stream is trimmed or reconfigured
	noStorageAt time.Time  // when the account or the server last refused a write
	heldAt      time.Time  // when a consumer was last reported to delay trimming
	deniedAt    time.Time  // when the permission to list consumers was last refused

	lowRoomAt time.Time // when the stream was last reported to refuse large inputs,
	lowRoom   int64     // and the room that it then had
}

// newTrimmer returns the trimmer of a store's stream.
func newTrimmer(s *Store, stream jetstream.Stream) *trimmer {
	return &trimmer{
		stream: stream, reader: s.reader, provisioner: s.provisioner, snapshots: s.snapshots, current: s.opts.Current,
		streamID: idOf(stream.CachedInfo()), maxAge: s.opts.Plan.Storage.MaxAge, snapshotPeriod: snapshotPeriod(s.opts.Plan),
	}
}

// newWriter returns a writer that has the trimmer make room for it.
func (t *trimmer) newWriter() *batchWriter {
	return &batchWriter{
		conn: t.reader.conn, api: t.reader.api, reader: t.reader, makeRoom: t.makeRoom,
		capacity: t.provisioner.capacity.Load, maxMsgSize: int(t.stream.CachedInfo().Config.MaxMsgSize),
	}
}

func (t *trimmer) run(ctx context.Context) {
	period := min(max(t.maxAge/4, minTrimPeriod), maxTrimPeriod)
	underReplicated, replicated := true, time.Time{}
	for swept := time.Now(); jsapi.Sleep(ctx, period) == nil; {
		if underReplicated && time.Since(replicated) > provision.ReplicateInterval {
			t.mu.Lock()
			underReplicated, replicated = t.provisioner.replicate(ctx), time.Now()
			t.mu.Unlock()
		}
		err := t.trimAndConfigure(ctx)
		if err == nil && time.Since(swept) > unfinishedSnapshotAge {
			swept, err = time.Now(), t.snapshots.Sweep(ctx, unfinishedSnapshotAge)
		}
		if err != nil && ctx.Err() == nil { // if it matters, a partition halts for it
			t.reader.api.warnings.Warn("cannot trim the stream", "cause", err)
		}
	}
}

// trimAndConfigure trims the stream. It closes one that is at its limit or would fill its account, and lets a closed one take inputs again once it has room.
func (t *trimmer) trimAndConfigure(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	info, room, err := t.trimAndMeasure(ctx)
	if err != nil {
		return err
	}
	if err := provision.Check(info.Config); err != nil {
		t.reader.api.warnings.Warn("the stream was changed, and no worker will start on it", "cause", err)
	}
	takeInputs := room.takesInputs(info) && time.Since(t.noStorageAt) > noStorageMemory
	if takeInputs {
		t.warnOfLowRoom(room)
	}
	if takeInputs && !room.isClosed(info) && !t.provisioner.full.Load() || !t.current() {
		return nil
	}
	return t.provisioner.configure(ctx, info, room, takeInputs)
}

// warnOfLowRoom reports an open stream that has no room for the largest input, and again each time that its room has halved.
func (t *trimmer) warnOfLowRoom(room capacity) {
	if room.free < room.largestInput && (room.free < t.lowRoom/2 || time.Since(t.lowRoomAt) > warningInterval) {
		t.lowRoomAt, t.lowRoom = time.Now(), room.free
		t.reader.log.Warn("the stream refuses inputs that are larger than the room it has left; if they can be that large, raise storage.max_bytes or the account's limit",
			"stream", t.reader.stream, "room", quantity.FormatBytes(room.free))
	}
}

// makeRoom returns once a write that was refused for want of room is worth another try.
// Publishers would take whatever room is made, so the stream first stops taking inputs.
// It gives up on a stream that is at its own limit, but never on a full account or server, where others may make room.
func (t *trimmer) makeRoom(ctx context.Context, refusal error, refusedFor time.Duration) error {
	noStorage := provision.NoStorage(refusal)
	if !noStorage && refusedFor > 2*t.snapshotPeriod+jsapi.ConfirmFor {
		info, err := t.reader.describe(ctx)
		if err != nil {
			return err
		}
		return noRoomForResults(t.reader.stream, t.provisioner.capacity.Load().Bytes, t.reader.trimAdvice(ctx, info))
	}
	t.mu.Lock()
	if noStorage {
		t.noStorageAt = time.Now()
	}
	info, room, err := t.trimAndMeasure(ctx)
	pause := min(refusedFor/4+jsapi.RetryDelay/10, noStorageMemory/2)
	switch {
	case err != nil:
	case !noStorage && room.hasRoom(info) && refusedFor < jsapi.RetryDelay && !room.isClosed(info):
		pause = 0
	default:
		err = t.provisioner.configure(ctx, info, room, false)
	}
	if t.mu.Unlock(); err != nil {
		return err
	}
	return jsapi.Sleep(ctx, pause)
}

func (t *trimmer) trimAndMeasure(ctx context.Context) (*jetstream.StreamInfo, capacity, error) {
	info, err := t.trim(ctx)
	if err != nil {
		return nil, capacity{}, err
	}
	room, err := t.provisioner.measure(ctx, info)
	return info, room, err
}

// TrimUnleased trims a pipeline's stream for a worker that can get no lease, because the account or the server is full.
// It stores nothing. It first closes the stream to the plan's inputs, and leaves it to the worker that gets the lease to open it.
// It warns of what the stream still holds, and says how to make room.
func TrimUnleased(ctx context.Context, opts Options, warnings *jsapi.Throttle) error {
	reader, err := newLogReader(opts.Bus, opts.Plan.Name, nil, opts.Log)
	if err != nil {
		return err
	}
	ctx, release := reader.cancelOnDenial(ctx)
	defer release()
	stream, err := reader.api.findStream(ctx, reader.api.retry, reader.stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	m, err := reader.manifest(ctx)
	if err != nil {
		return err
	}
	config := stream.CachedInfo().Config
	if kept := without(config.Subjects, newRouting(opts.Plan, m).inputSubjects()); len(kept) < len(config.Subjects) {
		config.Subjects = kept
		config = provision.Closed(config, provision.LimitsOf(config), provision.Limits{Bytes: config.MaxBytes, Msgs: config.MaxMsgs})
		if err := provision.Update(ctx, reader.api, reader.api.retry, config, config.MaxBytes); err != nil {
			return err
		}
	}
	t := newTrimmer(&Store{opts: opts, reader: reader}, stream)
	t.heldAt = time.Now() // the warning below names a consumer
	info, err := t.trim(ctx)
	if err != nil {
		return err
	}
	warnings.Warn("the pipeline waits, since the account or the server has no room for its leases and results, and starts by itself once there is room; "+storageAdvice+reader.trimAdvice(ctx, info),
		"stream", reader.stream, "stored", quantity.FormatBytes(int64(info.State.Bytes)), "messages", info.State.Msgs)
	return nil
}

// trim purges what it can, and returns the stream as it then is.
func (t *trimmer) trim(ctx context.Context) (*jetstream.StreamInfo, error) {
	info, err := t.reader.describe(ctx)
	if err != nil {
		return nil, err
	}
	maxAge := t.maxAge
	if info.Config.Metadata[requestsKey] != "" { // a retry needs its first attempt and the answer
		maxAge = max(maxAge, info.Config.Duplicates+windowMargin)
	}
	if !hasExpired(info, maxAge) {
		return info, nil
	}
	needed, readers, err := t.reader.firstNeeded(ctx, t.streamID)
	if err != nil {
		return nil, err
	}
	keep, err := t.firstSince(ctx, info.TimeStamp.Add(-maxAge), info.State.FirstSeq, needed)
	first := max(info.State.FirstSeq, 1) // a purge up to 0 or 1 may be taken for one of everything
	if err == nil && keep > first {
		keep, err = t.firstUnread(ctx, keep, readers)
	}
	if err != nil || keep <= first {
		return info, err
	}
	if err := jsapi.Run(ctx, t.reader.api.retry, func(ctx context.Context) error { return t.stream.Purge(ctx, jetstream.WithPurgeSequence(keep)) }); err != nil {
		return nil, err
	}
	return t.reader.describe(ctx)
}

// firstUnread returns the lowest sequence that a user's consumer may still need, or limit if that is lower.
// The stream must have reached limit before the call. own names the consumers through which partitions read.
func (t *trimmer) firstUnread(ctx context.Context, limit uint64, own []string) (uint64, error) {
	if time.Since(t.deniedAt) > deniedMemory {
		holds, err := t.reader.holds(ctx)
		switch {
		case errors.Is(err, nats.ErrPermissionViolation):
			t.deniedAt = time.Now()
		case err != nil || len(holds) == 0 || holds[0].From >= limit:
			return limit, err
		default:
			t.warnHeld("messages older than max_age stay until a consumer has acknowledged them; read them, or remove the consumer", "consumer", holds[0].Consumer, "from", holds[0].From)
			return holds[0].From, nil
		}
	}
	if alone, err := t.reader.onlyOwnConsumers(ctx, own); alone || err != nil {
		return limit, err
	}
	t.warnHeld("the stream is not trimmed while it has a consumer whose position this worker may not read; allow it to publish on that subject",
		"subject", t.reader.conn.JetStreamSubject(listAPI+t.reader.stream))
	return 0, nil
}

func (t *trimmer) warnHeld(message string, args ...any) {
	if time.Since(t.heldAt) > warningInterval {
		t.heldAt = time.Now()
		t.reader.log.With("stream", t.reader.stream).Warn(message, args...)
	}
}

// firstNeeded returns the lowest sequence that a recovery could read, and the consumers that the commits name. It is zero if a commit is missing.
// It goes by the manifest and not the plan, so a worker that was frozen through an upgrade knows of the new stages.
func (r *logReader) firstNeeded(ctx context.Context, streamID string) (needed uint64, readers []string, _ error) {
	m, err := r.manifest(ctx)
	if err != nil || m.Stream != streamID {
		return 0, nil, err
	}
	needed = math.MaxUint64
	for _, topic := range m.importedTopics(r.pipeline) {
		c, err := r.importCommit(ctx, topic, false)
		if err != nil {
			return 0, nil, err
		}
		needed = min(needed, c.seq)
	}
	for stage := range m.Stages {
		commits, err := r.stageCommits(ctx, stage, false)
		if err != nil || len(commits) == 0 {
			return 0, nil, err
		}
		for _, c := range commits {
			needed, readers = min(needed, c.seq, c.Base+1), append(readers, c.Reader)
		}
	}
	return needed, readers, nil
}

// trimAdvice ends the advice on a full log. A lower max_age cannot help while most of the log is still needed.
func (r *logReader) trimAdvice(ctx context.Context, info *jetstream.StreamInfo) string {
	firstQuarter := info.State.FirstSeq + info.State.Msgs/4
	if holds, _ := r.holds(ctx); len(holds) > 0 && holds[0].From <= firstQuarter { // trimming reports a failure
		return fmt.Sprintf(", or read or remove consumer %s, which holds the log from %d on", holds[0].Consumer, holds[0].From)
	}
	if needed, _, err := r.firstNeeded(ctx, idOf(info)); err == nil && needed <= firstQuarter {
		return " (a lower storage.max_age helps only once the stored inputs have been handled, and are in a snapshot)"
	}
	return maxAgeAdvice
}

// firstSince returns the first sequence from low up to high whose message was stored at a time or later, or else high.
func (t *trimmer) firstSince(ctx context.Context, since time.Time, low, high uint64) (uint64, error) {
	for low < high {
		middle := low + (high-low)/2
		m, err := t.reader.next(ctx, ">", middle-1)
		switch {
		case err != nil:
			return 0, err
		case m != nil && m.Time.Before(since):
			low = middle + 1
		default:
			high = middle
		}
	}
	return high, nil
}
