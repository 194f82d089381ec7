package jsapi

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

func TestWhatIsRetriedAndForHowLong(t *testing.T) {
	const bound = time.Minute
	refusal, confirm := jetstream.ErrStreamNotFound, Policy{Confirm: ConfirmFor}
	for name, c := range map[string]struct {
		policy  Policy
		answers []error // in a cycle
		want    error
		after   time.Duration
	}{
		"an outage that ends":     {Policy{}, []error{nats.ErrNoResponders, &jetstream.APIError{ErrorCode: codeOffline}, nil}, nil, 2 * RetryDelay},
		"an outage that does not": {Policy{}, []error{nats.ErrDisconnected}, context.DeadlineExceeded, bound},
		"a refusal":               {Policy{}, []error{refusal}, refusal, 0},
		"a refusal that lasts":    {confirm, []error{refusal}, refusal, ConfirmFor},
		"a refusal that ends":     {confirm, []error{refusal, nil}, nil, RetryDelay},
		"refusals amid an outage": {confirm, []error{refusal, nats.ErrTimeout}, context.DeadlineExceeded, bound},
		"a final error":           {Policy{Confirm: ConfirmFor, Classify: func(error) Class { return Final }}, []error{nats.ErrTimeout}, nats.ErrTimeout, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), bound)
				defer cancel()
				start, attempt := time.Now(), -1
				err := Run(ctx, c.policy, func(context.Context) error { attempt++; return c.answers[attempt%len(c.answers)] })
				if !errors.Is(err, c.want) || time.Since(start) != c.after {
					t.Errorf("got %v after %s, want %v after %s", err, time.Since(start), c.want, c.after)
				}
			})
		})
	}
}

func TestTimeoutsGrowUntilASlowServerIsHeard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		start, policy := time.Now(), Policy{Warnings: &Throttle{Log: slog.New(slog.NewTextHandler(&log, nil))}}
		if err := Run(t.Context(), policy, func(ctx context.Context) error { return Sleep(ctx, maxTimeout-time.Second) }); err != nil {
			t.Fatal(err)
		}
		if warnings := strings.Count(log.String(), "\n"); warnings < 2 || warnings > int(time.Since(start)/warnInterval) {
			t.Errorf("%d warnings in %s", warnings, time.Since(start))
		}
	})
}
