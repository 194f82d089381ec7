package durable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/natsx/provision"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/halt"
	"github.com/ringbus/ringbus/internal/state/reference"
	"github.com/ringbus/ringbus/internal/state/saved"
	"github.com/ringbus/ringbus/internal/state/snapshot"
	"github.com/ringbus/ringbus/internal/transport/stream"
)

// OpenSaved is [saved.Open] for a core pipeline that may have been durable before. It then goes on from where
// that stopped, and is refused, with nothing changed, while the log holds inputs that were not handled.
func OpenSaved(ctx context.Context, opts saved.Options) (*saved.Store, error) {
	store, err := saved.Open(ctx, opts)
	if !errors.Is(err, saved.ErrDurable) {
		return store, err
	}
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	if err := leave(ctx, opts); err != nil {
		return nil, fmt.Errorf("%w, and cannot yet run without it: %w", saved.ErrDurable, err)
	}
	return saved.Open(ctx, opts)
}

// leave hands a durable pipeline's state and stream positions to its saved state. The log stays, for the consumers
// of its results, but takes no more messages. Removing the manifest is the step that takes effect: until then a durable
// worker opens the log again and goes on, and a core worker repeats all of this.
func leave(ctx context.Context, opts saved.Options) error {
	reader, err := newLogReader(opts.Bus, opts.Plan.Name, nil, opts.Log)
	if err != nil {
		return err
	}
	d := &departure{Options: opts, reader: reader, provisioner: &provisioner{api: reader.api, reader: reader}}
	ctx, release := opts.Bus.Guard(ctx, opts.Bus.ServesJetStream)
	defer release()
	if err := saved.ReplaceFromDurable(ctx, opts, d); err != nil {
		if m, unread := reader.manifest(ctx); unread == nil && len(m.Stages) == 0 {
			return nil // another worker has finished, and removed what this one was reading
		}
		if errors.Is(err, ErrLoss) || snapshot.Lost(err) {
			return fmt.Errorf("some of what it stored is lost. Start it with durable: true, which says what, and how to go on. %s%s", afreshAdvice, reader.stream)
		}
		return cmp.Or(context.Cause(ctx), err)
	}
	return d.removeManifest(ctx)
}

// departure is a [saved.DurableLog].
type departure struct {
	saved.Options
	reader      *logReader
	provisioner *provisioner

	// What Stop has read.
	manifest manifest
	commits  []storedCommit
}

func (d *departure) Stop(ctx context.Context) (_ *saved.Stop, topics map[string][]string, err error) {
	if d.manifest, err = d.reader.manifest(ctx); err != nil || len(d.manifest.Stages) == 0 {
		return nil, nil, err
	}
	if d.commits, err = (&Admin{reader: d.reader}).listedCommits(ctx, d.manifest); err != nil {
		return nil, nil, err
	}
	if _, err := d.checkAllHandled(ctx); err != nil {
		return nil, nil, err
	}
	stop := &saved.Stop{Snapshots: map[string][]*snapshot.Ref{}, Streams: map[string]stream.Position{}, Readers: map[string]reference.Readers{}}
	for _, c := range d.commits {
		stop.Epoch, stop.Snapshots[c.Stage] = max(stop.Epoch, c.Epoch), append(stop.Snapshots[c.Stage], c.Snapshot)
		stop.Readers[c.Stage] = c.Readers
	}
	topics = map[string][]string{}
	for name, layout := range d.manifest.Stages {
		topics[name] = layout.importedTopics(d.Plan.Name)
		for _, topic := range topics[name] {
			c, err := d.reader.importCommit(ctx, topic, true)
			if err == nil && c.seq == 0 {
				err = ErrLoss
			}
			if err != nil {
				return nil, nil, err
			}
			if behind, err := d.isLookupBehind(ctx, topic); err != nil {
				return nil, nil, err
			} else if !behind {
				stop.Streams[topic] = c.Position
			}
		}
	}
	return stop, topics, nil
}

// isLookupBehind reports that a topic feeds lookups, and that some partition's rows lack its last copy. With no position, they are loaded again.
func (d *departure) isLookupBehind(ctx context.Context, topic string) (bool, error) {
	if !plan.IsLookupTopic(topic) {
		return false, nil
	}
	last, err := d.reader.lastSeq(ctx, []string{names.ImportPrefix(d.Plan.Name, topic) + ">"})
	return slices.ContainsFunc(d.commits, func(c storedCommit) bool {
		return c.Base < last && slices.Contains(d.manifest.Stages[c.Stage].importedTopics(d.Plan.Name), topic)
	}), err
}

// checkAllHandled refuses unless each partition's snapshot reflects all that the log holds for it, or that loss is accepted.
func (d *departure) checkAllHandled(ctx context.Context) (accepted []error, _ error) {
	facts := []string{d.manifest.Stream}
	for _, c := range d.commits {
		facts = append(facts, strconv.FormatUint(c.seq, 10))
	}
	id := halt.New("log", facts...)
	for _, c := range d.commits {
		l := d.manifest.Stages[c.Stage]
		l.Inputs = withoutLookups(l.Inputs)
		err := checkAllRead(ctx, d.reader, &c, l, c.Base, l.readBy(d.Plan.Name, c.Partition, c.Partitions))
		switch _, unread := errors.AsType[unreadError](err); {
		case unread && d.AcceptLoss.Covers(id):
			accepted = append(accepted, fmt.Errorf("stage %s: %w", c.Stage, err))
		case unread:
			return nil, fmt.Errorf("stream %s holds inputs of stage %s, and %w. First %s; or run with %s, which passes over them", d.reader.stream, c.Stage, err, stopAdvice, id.LossFlag())
		case err != nil:
			return nil, err
		}
	}
	return accepted, nil
}

// Close takes every subject but the log's own from the stream. It puts them back if an input got in before that.
func (d *departure) Close(ctx context.Context) error {
	info, err := d.reader.describe(ctx)
	if err != nil {
		return err
	}
	closed := info.Config
	closed.Subjects = []string{d.provisioner.logFilter()}
	if err := d.provisioner.update(ctx, closed); err != nil {
		return err
	}
	accepted, err := d.checkAllHandled(ctx)
	if err != nil {
		return errors.Join(err, d.provisioner.update(ctx, info.Config))
	}
	for _, loss := range accepted {
		d.Log.Warn("accepting a loss", "cause", loss)
	}
	return nil
}

func (d *departure) removeManifest(ctx context.Context) error {
	bucket, err := d.reader.bucket(ctx)
	if err != nil || bucket.Config.Metadata[manifestKey] == "" {
		return err
	}
	config := bucket.Config
	config.Metadata = provision.WithEntry(config.Metadata, manifestKey, "")
	if err := d.provisioner.update(ctx, config); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	d.Log.Info("the pipeline is no longer durable, and goes on from where it stopped. Its stream takes no more messages; delete it once its results have been read", "stream", d.reader.stream)
	return nil
}
