package durable

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/plan"
)

// logReader looks up what a pipeline has stored: single messages, commits and the manifest.
// It changes nothing, and repeats each request for as long as an outage lasts.
type logReader struct {
	conn     *bus.Conn
	api      *client
	log      *slog.Logger
	pipeline string
	stream   string   // its name
	results  []string // the filters of what the stream stores for outputs; nil for an [Admin]
}

// client is JetStream's API, with the policies under which this package makes requests.
type client struct {
	jetstream.JetStream
	retry    jsapi.Policy // outlasts an outage, and believes the first refusal
	confirm  jsapi.Policy // also repeats a refused request for a while
	warnings *jsapi.Throttle
}

func (c *client) findStream(ctx context.Context, policy jsapi.Policy, name string) (jetstream.Stream, error) {
	return jsapi.Do(ctx, policy, func(ctx context.Context) (jetstream.Stream, error) { return c.Stream(ctx, name) })
}

func newLogReader(conn *bus.Conn, pipeline string, results []string, log *slog.Logger) (*logReader, error) {
	js, err := conn.JetStream()
	name := names.Stream(pipeline)
	warnings := &jsapi.Throttle{Log: log.With("stream", name)}
	api := &client{JetStream: js, retry: jsapi.Policy{Warnings: warnings}, confirm: jsapi.Policy{Warnings: warnings, Confirm: jsapi.ConfirmFor}, warnings: warnings}
	return &logReader{conn: conn, api: api, log: log, pipeline: pipeline, stream: name, results: results}, err
}

// cancelOnDenial returns a context that ends when the server denies a permission on JetStream's API,
// the log or the results. A denied request gets no answer, so it would be retried for ever. Listing consumers is optional.
func (r *logReader) cancelOnDenial(ctx context.Context) (context.Context, context.CancelFunc) {
	return r.conn.Guard(ctx, func(subject string) bool {
		return r.conn.ServesJetStream(subject) && !r.listsConsumers(subject) || strings.HasPrefix(subject, names.LogPrefix(r.pipeline)) || plan.MatchesAny(r.results, subject)
	})
}

// describe returns the stream as its leader knows it.
func (r *logReader) describe(ctx context.Context) (*jetstream.StreamInfo, error) {
	info, err := streamreader.Describe(ctx, r.conn, r.stream, r.log)
	return info, asStreamLoss(r.stream, err)
}

// lookUp returns the message that matches a query, or nil.
// If one is expected, its absence counts only once it has lasted for jsapi.ConfirmFor.
func (r *logReader) lookUp(ctx context.Context, q jsapi.Query, expected bool) (*jsapi.StoredMessage, error) {
	m, err := jsapi.DoTimed(ctx, r.api.confirm, func(timeout time.Duration) (*jsapi.StoredMessage, error) {
		m, err := jsapi.GetMessage(ctx, r.conn, r.stream, q, timeout)
		if !expected && errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil, nil
		}
		return m, err
	})
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	return m, asStreamLoss(r.stream, err)
}

// last returns the latest message that matches a filter. Its sequence is zero if there is none.
func (r *logReader) last(ctx context.Context, filter string, expected bool) (data []byte, seq uint64, _ error) {
	m, err := r.lookUp(ctx, jsapi.Query{LastOn: filter}, expected)
	if m == nil {
		return nil, 0, err
	}
	return m.Data, m.Sequence, nil
}

// next returns the first message after a sequence that matches a filter, or nil.
func (r *logReader) next(ctx context.Context, filter string, after uint64) (*jsapi.StoredMessage, error) {
	return r.lookUp(ctx, jsapi.Query{NextOn: filter, From: after + 1}, false)
}

// lastSeq returns the sequence of the latest message that matches any filter, or zero.
func (r *logReader) lastSeq(ctx context.Context, filters []string) (latest uint64, _ error) {
	for _, filter := range filters {
		_, seq, err := r.last(ctx, filter, false)
		if err != nil {
			return 0, err
		}
		latest = max(latest, seq)
	}
	return latest, nil
}

// noMatchUntil returns the highest sequence from after up to limit, such that no message in between matches a filter.
// The stream must have reached limit before the call.
func (r *logReader) noMatchUntil(ctx context.Context, filters []string, after, limit uint64) (uint64, error) {
	for _, filter := range filters {
		m, err := r.next(ctx, filter, after)
		if err != nil {
			return 0, err
		}
		if m != nil {
			limit = min(limit, m.Sequence-1)
		}
	}
	if limit <= after {
		return after, nil
	}
	// A server that is stopping finds no message at all, so check that this one still finds the stream's last.
	if _, seq, err := r.last(ctx, ">", false); err != nil || seq < limit {
		return after, err
	}
	return limit, nil
}

