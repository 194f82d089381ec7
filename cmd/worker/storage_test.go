package main

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/testing/eventually"
)

func TestUnreadResultsStayThoughAWorkerMayNotListConsumers(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	s := serveFor(t, durableMeans, usersConfig(manualsPermissions(t, "A durable pipeline", answering)))
	first, admin := launchRestricted(t, s, durableMeans, "--stage", "first")
	second, _ := launchRestricted(t, s, durableMeans, "--stage", "second")
	first.awaitOutput("is ready")
	second.awaitOutput("is ready")
	log, err := jetStreamOf(t, admin).Stream(t.Context(), "RING_means")
	must(t, err)
	billing, err := log.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "billing", FilterSubject: "means.*"})
	must(t, err)
	wantMean(t, admin, "10", "10")
	first.awaitOutput(`not trimmed.*CONSUMER\.LIST\.RING_means`)
	var result *jetstream.RawStreamMsg
	eventually.True(t, "the result is well past its age", func() bool {
		info, err := log.Info(t.Context())
		must(t, err)
		result, err = log.GetLastMsgForSubject(t.Context(), "means.a")
		return err == nil && info.TimeStamp.Sub(result.Time) > 3*time.Second
	})

	const status = "status means --user admin --password admin"
	runCtl(t, s.url(), status, 0, `consumer billing holds the log from \d+ on: 1 unacknowledged`)
	runCtl(t, s.url(), status+" --json", 0, `"held_by": \[\s*{\s*"consumer": "billing",\s*"from": \d+,\s*"unread": 1`)

	must(t, log.DeleteConsumer(t.Context(), billing.CachedInfo().Name))
	eventually.True(t, "the result is trimmed", func() bool {
		info, err := log.Info(t.Context())
		return err == nil && info.State.FirstSeq > result.Sequence
	})
	first.stopUnrefused()
	second.stopUnrefused()
}
