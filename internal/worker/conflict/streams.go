package conflict

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
)

const probeToken = "probe"

// Stream is a stream that a pipeline writes to by its subjects.
type Stream struct {
	name, holds string
	prefix      string // of its subjects
	probe       string // one of them that nothing else uses
}

// Log is the stream of a durable pipeline's log. It also takes the results of a pipeline of that name that is not durable.
func Log(pipeline string) Stream {
	return Stream{name: names.Stream(pipeline), holds: "log", prefix: names.LogPrefix(pipeline), probe: names.LogPrefix(pipeline) + probeToken}
}

// Snapshots is the stream behind a pipeline's object store. Unlike a key-value bucket's, its subjects cross from one domain to another.
func Snapshots(pipeline string) Stream {
	bucket := names.SnapshotBucket(pipeline)
	prefix := names.ObjectSubjectPrefix + bucket + "."
	return Stream{name: names.ObjectStreamPrefix + bucket, holds: "state", prefix: prefix, probe: prefix + "C." + probeToken}
}

// checkStreams fails if a stream of another JetStream would take what this worker writes.
func (d *detector) checkStreams(ctx context.Context) error {
	for _, s := range d.Streams {
		switch foreign, err := d.confirmForeign(ctx, s); {
		case err != nil && (ctx.Err() != nil || !unavailable(err)):
			return err
		case foreign == nil:
		case len(foreign.suspects) == 0 && !d.Durable && s == Snapshots(d.Pipeline):
			d.CannotSave(foreign)
		default:
			return conflictError{foreign}
		}
	}
	return nil
}

// confirmForeign repeats [detector.findForeign] while that may be wrong: the worker's
// own stream may be moving, or a server that is starting may deny that it exists.
func (d *detector) confirmForeign(ctx context.Context, s Stream) (*foreignStreamError, error) {
	for began := time.Now(); ; {
		foreign, err := d.findForeign(ctx, s)
		if foreign == nil || foreign.certain || time.Since(began) > jsapi.ConfirmFor {
			return foreign, err
		}
		retry := time.Now().Add(jsapi.RetryDelay)
		if err := d.serve(ctx, func() bool { return time.Now().After(retry) }); err != nil {
			return nil, err
		}
	}
}

// findForeign returns nil if no stream answers a probe but the worker's own.
func (d *detector) findForeign(ctx context.Context, s Stream) (*foreignStreamError, error) {
	q, err := d.probe(ctx, s)
	if err != nil {
		return nil, err
	}
	copies := len(slices.DeleteFunc(q.answers, func(name string) bool { return name != s.name }))
	if copies == 0 {
		return nil, nil
	}
	foreign := &foreignStreamError{Stream: s, pipeline: d.Pipeline, self: d.self, certain: !d.self.leased()}
	foreign.suspects = slices.DeleteFunc(q.traces, func(c copyAt) bool { return c.stream != s.name })
	if foreign.certain {
		return foreign, nil
	}
	leader, err := d.ownLeader(ctx, s) // after the probe, since another worker of this JetStream may be creating the stream
	if copies == 1 && len(foreign.suspects) == 1 && foreign.suspects[0].server == leader {
		return nil, nil // even if the domain has been renamed since the start
	}
	if i := slices.IndexFunc(foreign.suspects, func(c copyAt) bool { return c.domain != d.self.Domain }); i >= 0 {
		foreign.suspects, foreign.certain = foreign.suspects[i:i+1], true
	} else if copies == 1 && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil // any other failure is for the stream's users to report
	}
	if len(foreign.suspects) > 1 {
		foreign.suspects = slices.DeleteFunc(foreign.suspects, func(c copyAt) bool { return c.server == leader })
	}
	return foreign, nil
}

// probe sends a message to every stream that takes the subjects of s. None stores it.
func (d *detector) probe(ctx context.Context, s Stream) (*inquiry, error) {
	m := unstorable(s.probe)
	m.Reply = d.replies + rand.Text()
	ctx, release := d.Bus.Guard(ctx, func(subject string) bool { return subject == m.Subject })
	defer release()
	sub, err := d.Bus.Subscribe(ctx, m.Reply, d.inbox)
	if err != nil {
		return nil, err
	}
	defer func() { _ = sub.Unsubscribe() }() // fails only if it has ended already
	return d.inquire(ctx, m, func(q *inquiry) bool {
		// A trace does not show a stream in another account, so a responder that it does not explain is waited for.
		return q.noResponders || q.traced() && len(q.answers) >= len(q.traces) && len(q.answers)+q.listeners+q.hops > 0
	})
}

func (d *detector) lookUpSubject(s Stream) string {
	return d.Bus.JetStreamSubject("STREAM.INFO." + s.name)
}

// ownLeader returns the server that leads a stream in the worker's own JetStream.
func (d *detector) ownLeader(ctx context.Context, s Stream) (server string, _ error) {
	ctx, release := d.Bus.Guard(ctx, func(subject string) bool { return subject == d.lookUpSubject(s) })
	defer release()
	own, err := jsapi.Do(ctx, jsapi.Policy{Classify: d.classify}, func(ctx context.Context) (jetstream.Stream, error) { return d.js.Stream(ctx, s.name) })
	if err != nil || own.CachedInfo().Cluster == nil {
		return "", err
	}
	return own.CachedInfo().Cluster.Leader, nil
}

// classify waits out an outage only at the start. Later the detector must go on answering, and the probe is repeated anyway.
func (d *detector) classify(err error) jsapi.Class {
	if d.self.Starting {
		return jsapi.Classify(err)
	}
	return jsapi.Final
}

// foreignStreamError says that another JetStream has one of the pipeline's streams, within reach.
type foreignStreamError struct {
	Stream
	pipeline string
	self     presence
	certain  bool
	suspects []copyAt // none if the link or the account that leads there carries no traces
}

func (e *foreignStreamError) Error() string {
	if e.self.Denied {
		return fmt.Sprintf("stream %s has the %s of pipeline %s, and would store what this worker writes, though this one has %s. "+
			"Give it a durable pipeline's permissions for one start, or delete the stream", e.name, e.holds, e.pipeline, e.self.jetStream())
	}
	where, flag := "another JetStream, beyond a leaf node's link or in another account,", "--js-domain, --js-api-prefix or --server"
	if len(e.suspects) > 0 {
		other := e.suspects[0]
		where, flag = "the JetStream of server "+other.server, "--server"
		if other.domain != "" {
			where, flag = fmt.Sprintf("JetStream domain %s, on server %s,", other.domain, other.server), "--js-domain "+other.domain
		}
	}
	return fmt.Sprintf("%s has stream %s, with the %s of pipeline %s, and would store what this worker writes, though this one has %s. "+
		"Keep the pipeline in one JetStream: use that one with %s, or delete the stream there. "+
		"If they are separate pipelines, rename one, or keep %s> and their other subjects from crossing",
		where, e.name, e.holds, e.pipeline, e.self.jetStream(), flag, e.prefix)
}
