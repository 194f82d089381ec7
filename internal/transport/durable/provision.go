package durable

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/text/quantity"
)

const (
	// streamIDKey is the stream's metadata that holds a random ID, which tells it from an earlier stream of the same name.
	streamIDKey = "ringbus.id"

	// atomicBatchLevel is the level of JetStream's API that came with NATS 2.12.
	atomicBatchLevel = 2

	// placementTimeout is how long creating a stream waits for the last server of a cluster to start.
	placementTimeout = 15 * time.Second
)

func idOf(info *jetstream.StreamInfo) string { return info.Config.Metadata[streamIDKey] }

// hasRoom reports that a stream is far enough below max_bytes to take inputs again.
func hasRoom(info *jetstream.StreamInfo, maxBytes int64) bool {
	return maxBytes == 0 || int64(info.State.Bytes) < maxBytes/4*3
}

// provisioner creates the stream and the object store, and makes every change to their configuration.
//
// A stream that reaches max_bytes is reconfigured: it loses its input subjects, and
// gains a reserve, in which partitions store the results of the inputs that it already holds.
type provisioner struct {
	api     *client
	reader  *logReader
	log     *slog.Logger
	storage plan.Storage // zero for an [Admin], which only adds routes
	inputs  []string     // the subjects on which the stream takes inputs

	full atomic.Bool // the stream was last configured to take none
}

func (p *provisioner) logFilter() string { return names.LogPrefix(p.reader.pipeline) + ">" }

func (p *provisioner) checkServer(ctx context.Context) error {
	account, err := jsapi.Do(ctx, p.api.retry, p.api.AccountInfo)
	switch version := p.api.Conn().ConnectedServerVersion(); {
	case err != nil:
		return fmt.Errorf("a durable pipeline needs JetStream: %w", err)
	case account.API.Level < atomicBatchLevel, version == "2.12.0": // which refuses a guard inside a batch
		return fmt.Errorf("a durable pipeline needs the atomic batches of NATS 2.12.1 or later, and this JetStream is older (the server here is %s); upgrade it, or set durable: false", version)
	}
	return nil
}

func (p *provisioner) ensureBucket(ctx context.Context) error {
	if _, err := p.reader.bucket(ctx); !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	config := jetstream.ObjectStoreConfig{Bucket: names.SnapshotBucket(p.reader.pipeline), Description: "The state of a Ringbus pipeline", Replicas: p.storage.Replicas}
	return p.create(ctx, "the object store", func(ctx context.Context) error { _, err := p.api.CreateObjectStore(ctx, config); return err })
}

// ensureStream returns the stream, which it creates if there is none. If the pipeline has run before, that is a loss.
// A new stream has no input subjects yet, so that reference data can be stored ahead of all inputs.
func (p *provisioner) ensureStream(ctx context.Context, hasRun, acceptLoss bool) (jetstream.Stream, error) {
	name, policy := p.reader.stream, p.api.retry
	if hasRun {
		policy = p.api.confirm
	}
	found, err := p.api.findStream(ctx, policy, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		if hasRun && !acceptLoss {
			return nil, streamLost(name)
		}
		config := p.streamConfig(jetstream.StreamConfig{Name: name, Description: "The log of a Ringbus pipeline"}, 0, false)
		if err := p.create(ctx, "stream "+name, func(ctx context.Context) error { _, err := p.api.CreateStream(ctx, config); return err }); err != nil {
			return nil, err
		}
		found, err = p.api.findStream(ctx, p.api.confirm, name)
	}
	if err != nil {
		return nil, err
	}
	switch c := found.CachedInfo().Config; {
	case c.Retention != jetstream.LimitsPolicy || c.DenyPurge || c.NoAck || c.SubjectTransform != nil:
		return nil, fmt.Errorf("stream %s exists with settings that Ringbus cannot use: it needs limits retention, acknowledgements, purging, and no transform of subjects. "+
			"Delete it, or give the pipeline another name", name)
	case c.AllowDirect || !c.AllowAtomicPublish || c.Metadata[streamIDKey] == "" || !slices.Contains(c.Subjects, p.logFilter()):
		if err := p.reconfigure(ctx); err != nil {
			return nil, err
		}
		return p.api.findStream(ctx, p.api.confirm, name)
	}
	return found, nil
}

// create makes a request that creates something. It succeeds also if another worker was first.
func (p *provisioner) create(ctx context.Context, what string, request func(context.Context) error) error {
	for began := time.Now(); ; {
		switch err := jsapi.Run(ctx, p.api.retry, request); {
		case err == nil, errors.Is(err, jetstream.ErrStreamNameAlreadyInUse), errors.Is(err, jetstream.ErrBucketExists):
			return nil
		case jsapi.Code(err) != jsapi.CodeNoPeers || time.Since(began) > placementTimeout:
			return p.explainRefusal(ctx, "create "+what, err)
		}
		if err := jsapi.Sleep(ctx, jsapi.RetryDelay); err != nil {
			return err
		}
	}
}

