package main

import (
	"bytes"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
)

// A client stands in for the nats command.
func TestTheGuideToEventTimeGivesTheCandlesThatItShows(t *testing.T) {
	skipIfShort(t)
	page := repository + "/docs/guides/event-time.md"
	blocks, text := map[string][]string{}, readText(t, page)
	for _, b := range blocksOf(t, page) {
		blocks[b.language] = append(blocks[b.language], b.text)
	}
	c := newCluster(t, bus.ServerOptions{})
	candles := subscribe(t, c.client, "candles.>")
	wantCandles := func(count int, shown string) {
		t.Helper()
		var got []byte
		for range count {
			got = append(append(got, next(t, candles).Data...), '\n')
		}
		if _, fields, _ := strings.Cut(shown, "{"); !regexp.MustCompile("^" + patternOf("{"+fields) + "\n$").Match(got) {
			t.Fatalf("got\n%.1000s\nbut the page shows\n%s", got, shown)
		}
	}

	live := c.start(blocks["yaml"][0])
	for _, pub := range regexp.MustCompile(`nats pub (\S+) '(.*)'`).FindAllStringSubmatch(text, -1) {
		must(t, c.client.Publish(pub[1], []byte(pub[2])))
	}
	wantCandles(1, blocks["text"][0])
	live.stop()

	js, err := jetstream.New(c.client, jetstream.WithDefaultTimeout(timeout))
	must(t, err)
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "HISTORY", Subjects: []string{"history.*"}, Storage: jetstream.MemoryStorage})
	must(t, err)
	day, err := exec.Command("awk", regexp.MustCompile(`awk '(.*)'`).FindStringSubmatch(text)[1]).Output()
	must(t, err)
	for line := range bytes.Lines(day) {
		_, err := js.PublishAsync("history.acme", line, jetstream.WithStallWait(timeout))
		must(t, err)
	}
	<-js.PublishAsyncComplete()
	c.start(blocks["yaml"][1])
	wantCandles(1439, blocks["text"][1])
}
