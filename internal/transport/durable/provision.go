package durable

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/provision"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/text/quantity"
)

const (
	// streamIDKey is the stream's metadata that holds a random ID, which tells it from an earlier stream of the same name.
	streamIDKey = "ringbus.id"

	// atomicBatchLevel is the level of JetStream's API that came with NATS 2.12.
	atomicBatchLevel = 2

	// placementTimeout is how long creating a stream waits for the servers of the replicas that the file states.
	placementTimeout = 15 * time.Second
)

func idOf(info *jetstream.StreamInfo) string { return info.Config.Metadata[streamIDKey] }

// provisioner creates the stream and the object store, and makes every change to their configuration.
// It changes only the subjects, and the settings that the pipeline file states.
//
// A stream that reaches its [capacity] is closed: it loses its input subjects, and
// gains a reserve, in which partitions store the results of the inputs that it already holds.
type provisioner struct {
	api     *client
	reader  *logReader
	log     *slog.Logger
	storage plan.Storage // zero for an [Admin], which only adds routes
	inputs  []string     // the subjects on which the stream takes inputs

	requests []string // those on which an [Intake] may; none until the log is ready for them

	full     atomic.Bool              // the stream was last configured to take none
	capacity atomic.Pointer[capacity] // as last measured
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

// placementWait returns how long a creation waits for enough servers.
func (p *provisioner) placementWait() time.Duration {
	if p.storage.Replicas > 0 {
		return placementTimeout
	}
	return jsapi.ConfirmFor
}

func (p *provisioner) ensureBucket(ctx context.Context) error {
	_, err := provision.Snapshots(ctx, p.api, p.api.retry, p.reader.pipeline, p.storage.Replicas, p.placementWait())
	return p.explainRefusal(ctx, "use the object store", err)
}

// ensureStream returns the stream, which it creates if there is none. If the pipeline has run before, that is a loss.
// A new stream has no input subjects yet, so that reference data can be stored ahead of all inputs.
func (p *provisioner) ensureStream(ctx context.Context, hasRun, acceptLoss bool) (jetstream.Stream, error) {
	name, policy := p.reader.stream, p.api.retry
	if hasRun {
		policy = p.api.confirm
	}
	found, err := p.api.findStream(ctx, policy, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) && hasRun && !acceptLoss {
		return nil, streamLost(name)
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		config := p.withSubjects(jetstream.StreamConfig{
			Name: name, Description: "The log of a Ringbus pipeline", Discard: jetstream.DiscardNew,
			MaxBytes: p.storage.MaxBytes, Metadata: map[string]string{streamIDKey: rand.Text()},
		}, false)
		if err := provision.CreateLog(ctx, p.api, provision.Request{Retry: p.api.retry, Replicas: p.storage.Replicas, Wait: p.placementWait()}, config); err != nil {
			return nil, p.explainRefusal(ctx, "create stream "+name, err)
		}
		found, err = p.api.findStream(ctx, p.api.confirm, name)
	}
	if err != nil {
		return nil, err
	}
	if err := p.checkStream(found.CachedInfo().Config); err != nil {
		return nil, err
	}
	if provision.Unsized(found.CachedInfo().Config) && p.storage.MaxBytes == 0 {
		if found, err = provision.SizeLog(ctx, p.api, p.api.confirm, found, names.ObjectSubjectPrefix+names.SnapshotBucket(p.reader.pipeline)+".>"); err != nil {
			return nil, p.explainRefusal(ctx, "set the limit of stream "+name, err)
		}
	}
	info := found.CachedInfo()
	_, err = p.measure(ctx, info)
	switch c := info.Config; {
	case err != nil:
	case !c.AllowAtomicPublish || idOf(info) == "" || !slices.Contains(c.Subjects, p.logFilter()):
		err = p.reconfigure(ctx)
	default:
		return found, nil
	}
	if err != nil {
		return nil, err
	}
	return p.api.findStream(ctx, p.api.confirm, name)
}

// checkStream refuses a stream that Ringbus cannot use, or that would lose messages once it has the file's limit.
func (p *provisioner) checkStream(c jetstream.StreamConfig) error {
	if c.Retention != jetstream.LimitsPolicy || c.DenyPurge || c.NoAck || c.SubjectTransform != nil {
		return fmt.Errorf("stream %s exists with settings that Ringbus cannot use: it needs limits retention, acknowledgements, purging, and no transform of subjects. "+
			"Delete it, or give the pipeline another name", c.Name)
	}
	c.MaxBytes = cmp.Or(p.storage.MaxBytes, c.MaxBytes)
	return provision.Check(adopted(c))
}

// adopted returns the configuration with which a stream that an operator created becomes a log. It leaves that of a log as it is.
func adopted(c jetstream.StreamConfig) jetstream.StreamConfig {
	if c.Metadata[streamIDKey] == "" {
		c.Discard, c.Metadata = jetstream.DiscardNew, provision.WithEntry(c.Metadata, streamIDKey, rand.Text())
	}
	return c
}

// withSubjects returns c with the pipeline's subjects, and with atomic batches.
func (p *provisioner) withSubjects(c jetstream.StreamConfig, takeInputs bool) jetstream.StreamConfig {
	c.Subjects, c.AllowAtomicPublish = append([]string{p.logFilter()}, p.storage.Results...), true
	c.Metadata = provision.WithEntry(provision.WithEntry(c.Metadata, requestsKey, strings.Join(p.requests, " ")), endingKey, "")
	if takeInputs {
		c.Subjects = append(c.Subjects, p.inputs...)
	}
	return c
}

// withReplicas returns c with the file's number of replicas, if it states one.
func (p *provisioner) withReplicas(c jetstream.StreamConfig) jetstream.StreamConfig {
	if p.storage.Replicas == 0 {
		return c
	}
	return provision.WithReplicas(c, p.storage.Replicas)
}

// measure returns the stream's capacity, with what is now unused of its account.
func (p *provisioner) measure(ctx context.Context, info *jetstream.StreamInfo) (capacity, error) {
	room, err := provision.RoomFor(ctx, p.api, p.api.retry, info.Config.Replicas)
	if err != nil {
		return capacity{}, err
	}
	c := capacityOf(info, p.storage.MaxBytes, room.Unused, int64(p.reader.conn.MaxPayload()))
	p.capacity.Store(&c)
	return c, nil
}

// reconfigure gives the stream the plan's settings.
func (p *provisioner) reconfigure(ctx context.Context) error {
	info, err := p.reader.describe(ctx)
	if err != nil {
		return err
	}
	room, err := p.measure(ctx, info)
	if err != nil {
		return err
	}
	// A limit that the file has raised needs no reserve, however full the stream is.
	raised := !provision.IsClosed(info.Config) && info.Config.MaxBytes > 0 && info.Config.MaxBytes < room.Bytes && !room.fillsAccount(info)
	return p.configure(ctx, info, room, raised || room.takesInputs(info))
}

// configure opens the stream to inputs, or closes it to them and gives it its reserve.
func (p *provisioner) configure(ctx context.Context, info *jetstream.StreamInfo, room capacity, takeInputs bool) error {
	if want := p.withReplicas(p.withSubjects(adopted(room.configure(info, takeInputs)), takeInputs)); !reflect.DeepEqual(want, info.Config) {
		if err := provision.Update(ctx, p.api, p.api.retry, want, max(info.Config.MaxBytes, room.Bytes)); err != nil {
			return p.explainRefusal(ctx, "change stream "+want.Name, err)
		}
	}
	log := p.log.With("stream", p.reader.stream)
	switch wasFull := p.full.Swap(!takeInputs); {
	case takeInputs && wasFull:
		log.Info("the stream has room, and takes inputs again")
	case takeInputs || wasFull:
	case room.bytes() != room.Bytes && room.Msgs <= 0 || room.hasRoom(info):
		log.Error("the account or the server is running out of JetStream storage, so the stream takes no inputs until there is room; "+storageAdvice+p.reader.trimAdvice(ctx, info),
			"stored", quantity.FormatBytes(int64(info.State.Bytes)), "max_age", quantity.FormatDuration(p.storage.MaxAge))
	default:
		log.Error("the stream is full, and takes no inputs until a quarter of it has been trimmed; "+fullAdvice+p.reader.trimAdvice(ctx, info),
			"max_bytes", quantity.FormatBytes(max(room.Bytes, 0)), "max_age", quantity.FormatDuration(p.storage.MaxAge))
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

// writeManifest stores the manifest, and gives the object store the file's number of replicas, if it states one.
func (p *provisioner) writeManifest(ctx context.Context, m manifest) error {
	text, _ := json.Marshal(m) // nothing in it can fail to encode
	bucket, err := p.reader.bucket(ctx)
	if err != nil {
		return err
	}
	config := p.withReplicas(bucket.Config)
	if config.Metadata = provision.WithEntry(config.Metadata, manifestKey, string(text)); reflect.DeepEqual(config, bucket.Config) {
		return nil
	}
	return p.update(ctx, config)
}

// replicate gives three replicas to the stream and the object store, if they were created
// before their cluster could place them. It reports whether either still lacks them.
func (p *provisioner) replicate(ctx context.Context) (lacking bool) {
	for _, name := range []string{p.reader.stream, names.ObjectStreamPrefix + names.SnapshotBucket(p.reader.pipeline)} {
		done, err := provision.Replicate(ctx, p.api, name)
		if lacking = lacking || err != nil; done {
			p.log.Info("the stream now has three replicas", "stream", name)
		}
	}
	return lacking
}

func (p *provisioner) update(ctx context.Context, config jetstream.StreamConfig) error {
	_, err := jsapi.Do(ctx, p.api.retry, func(ctx context.Context) (jetstream.Stream, error) { return p.api.UpdateStream(ctx, config) })
	return p.explainRefusal(ctx, "change stream "+config.Name, err)
}

// otherStreamOn returns a stream, other than the log, that takes some subjects of a filter, or "".
func (r *logReader) otherStreamOn(ctx context.Context, filter string) string {
	for name := range r.api.StreamNames(ctx, jetstream.WithStreamListSubject(filter)).Name() {
		if name != r.stream {
			return name
		}
	}
	return ""
}

func overlapError(stream, filter string) error {
	return fmt.Errorf("stream %s already stores subjects of %s. If that is an input, read it with stream: %[1]s; otherwise change the subject", stream, filter)
}

// explainRefusal adds advice to the server's refusal of a configuration.
func (p *provisioner) explainRefusal(ctx context.Context, attempt string, err error) error {
	switch code := jsapi.Code(err); {
	case code == 0:
		return err
	case provision.CannotReserve(err):
		return fmt.Errorf("cannot %s: the account or its servers have no room for its max_bytes (%w); raise their limit on JetStream storage, remove a stream, or state a lower storage.max_bytes", attempt, err)
	case code == jsapi.CodeSubjectsOverlap:
		for _, subject := range slices.Concat(p.storage.Captured, p.storage.Results, []string{p.logFilter()}) {
			if name := p.reader.otherStreamOn(ctx, subject); name != "" {
				return fmt.Errorf("cannot %s: %w", attempt, overlapError(name, subject))
			}
		}
	case p.storage.Replicas > 0 && (code == jsapi.CodeNoPeers || code == jsapi.CodeNotClustered):
		return fmt.Errorf("cannot %s with %d replicas (%w); start more servers, or lower storage.replicas", attempt, p.storage.Replicas, err)
	}
	return fmt.Errorf("cannot %s: %w", attempt, err)
}
