package durable

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/lookup"
	"github.com/ringbus/ringbus/internal/backend/shm"
	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/partition/deadletter"
	"github.com/ringbus/ringbus/internal/partition/unpack"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/text/nocopy"
	"github.com/ringbus/ringbus/internal/transport/stream"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// rowLoader applies the messages of a user's stream to tables on the host, as an ingress and the kernels would.
type rowLoader struct {
	in      *plan.Input
	graph   *executor.Graph
	index   int // of the partition
	decoder *codec.Decoder
	letters *loadLetters

	tables  []*lookup.Table // by target, like updates
	updates [][]byte
}

// rowLoad is one reading of a stream into the lookups that an input feeds. Nothing in it changes once done is closed.
type rowLoad struct {
	done chan struct{}
	rows []*lookup.Rows // by target; nil if it failed
	end  snapshot.StreamEnd
}

// runningLoads has a load for each input that some partition of this worker is loading.
type runningLoads struct {
	mu      sync.Mutex
	byInput map[*plan.Input]*rowLoad
}

// begin returns a new load, and the one that is running already, if any.
func (l *runningLoads) begin(in *plan.Input) (own, running *rowLoad) {
	l.mu.Lock()
	defer l.mu.Unlock()
	own, running = &rowLoad{done: make(chan struct{})}, l.byInput[in]
	if running == nil {
		if l.byInput == nil {
			l.byInput = map[*plan.Input]*rowLoad{}
		}
		l.byInput[in] = own
	}
	return own, running
}

func (l *runningLoads) end(in *plan.Input, own *rowLoad) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if close(own.done); l.byInput[in] == own {
		delete(l.byInput, in)
	}
}

