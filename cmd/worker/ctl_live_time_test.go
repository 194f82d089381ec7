package main

import (
	"encoding/json"
	"regexp"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/worker/control"
)

// timedJoin's stage join waits for its own input and for the stage clean, whose input is kept for it.
const timedJoin = `
name: market
topics:
  trades:  {subject: "trades.{key}", event_time: {field: at, lateness: 1h}}
  quotes:  {subject: "quotes.{key}", stream: QUOTES, event_time: {field: at, lateness: 1h}}
  cleaned: {}
  means:   {subject: "means.{key}"}
kernels:
  clean: {use: ewma, stage: clean, subscribes: [quotes], publishes: [cleaned]}
  join:  {use: ewma, stage: join, subscribes: [trades, cleaned], publishes: [means]}
`

func awaitStatus(t *testing.T, url, pattern string) {
	t.Helper()
	eventually.True(t, "ctl status prints "+pattern, func() bool {
		printed, _ := ctlAt(url, "status market").CombinedOutput() // a failure does not match
		return regexp.MustCompile(pattern).Match(printed)
	})
}

func TestCtlStatusNamesWhatHoldsTimeBack(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	server, err := bus.Serve("127.0.0.1:0", &bus.ServerOptions{Data: t.TempDir()})
	must(t, err)
	t.Cleanup(server.Close)
	url, client := server.URL(), connect(t, server.URL())
	js, err := jetstream.New(client)
	must(t, err)
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "QUOTES", Subjects: []string{"quotes.*"}})
	must(t, err)
	file := writeFile(t, "market.yaml", timedJoin)
	send := func(subject, clock string) {
		must(t, client.Publish(subject, []byte(`{"value":1,"at":"2020-01-31T`+clock+`:00Z"}`)))
	}

	start(t, workerCommand(file, "--backend", "go", "--server", url, "--stage", "join"))
	send("trades.a", "12:00")
	send("trades.a", "15:00")
	awaitStatus(t, url, `\njoin/0 +- +2 +[1-9]\d* +0 +stage clean, partition 0, which is unowned\n\n.*\n`+
		`join/0 +input trades +2020-01-31T14:00:00.000Z +\d+h\d+m\d+s +0\njoin/0 +stage clean +- +- +0\n`)
	var status pipelineStatus
	must(t, json.Unmarshal(runCtl(t, url, "status market --json", 0, `"held_records": 2`), &status))
	got := status.Partitions[1].Time
	if slowest := got.HeldBackBy; slowest.Name != "clean" || *slowest.Partition != 0 || slowest.State != unowned ||
		got.Sources[0].Kind != control.SourceInput || got.Sources[0].Watermark.Hour() != 14 || *got.Sources[0].Lag <= 0 || got.Sources[1].Lag != nil {
		t.Errorf("got %+v, held back by %s", got, slowest)
	}

	start(t, workerCommand(file, "--backend", "go", "--server", url, "--stage", "clean"))
	send("quotes.a", "18:00")
	awaitStatus(t, url, `\njoin/0 +2020-01-31T12:00:00.000Z +1 +\d+ +0 +input trades\n`)
	send("trades.a", "11:00")
	runCtl(t, url, "pause clean --pipeline market", 0, `is paused`)
	send("trades.a", "23:00")
	awaitStatus(t, url, `(?s) stage clean, partition 0, which is paused\n.*\njoin/0 +input trades +2020-01-31T22:00:00.000Z +\S+ +1\n`)
}
