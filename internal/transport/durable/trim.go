package durable

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/state/snapshot"
)

const (
	minTrimPeriod, maxTrimPeriod = 250 * time.Millisecond, time.Minute
	maxTrimPeriodWithLimit       = 2 * time.Second // for a stream that has a max_bytes

	unfinishedSnapshotAge = 10 * time.Minute // after which it is removed
)

// hasExpired reports that a stream holds a message that is older than maxAge.
func hasExpired(info *jetstream.StreamInfo, maxAge time.Duration) bool {
	return info.State.Msgs > 0 && info.TimeStamp.Sub(info.State.FirstTime) > maxAge
}

// trimmer purges the messages that are older than max_age and that no recovery can need, and decides when
// a full stream stops and starts taking inputs. Every worker runs one: they all come to the same result.
type trimmer struct {
	stream      jetstream.Stream
	reader      *logReader
	provisioner *provisioner
	snapshots   *snapshot.Store
	current     func() bool // see [Options]

	streamID               string
	maxBytes               int64
	maxAge, snapshotPeriod time.Duration

	mu sync.Mutex // held while the stream is trimmed or reconfigured
}

// newTrimmer returns the trimmer of a store's stream.
func newTrimmer(s *Store, stream jetstream.Stream) *trimmer {
	return &trimmer{
		stream: stream, reader: s.reader, provisioner: s.provisioner, snapshots: s.snapshots, current: s.opts.Current, maxBytes: s.opts.Plan.Storage.MaxBytes,
		streamID: idOf(stream.CachedInfo()), maxAge: s.opts.Plan.Storage.MaxAge, snapshotPeriod: snapshotPeriod(s.opts.Plan),
	}
}

// newWriter returns a writer that has the trimmer make room for it.
func (t *trimmer) newWriter() *batchWriter {
	room := capacityOf(t.stream.CachedInfo(), t.maxBytes, math.MaxInt64)
	return &batchWriter{conn: t.reader.conn, api: t.reader.api, reader: t.reader, makeRoom: t.makeRoom, maxBytes: t.maxBytes, capacity: func() *capacity { return &room }}
}

func (t *trimmer) run(ctx context.Context) {
	period := min(max(t.maxAge/4, minTrimPeriod), maxTrimPeriod)
	if t.maxBytes > 0 {
		period = min(period, maxTrimPeriodWithLimit)
	}
	for swept := time.Now(); jsapi.Sleep(ctx, period) == nil; {
		err := t.trimAndReopen(ctx)
		if err == nil && time.Since(swept) > unfinishedSnapshotAge {
			swept, err = time.Now(), t.snapshots.Sweep(ctx, unfinishedSnapshotAge)
		}
		if err != nil && ctx.Err() == nil { // if it matters, a partition halts for it
			t.reader.api.warnings.Warn("cannot trim the stream", "cause", err)
		}
	}
}

// trimAndReopen trims the stream, and lets a full one take inputs again once it has room.
func (t *trimmer) trimAndReopen(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	info, err := t.trim(ctx)
	if err != nil || !t.inReserve(info) && !t.provisioner.full.Load() || !t.current() {
		return err
	}
	return t.provisioner.configure(ctx, info, !t.inReserve(info) || hasRoom(info, t.maxBytes))
}

// inReserve reports that some worker has closed the stream to inputs, and given it its reserve.
func (t *trimmer) inReserve(info *jetstream.StreamInfo) bool {
	return t.maxBytes > 0 && info.Config.MaxBytes != t.maxBytes
}

// makeRoom returns once a batch that the full stream has been refusing is worth another try.
// Publishers would take whatever room is made, so the stream first stops taking inputs.
func (t *trimmer) makeRoom(ctx context.Context, refusedFor time.Duration) error {
	if t.maxBytes == 0 || refusedFor > 2*t.snapshotPeriod+jsapi.ConfirmFor {
		return noRoomForResults(t.reader.stream, t.maxBytes)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	info, err := t.trim(ctx)
	if err != nil || hasRoom(info, t.maxBytes) && refusedFor < jsapi.RetryDelay && !t.inReserve(info) {
		return err
	}
	if err := t.provisioner.configure(ctx, info, false); err != nil {
		return err
	}
	return jsapi.Sleep(ctx, refusedFor/4+jsapi.RetryDelay/10)
}

// trim purges what it can, and returns the stream as it then is.
func (t *trimmer) trim(ctx context.Context) (*jetstream.StreamInfo, error) {
	info, err := t.reader.describe(ctx)
	if err != nil || !hasExpired(info, t.maxAge) {
		return info, err
	}
	needed, err := t.firstNeeded(ctx)
	if err != nil {
		return nil, err
	}
	keep, err := t.firstSince(ctx, info.TimeStamp.Add(-t.maxAge), info.State.FirstSeq, needed)
	if err != nil || keep <= max(info.State.FirstSeq, 1) { // a purge up to 0 or 1 may be taken for one of everything
		return info, err
	}
	if err := jsapi.Run(ctx, t.reader.api.retry, func(ctx context.Context) error { return t.stream.Purge(ctx, jetstream.WithPurgeSequence(keep)) }); err != nil {
		return nil, err
	}
	return t.reader.describe(ctx)
}

// firstNeeded returns the lowest sequence that a recovery could read. It is zero if a commit is missing.
// It goes by the manifest and not the plan, so a worker that was frozen through an upgrade knows of the new stages.
func (t *trimmer) firstNeeded(ctx context.Context) (uint64, error) {
	m, err := t.reader.manifest(ctx)
	if err != nil || m.Stream != t.streamID {
		return 0, err
	}
	needed := uint64(math.MaxUint64)
	for _, topic := range m.importedTopics(t.reader.pipeline) {
		c, err := t.reader.importCommit(ctx, topic, false)
		if err != nil {
			return 0, err
		}
		needed = min(needed, c.seq)
	}
	for stage := range m.Stages {
		commits, err := t.reader.stageCommits(ctx, stage, false)
		if err != nil || len(commits) == 0 {
			return 0, err
		}
		for _, c := range commits {
			needed = min(needed, c.seq, c.Base+1)
		}
	}
	return needed, nil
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
