package durable

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/provision"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/stream"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

const (
	// A position that moves with nothing to copy is stored at most this often, and when the importer stops.
	idleCommitPeriod   = time.Second
	finalCommitTimeout = 500 * time.Millisecond

	roomCheckPeriod = time.Second // the longest that an importer writes without checking the log's size
)

// importer copies one input from a user's stream into the log.
//
// Copies are stored only in a batch that ends in an importCommit, guarded by the one before it. So of two importers
// that go on from the same commit, only one stores anything, and the other starts again from what that one stored.
type importer struct {
	imports    *imports
	in         *plan.Input
	checkLease func(context.Context) error
	loadOnly   bool   // stop once the last_per_subject has been copied
	until      uint64 // and the user's stream up to this sequence
	counter    DeadLetterCounter

	sortedBy    []*plan.Stage // those that have the input among their time sources
	pacer       *importPacer  // nil if the input has no peers
	source      *stream.Reader
	stored      importCommit
	committedAt time.Time
	copies      batch // of all that source has passed beyond stored
	deadLetters jsapi.Throttle
	unstored    heldLetters // the dead letters among copies, which count only once they are stored

	roomCheckedAt  time.Time // when the log last had room
	uncheckedBytes int64     // written since then
}

func (im *importer) run(ctx context.Context) error {
	im.deadLetters.Log = im.imports.Log.With("topic", im.in.Topic)
	im.sortedBy = stagesThatSort(im.imports.Plan, im.in.Topic)
	for {
		err := im.resume(ctx)
		if errors.Is(err, stream.ErrStale) {
			if err = im.cut(ctx, err); err == nil {
				continue
			}
		}
		if err == nil || ctx.Err() != nil {
			return err
		}
		// What looks like a loss to a worker that was frozen, its successor may have copied in time.
		latest, readErr := im.imports.reader.importCommit(ctx, im.in.Topic, false)
		if !errors.Is(err, ErrSuperseded) && (readErr != nil || latest.seq <= im.stored.seq) {
			return asImportLoss(err)
		}
		if err := jsapi.Sleep(ctx, jsapi.RetryDelay); err != nil {
			return err
		}
	}
}

// asImportLoss wraps ErrLoss around an error which says that a user's stream has lost unread messages.
func asImportLoss(err error) error {
	if _, ok := errors.AsType[*stream.LossError](err); ok || errors.Is(err, streamreader.ErrRecreated) || errors.Is(err, streamreader.ErrRewound) {
		return fmt.Errorf("%w: %w", ErrLoss, err)
	}
	return err
}

// resume copies on from the latest import commit.
func (im *importer) resume(ctx context.Context) error {
	s := im.imports
	latest, err := s.reader.importCommit(ctx, im.in.Topic, true)
	if err != nil {
		return err
	}
	switch im.stored = latest; {
	case latest.seq == 0:
		return importCommitLost(s.reader.stream, im.in.Topic)
	case im.finished():
		return nil
	}
	if err := im.checkLease(ctx); err != nil {
		return err
	}
	opts := s.inputOptions(im.in, latest.Position)
	opts.Loads = im.loadOnly
	if im.source, err = stream.Open(ctx, s.Bus, opts); err != nil {
		return err
	}
	defer im.source.Close()
	s.uncopied.of(im.in.Topic).Watch(im.source.Reader)
	im.copies.reset()
	im.unstored = heldLetters{}
	if !im.loadOnly {
		im.pacer = s.newPacer(im.in.Topic, &latest)
	}
	if err = im.follow(ctx); ctx.Err() != nil && s.Bus.Connected() {
		im.end(context.WithoutCancel(ctx))
	}
	return err
}

// end saves a position that only passes over messages, and counts the dead letters of a commit whose answer it did not wait for.
func (im *importer) end(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, finalCommitTimeout)
	defer cancel()
	switch {
	case im.unstored.count > 0:
		if latest, err := im.imports.reader.importCommit(ctx, im.in.Topic, false); err == nil && latest.seq > im.stored.seq {
			im.unstored.moveTo(im.counter)
		}
	case im.copies.len() == 0 && im.source.WorthSaving(im.stored.Position):
		_ = im.flush(ctx) // the stored position is only a little older
	}
}

func (im *importer) loadedPart() string {
	if im.in.Start == plan.StartLastPerSubject {
		return "the last_per_subject"
	}
	return "the history"
}

func (im *importer) finished() bool {
	return im.loadOnly && im.stored.Position.Stream == im.in.Stream && !im.stored.Position.Loading && im.stored.Position.Seq >= im.until
}

