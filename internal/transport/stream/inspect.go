package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
)

// inspect describes an input's stream. It refuses one that reading would change, or that could not hold the input's messages.
func inspect(ctx context.Context, conn *bus.Conn, opts Options) (*jetstream.StreamInfo, error) {
	name := opts.Input.Stream
	info, err := streamreader.Describe(ctx, conn, name, opts.Log)
	switch {
	case errors.Is(err, streamreader.ErrGone) && opts.From.Stream == name:
		return nil, (&Reader{opts: opts, position: opts.From}).explain(err)
	case errors.Is(err, streamreader.ErrGone):
		err = fmt.Errorf("%w; create it first, or correct the name (a key-value bucket B is the stream KV_B)", err)
	case jsapi.NotEnabled(err):
		err = fmt.Errorf("the stream %s cannot be read, since JetStream is not enabled for this server, account or domain; "+
			"enable it, or remove the topic's stream setting to read the subject on core NATS", name)
	case err == nil:
		err = checkConfig(&info.Config, opts.Filter)
	}
	if err != nil {
		return nil, fmt.Errorf("topic %s: %w", opts.Input.Topic, err)
	}
	return info, nil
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

// listsSubjects reports whether a stream stores messages only under the subjects in its configuration.
func listsSubjects(c *jetstream.StreamConfig) bool {
	return c.Mirror == nil && len(c.Sources) == 0 && c.SubjectTransform == nil
}

// coversAll reports whether a filter matches every message of a stream.
func coversAll(filter string, c *jetstream.StreamConfig) bool {
	return listsSubjects(c) && !slices.ContainsFunc(c.Subjects, func(held string) bool { return !server.SubjectMatchesFilter(held, filter) })
}