// streamConfig returns c with every setting that Ringbus relies on, for a stream that holds so many bytes. The rest stays the operator's.
func (p *provisioner) streamConfig(c jetstream.StreamConfig, bytes uint64, takeInputs bool) jetstream.StreamConfig {
	c.Subjects = append([]string{p.logFilter()}, p.storage.Results...)
	if takeInputs {
		c.Subjects = append(c.Subjects, p.inputs...)
	}
	limit := p.storage.MaxBytes
	switch withReserve := limit + limit/4 + 1<<20; {
	case limit == 0:
		c.MaxBytes = -1
	case takeInputs || bytes == 0:
		c.MaxBytes = limit
	case int64(bytes) <= limit || c.MaxBytes > 0 && c.MaxBytes < withReserve:
		c.MaxBytes = withReserve
	} // or else it stays: the server would meet a lower limit by deleting messages
	c.Replicas, c.AllowAtomicPublish, c.Discard = p.storage.Replicas, true, jetstream.DiscardNew
	c.MaxAge, c.MaxMsgs, c.MaxMsgsPerSubject, c.MaxMsgSize, c.DiscardNewPerSubject = 0, -1, -1, -1, false
	c.AllowDirect = false // a commit must be read from the leader
	if c.Metadata[streamIDKey] == "" {
		c.Metadata = withEntry(c.Metadata, streamIDKey, rand.Text())
	}
	return c
}

// reconfigure gives the stream the plan's settings. It takes inputs if it has room, or has been taking them under the same limit.
func (p *provisioner) reconfigure(ctx context.Context) error {
	info, err := p.reader.describe(ctx)
	if err != nil {
		return err
	}
	return p.configure(ctx, info, hasRoom(info, p.storage.MaxBytes) || info.Config.MaxBytes > 0 && info.Config.MaxBytes <= p.storage.MaxBytes)
}

// configure opens the stream to inputs, or closes it to them and gives it its reserve.
func (p *provisioner) configure(ctx context.Context, info *jetstream.StreamInfo, takeInputs bool) error {
	if want := p.streamConfig(info.Config, info.State.Bytes, takeInputs); !reflect.DeepEqual(want, info.Config) {
		if err := p.update(ctx, want); err != nil {
			return err
		}
	}
	switch wasFull := p.full.Swap(!takeInputs); {
	case !takeInputs && !wasFull:
		p.log.Error("the stream is full, and takes no inputs until a quarter of it has been trimmed; "+fullAdvice, "stream", p.reader.stream,
			"max_bytes", quantity.FormatBytes(p.storage.MaxBytes), "max_age", quantity.FormatDuration(p.storage.MaxAge))
	case takeInputs && wasFull:
		p.log.Info("the stream has room, and takes inputs again", "stream", p.reader.stream)
	}
	return nil
}

// addRoutes makes the stream take inputs for all of a stage's routes before a worker starts, unless it is closed to inputs.
func (p *provisioner) addRoutes(ctx context.Context, l stageLayout) error {
	info, err := p.reader.describe(ctx)
	if err != nil {
		return err
	}
	config := info.Config
	for _, filter := range l.Inputs {
		if slices.Contains(config.Subjects, forPartition(filter, 0)) {
			config.Subjects = append(config.Subjects, without(l.only(filter).routesFrom(0), config.Subjects)...)
		}
	}
	if len(config.Subjects) == len(info.Config.Subjects) {
		return nil
	}
	return p.update(ctx, config)
}

// writeManifest stores the manifest, and gives the object store the plan's number of replicas.
func (p *provisioner) writeManifest(ctx context.Context, m manifest) error {
	text, _ := json.Marshal(m) // nothing in it can fail to encode
	bucket, err := p.reader.bucket(ctx)
	if err != nil {
		return err
	}
	config, replicas := bucket.Config, cmp.Or(p.storage.Replicas, bucket.Config.Replicas)
	if config.Metadata[manifestKey] == string(text) && config.Replicas == replicas {
		return nil
	}
	config.Metadata, config.Replicas = withEntry(config.Metadata, manifestKey, string(text)), replicas
	return p.update(ctx, config)
}

// withEntry returns a copy of metadata with one entry set.
func withEntry(metadata map[string]string, key, value string) map[string]string {
	with := map[string]string{}
	maps.Copy(with, metadata)
	with[key] = value
	return with
}

func (p *provisioner) update(ctx context.Context, config jetstream.StreamConfig) error {
	_, err := jsapi.Do(ctx, p.api.retry, func(ctx context.Context) (jetstream.Stream, error) { return p.api.UpdateStream(ctx, config) })
	return p.explainRefusal(ctx, "change stream "+config.Name, err)
}

// explainRefusal adds advice to the server's refusal of a configuration.
func (p *provisioner) explainRefusal(ctx context.Context, attempt string, err error) error {
	switch jsapi.Code(err) {
	case 0:
		return err
	case jsapi.CodeSubjectsOverlap:
		for _, subject := range slices.Concat(p.storage.Captured, p.storage.Results, []string{p.logFilter()}) {
			for name := range p.api.StreamNames(ctx, jetstream.WithStreamListSubject(subject)).Name() {
				if name != p.reader.stream {
					return fmt.Errorf("cannot %s: stream %s already stores subjects of %s. If that is an input, read it with stream: %[2]s; otherwise change the subject", attempt, name, subject)
				}
			}
		}
	case jsapi.CodeNoPeers, jsapi.CodeNotClustered:
		return fmt.Errorf("cannot %s with %d replicas (%w); start more servers, or lower storage.replicas", attempt, p.storage.Replicas, err)
	}
	return fmt.Errorf("cannot %s: %w", attempt, err)
}