func (im *importer) follow(ctx context.Context) error {
	ticker := time.NewTicker(idleCommitPeriod / 4)
	defer ticker.Stop()
	for held := &im.imports.uncopied.of(im.in.Topic).Held; ; {
		failed := im.source.Err() != nil // before the Take, which then leaves nothing behind
		taken := im.source.Take()
		for i, m := range taken {
			if m.Msg != nil {
				held.Store(int64(len(taken) - i + im.copies.len()))
			}
			if err := im.add(ctx, m); err != nil {
				return err
			}
		}
		if im.commitDue() {
			if err := im.flush(ctx); err != nil {
				return err
			}
		}
		held.Store(0)
		if failed {
			return im.source.Err() // asked again, since it names the last sequence that was read
		}
		if im.finished() {
			return nil
		}
		select {
		case <-im.source.Ready():
		case <-ticker.C:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// add copies a message into the batch, after storing the batch if that is full.
func (im *importer) add(ctx context.Context, m streamreader.Message) error {
	if s := im.imports; m.Msg != nil {
		limit := s.writer.maxPayload()
		if im.in.Lookup != nil {
			limit -= headerPlaceBytes
		}
		copied, dead := logCopy(s.Plan, names.ImportPrefix(s.Plan.Name, im.in.Topic), m.Msg, im.storedTime(m), limit)
		if dead {
			im.deadLetters.Warn("dead letter", "cause", fmt.Errorf("message %d of the stream %s is too large to copy", m.Seq, im.in.Stream))
		} else if im.in.Lookup != nil {
			setPlace(&copied, im.source.Position(), m.Seq)
		}
		if im.copies.len() > 0 && !s.writer.fits(im.copies.len()+1, im.copies.bytes()+len(copied.Subject)+header.MessageBytes(&copied)) {
			if err := im.flush(ctx); err != nil {
				return err
			}
		}
		if im.copies.add(&copied); dead {
			im.unstored.CountDeadLetters(1, new(copied))
		} else if im.pacer != nil {
			im.pacer.noteCopy(&m)
		}
	}
	if im.source.Advance(m); im.pacer != nil && im.pacer.mayBeAhead() {
		return im.awaitPeers(ctx)
	}
	return nil
}

// awaitPeers first stores the copies and the watermark that they reach, since a peer may be waiting for that.
func (im *importer) awaitPeers(ctx context.Context) error {
	if err := im.flush(ctx); err != nil {
		return err
	}
	return im.pacer.wait(ctx, func(*peer) (bool, error) {
		if im.delaysTrimming() {
			return false, im.commit(ctx, &batch{}, im.stored)
		}
		return false, nil
	})
}

// storedTime returns the time that a message's copy is to carry, or zero if no stage needs it.
func (im *importer) storedTime(m streamreader.Message) ring.Time {
	if len(im.sortedBy) == 0 {
		return 0
	}
	return ring.Time(m.At.UnixNano())
}

func (im *importer) commitDue() bool {
	switch {
	case im.copies.len() > 0:
		return true
	case im.loadOnly:
		return !im.source.Position().Loading && im.source.Position().Seq >= im.until
	}
	return im.delaysTrimming() || time.Since(im.committedAt) >= idleCommitPeriod && im.source.WorthSaving(im.stored.Position)
}

// delaysTrimming reports that the import commit should be stored again, since the log cannot be trimmed past it.
func (im *importer) delaysTrimming() bool {
	return time.Since(im.committedAt) > im.imports.Plan.Storage.MaxAge/4
}

func (im *importer) flush(ctx context.Context) error {
	if err := im.awaitRoom(ctx); err != nil {
		return err
	}
	next := importCommit{Position: im.source.Position()}
	if im.pacer != nil {
		next.Watermark, next.RaisedAt, next.Ahead = im.pacer.watermark, im.pacer.raisedAt, im.pacer.total()
	}
	if err := im.commit(ctx, &im.copies, next); err != nil {
		return err
	}
	im.copies.reset()
	im.unstored.moveTo(im.counter)
	return nil
}

// commit stores some copies, and the import commit that they reach in the place of im.stored.
func (im *importer) commit(ctx context.Context, copies *batch, next importCommit) error {
	if err := im.checkLease(ctx); err != nil {
		return err
	}
	im.committedAt = time.Now()
	s := im.imports
	next.Version = formatVersion
	data, err := json.Marshal(next)
	if err == nil {
		next.seq, err = s.writer.write(ctx, copies, guardedMsg{subject: names.ImportPosition(s.Plan.Name, im.in.Topic), data: data, expectedSeq: im.stored.seq})
	}
	switch {
	case err == nil:
		im.stored = next
	case errors.Is(err, errGuardGone):
		return importCommitLost(s.reader.stream, im.in.Topic)
	}
	return err
}

// awaitRoom leaves the last quarter of max_bytes to results. The user's stream holds the backlog meanwhile.
func (im *importer) awaitRoom(ctx context.Context) error {
	s, maxBytes := im.imports, im.imports.writer.capacity().bytes()
	if maxBytes == provision.Unbounded || im.copies.len() == 0 {
		return nil
	}
	im.uncheckedBytes += int64(im.copies.bytes() + im.copies.len()*batchHeaderBytes)
	for advice := ""; im.uncheckedBytes > maxBytes/32 || time.Since(im.roomCheckedAt) > roomCheckPeriod; {
		info, err := s.reader.describe(ctx)
		switch {
		case err != nil:
			return err
		case s.writer.capacity().hasRoom(info):
			im.roomCheckedAt, im.uncheckedBytes = time.Now(), 0
			return nil
		case im.loadOnly:
			return noRoom(s.reader.stream, maxBytes, im.loadedPart()+" of topic "+im.in.Topic+"; raise storage.max_bytes")
		case im.delaysTrimming():
			if err := im.commit(ctx, &batch{}, im.stored); err != nil {
				return err
			}
		}
		if advice == "" {
			advice = s.reader.trimAdvice(ctx, info)
		}
		s.reader.api.warnings.Warn("topic "+im.in.Topic+" is not read until the log has been trimmed; "+fullAdvice+advice, "cause", ErrFull)
		if err := jsapi.Sleep(ctx, minTrimPeriod); err != nil {
			return err
		}
	}
	return nil
}

// maxCopySubjectBytes leaves room for the rest of a protocol line, which ends at 4,096.
const maxCopySubjectBytes = 4000

// logCopy returns what the log stores for a message of a user's stream, in at most limit bytes:
// one that an ingress reads as it would the original or, if that does not fit, a dead letter.
func logCopy(p *plan.Plan, prefix string, m *nats.Msg, storedAt ring.Time, limit int) (stored nats.Msg, dead bool) {
	stored = nats.Msg{Subject: prefix + m.Subject, Header: headersRead(m), Data: m.Data}
	if storedAt != 0 {
		if stored.Header == nil {
			stored.Header = nats.Header{}
		}
		stored.Header.Set(headerStored, strconv.FormatInt(int64(storedAt), 10))
	}
	var cause string
	switch size := header.MessageBytes(&stored); {
	case size > limit:
		cause = fmt.Sprintf("its copy in the pipeline's log would have %d bytes, and max_payload leaves room for %d", size, limit)
	case len(stored.Subject) > maxCopySubjectBytes:
		cause = fmt.Sprintf("its subject in the pipeline's log would have %d bytes, and at most %d fit", len(stored.Subject), maxCopySubjectBytes)
	default:
		return stored, false
	}
	stored.Subject = p.DeadSubject
	stored.Header, stored.Data = deadletter.EncodedMessage(deadletter.BadInput(deadletter.TooLarge, cause).String(), m.Subject, m.Data, header.ReadEncoding(m.Header), limit)
	return stored, true
}

// headerStored holds the time at which the user's stream stored a message, in Unix nanoseconds.
// Only importers set it: it is read from nothing but copies, and those do not keep a header of that name.
const headerStored = "Ring-Stored"

// takeStoredTime removes headerStored from a copy, and returns its time. A copy that has none counts as stored when it was made.
func takeStoredTime(m *nats.Msg, copiedAt ring.Time) ring.Time {
	stored, err := strconv.ParseInt(m.Header.Get(headerStored), 10, 64)
	if err != nil {
		return copiedAt
	}
	m.Header.Del(headerStored)
	return ring.Time(stored)
}

// headersRead returns one value for each header that an ingress reads, and so none that would instruct the server.
func headersRead(m *nats.Msg) (read nats.Header) {
	if len(m.Header) == 0 {
		return nil
	}
	keep := func(name, value string) {
		if read == nil {
			read = nats.Header{}
		}
		read[name] = []string{value}
	}
	if _, text, err := header.ReadStamp(m.Header); text != "" || err != nil {
		keep(header.Stamp, text)
	}
	if hops := header.Values(m.Header, header.Hops); len(hops) > 0 {
		keep(header.Hops, hops[0])
	}
	if encoding := header.ReadEncoding(m.Header); encoding != "" {
		keep(header.ContentEncoding, encoding)
	}
	t := header.ReadTrace(m.Header)
	if t.Parent != "" {
		keep(header.TraceParent, t.Parent)
	}
	if t.State != "" {
		keep(header.TraceState, t.State)
	}
	if stream.IsDeleteMarker(m) {
		keep(stream.HeaderOperation, "DEL")
	}
	return read
}
