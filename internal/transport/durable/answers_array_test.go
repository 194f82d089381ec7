package durable_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/worker"
)

// The second stage dies with the results of the request's first frames stored, so its successor must gather those again.
func TestAnArrayThatSpansFramesIsAnsweredWholeAfterACrash(t *testing.T) {
	const records = 5000
	pipeline := strings.NewReplacer("reply: true", `reply: true, subject: "out.{key}"`, "partitions: 2", "partitions: 1").Replace(answersLater)
	r := newRig(t)
	r.start(pipeline, worker.Options{Stages: []string{"a"}})
	second := shortDrain
	second.Stages = []string{"b"}
	w := r.start(pipeline, second)
	broken := w.link.breakAfter(":8002000", true) // the result of record 4,000
	answers := r.askLater("x", strings.Repeat(one, records))
	eventually.True(t, "most results are stored", broken)
	if w.crash(); r.count("out.a") == records {
		t.Fatal("the worker stored all the results before it died")
	}
	r.start(pipeline, second)

	answer := must(answers.NextMsg(timeout))
	var totals []Total
	if err := json.Unmarshal(answer.Data, &totals); err != nil || len(totals) != records {
		t.Fatalf("the answer has %d results and the header %v, want %d results", len(totals), answer.Header, records)
	}
	for i, total := range totals {
		if n := int64(i + 1); total.Value != n*(n+1)/2 {
			t.Fatalf("result %d is %+v, want the sum of 1 to %d", i, total, n)
		}
	}
}