// shareOrLoad spares the server a reading for each partition. Another's rows will do if they reflect all that was copied
// when this partition stopped, since it may have passed over those copies. Partition 0 reads for itself, to make the dead letters.
func (r *logRecovery) shareOrLoad(ctx context.Context, in *plan.Input, copied stream.Position, letters *loadLetters) (*rowLoad, error) {
	own, other := r.store.imports.loads.begin(in)
	defer r.store.imports.loads.end(in, own)
	if other != nil && r.claim.Index != 0 {
		select {
		case <-other.done:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if other.rows != nil && other.end.Created.Equal(copied.Created) && other.end.Seq >= copied.Seq {
			return other, nil
		}
	}
	return own, r.loadRows(ctx, in, own, letters)
}

// loadRows fills in a load with what an input's stream holds.
func (r *logRecovery) loadRows(ctx context.Context, in *plan.Input, load *rowLoad, letters *loadLetters) error {
	l := &rowLoader{in: in, graph: r.code.Graph, index: r.claim.Index, decoder: in.Codec.NewDecoder(), letters: letters}
	for _, target := range in.Lookup.Targets {
		k := &l.graph.Kernels[target.Kernel]
		shape, err := k.LookupShape(target.Index)
		if err != nil {
			return err
		}
		table, err := lookup.New(shape)
		if err != nil {
			return err
		}
		defer table.Free()
		l.tables, l.updates = append(l.tables, table), append(l.updates, make([]byte, k.Def.Lookups[target.Index].Update.Size))
	}
	opts := r.store.imports.inputOptions(in, stream.Position{})
	opts.Loads, opts.LossAdvice = true, "start the worker again, which loads what remains"
	source, err := stream.Open(ctx, r.store.opts.Bus, opts)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := l.read(ctx, source); err != nil {
		return err
	}
	for _, table := range l.tables {
		load.rows = append(load.rows, table.Rows())
	}
	load.end = snapshot.StreamEnd{Created: source.Position().Created, Seq: source.Position().Seq}
	return nil
}

func (l *rowLoader) read(ctx context.Context, source *stream.Reader) error {
	for {
		failed := source.Err() // before the Take, which then leaves nothing behind
		for _, m := range source.Take() {
			if source.Advance(m); m.Msg != nil {
				if err := l.apply(ctx, m.Msg); err != nil {
					return err
				}
			}
		}
		if source.Loaded() {
			return nil
		} else if failed != nil {
			return failed
		}
		select {
		case <-source.Ready():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (l *rowLoader) apply(ctx context.Context, m *nats.Msg) (err error) {
	var buffer [ring.MaxKey]byte
	key, deletes := buffer[:0], m.Header != nil && stream.IsDeleteMarker(m)
	if !l.in.KeyInPayload {
		key, err = l.in.Subject.AppendKey(key, m.Subject)
	} else if deletes {
		err = errors.New("a delete has no payload to take a key from; name the key in the subject of topic " + l.in.Name())
	}
	switch {
	case err != nil && l.in.Lookup.ReportsBadKeys(l.index):
		return l.letters.add(ctx, deadletter.BadInput(deadletter.BadKey, err.Error()), m, m.Data)
	case err != nil:
		return nil //nolint:nilerr // another partition reports it
	case deletes && len(key) > ring.MaxText: // as a running kernel refuses it
		if !l.in.Lookup.Reports(l.index, nil, m.Data, false) {
			return nil
		}
		return l.letters.add(ctx, l.failure(0, shm.Fault{Code: shm.FaultLongRowKey}), m, m.Data)
	case deletes:
		for _, table := range l.tables {
			table.Delete(new(ring.TextOf(nocopy.String(key))))
		}
		return nil
	}
	m, unreadable := unpack.Message(m, l.in.MaxBytes)
	if unreadable != nil && l.in.Lookup.ReportsBadKeys(l.index) {
		err = l.letters.add(ctx, unreadable, m, m.Data)
	}
	for l.decoder.Reset(m.Data); unreadable == nil && err == nil && l.decoder.More(); {
		why, refused := l.putNext(key)
		if why != nil && l.in.Lookup.Reports(l.index, l.decoder.Envelope(), l.decoder.Record(), refused) {
			err = l.letters.add(ctx, why, m, l.decoder.Envelope().Reduced(l.in.Codec, codec.LargeEnvelope).Wrap(l.decoder.Record()))
		}
	}
	return err
}

// putNext puts the message's next record in every table that takes it. It returns the first failure, and whether that is the decoder's.
func (l *rowLoader) putNext(key []byte) (why *deadletter.Failure, refused bool) {
	if err := l.decoder.Next(l.updates); err != nil {
		return deadletter.BadInput(string(err.Code), err.Cause()).InField(err.Field), true
	}
	if l.in.KeyInPayload {
		key = l.decoder.Key()
	}
	if len(key) > ring.MaxText {
		return l.failure(0, shm.Fault{Code: shm.FaultLongRowKey}), false
	}
	text := ring.TextOf(nocopy.String(key))
	for i, table := range l.tables {
		var fault shm.Fault
		if table.HoldsVectors() {
			fault = table.PutVector(&text, l.updates[i])
		} else if !table.Put(&text, l.updates[i]) {
			fault.Code = shm.FaultRows
		}
		if fault.Code != 0 && why == nil {
			why = l.failure(i, fault)
		}
	}
	return why, false
}

// failure describes a fault of one of the tables.
func (l *rowLoader) failure(table int, fault shm.Fault) *deadletter.Failure {
	target := l.in.Lookup.Targets[table]
	k := &l.graph.Kernels[target.Kernel]
	fault.Line = uint32(len(k.Inputs) + slices.IndexFunc(k.Updates, func(in executor.Input) bool { return in.Port == target.Index }))
	return deadletter.Internal((&executor.Fault{Kernel: k, Fault: fault}).Describe()).Unredacted()
}

// loadLetters stores the dead letters of a load. Its last batch goes with the commit of the rows, so
// only a load with more letters than a batch holds can store some twice, if it is cut short.
type loadLetters struct {
	*logRecovery
	batch    batch
	unstored heldLetters
	warnings jsapi.Throttle
}

// add makes a dead letter of payload, which is all or a part of m's.
func (l *loadLetters) add(ctx context.Context, why *deadletter.Failure, m *nats.Msg, payload []byte) error {
	writer, letter := l.store.writer, &nats.Msg{Subject: l.store.opts.Plan.DeadSubject}
	letter.Header, letter.Data = deadletter.EncodedMessage(why.String(), m.Subject, payload, header.ReadEncoding(m.Header), writer.maxPayload())
	if l.batch.len() > 0 && !writer.fits(l.batch.len()+1+l.commits.ownMessages(), l.batch.bytes()+len(letter.Subject)+header.MessageBytes(letter)) {
		if err := l.commit(ctx, func(*Commit) {}); err != nil {
			return err
		}
	}
	l.batch.add(letter)
	l.unstored.CountDeadLetters(1, letter)
	l.warnings.Log = l.claim.Log
	l.warnings.Warn("dead letter", "reason", deadletter.CleanLine(why.RedactedReason(), deadletter.MaxReasonBytes), "subject", m.Subject, "sent_to", letter.Subject)
	return nil
}

// commit stores the letters so far, and a change of the partition's commit. No egress runs, so nothing else is pending.
func (l *loadLetters) commit(ctx context.Context, change func(next *Commit)) error {
	err := l.commits.amend(ctx, func(next *Commit) {
		l.commits.pending.batch.take(&l.batch)
		change(next)
	})
	if err == nil {
		l.unstored.moveTo(l.checkpoints.runner)
	}
	return err
}
