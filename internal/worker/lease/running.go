package lease

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
)

// Running returns the name of a worker that runs a pipeline, or "" if none does. It only reads.
// If the table lists a worker that has crashed, it takes one lease duration to tell.
func Running(ctx context.Context, conn *bus.Conn, pipeline string) (string, error) {
	ctx, release := conn.Guard(ctx, conn.ServesJetStream)
	defer release()
	var detector failureDetector
	for {
		t, err := peek(ctx, conn, names.LeaseBucket(pipeline))
		if err != nil {
			return "", fmt.Errorf("cannot tell whether a worker runs: %w", err)
		}
		detector.observe(t, time.Now(), 2*jsapi.RetryDelay)
		workers := slices.Sorted(maps.Keys(t.Workers))
		if i := slices.IndexFunc(workers, detector.alive); i >= 0 {
			return workers[i], nil
		}
		if !slices.ContainsFunc(workers, func(name string) bool { return !detector.expired(name, t.Lease) }) {
			return "", nil
		}
		if err := jsapi.Sleep(ctx, jsapi.RetryDelay); err != nil {
			return "", err
		}
	}
}

// peek reads the table from its bucket's leader. It is empty if there is none.
func peek(ctx context.Context, conn *bus.Conn, bucket string) (t table, _ error) {
	m, err := jsapi.DoTimed(ctx, jsapi.Policy{}, func(timeout time.Duration) (*jsapi.StoredMessage, error) {
		return jsapi.GetMessage(ctx, conn, names.KVStreamPrefix+bucket, jsapi.Query{LastOn: names.KVSubjectPrefix + bucket + "." + tableKey}, timeout)
	})
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound), errors.Is(err, jetstream.ErrMsgNotFound), err == nil && len(m.Data) == 0:
		return t, nil
	case err != nil:
		return t, err
	}
	err = json.Unmarshal(m.Data, &t)
	return t, err
}