// count returns how many messages after a sequence match some filters. Only a consumer can tell.
func (r *logReader) count(ctx context.Context, filters []string, after uint64) (uint64, error) {
	return jsapi.Do(ctx, r.api.retry, func(ctx context.Context) (uint64, error) {
		return streamreader.Count(ctx, r.api.JetStream, r.stream, filters, after+1)
	})
}

// commit reads a partition's latest commit. For expected, see lookUp.
func (r *logReader) commit(ctx context.Context, p Partition, expected bool) (storedCommit, error) {
	c, subject := storedCommit{Partition: p}, names.Commit(r.pipeline, p.Stage, p.Index)
	data, seq, err := r.last(ctx, subject, expected)
	if c.seq = seq; err != nil || seq == 0 {
		return c, err
	}
	switch err := json.Unmarshal(data, &c.Commit); {
	case c.Version > formatVersion:
		return c, laterFormat("written "+p.String(), c.Version)
	case err != nil || c.Version == 0 || c.Base > c.Position.Seq:
		return c, foreignMessage(r.stream, seq, subject, "commit of "+p.String())
	}
	return c, nil
}

// newerCommit returns the partition's latest commit if that is not c, and nil if it is or cannot be read.
func (r *logReader) newerCommit(ctx context.Context, c *storedCommit) *storedCommit {
	if latest, err := r.commit(ctx, c.Partition, false); err == nil && latest.seq > c.seq {
		return &latest
	}
	return nil
}

// stageCommits reads the commits of as many partitions as a stage was last run with, or none if partition 0 has none.
func (r *logReader) stageCommits(ctx context.Context, stage string, expected bool) (all []storedCommit, _ error) {
	for index, count := 0, 1; index < count; index++ {
		c, err := r.commit(ctx, Partition{stage, index}, expected || index > 0)
		if err != nil || index == 0 && c.missing() {
			return nil, err
		}
		all, count = append(all, c), max(count, c.Partitions)
	}
	return all, nil
}

// requireCommits is stageCommits for a stage that the manifest lists, where a missing commit is a loss.
func (r *logReader) requireCommits(ctx context.Context, stage string) ([]storedCommit, error) {
	commits, err := r.stageCommits(ctx, stage, true)
	if i := slices.IndexFunc(commits, func(c storedCommit) bool { return c.missing() }); err == nil && (i >= 0 || len(commits) == 0) {
		return nil, commitLost(r.pipeline, Partition{stage, max(i, 0)})
	}
	return commits, err
}

// importCommit reads how far a topic has been copied from its user's stream. For expected, see lookUp.
func (r *logReader) importCommit(ctx context.Context, topic string, expected bool) (c importCommit, _ error) {
	subject := names.ImportPosition(r.pipeline, topic)
	data, seq, err := r.last(ctx, subject, expected)
	if c.seq = seq; err != nil || seq == 0 {
		return c, err
	}
	switch err := json.Unmarshal(data, &c); {
	case c.Version > formatVersion:
		return c, laterFormat("stored the position of topic "+topic, c.Version)
	case err != nil || c.Version == 0:
		return c, foreignMessage(r.stream, seq, subject, "position of topic "+topic)
	}
	return c, nil
}

// bucket describes the stream behind the object store.
func (r *logReader) bucket(ctx context.Context) (*jetstream.StreamInfo, error) {
	found, err := r.api.findStream(ctx, r.api.retry, names.ObjectStreamPrefix+names.SnapshotBucket(r.pipeline))
	if err != nil {
		return nil, err
	}
	return found.CachedInfo(), nil
}

// manifest reads the manifest, which is empty until a worker has opened the store.
func (r *logReader) manifest(ctx context.Context) (m manifest, _ error) {
	bucket, err := r.bucket(ctx)
	if err != nil {
		return m, err
	}
	text, ok := bucket.Config.Metadata[manifestKey]
	if !ok {
		return m, nil
	}
	switch err := json.Unmarshal([]byte(text), &m); {
	case m.Version > formatVersion:
		return m, laterFormat("stored pipeline "+r.pipeline, m.Version)
	case err != nil:
		return m, fmt.Errorf("the metadata %s of stream %s was not written by a worker (%w); remove it", manifestKey, bucket.Config.Name, err)
	}
	return m, nil
}
