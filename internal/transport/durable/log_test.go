package durable_test

import (
	_ "embed"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/ringkernel"
)

//go:embed log_kernel_test.go
var chattySource []byte

func init() {
	must(0, ringkernel.Register("chatty", "chatty.go", chattySource, ringkernel.Stateful((*Chatty).OnAmount)))
}

func TestAReplayDoesNotRepeatAKernelsLogLines(t *testing.T) {
	slow(t)
	r, pipeline := newRig(t), strings.Replace(tallyPipeline("", ""), "use: tally", "use: chatty", 1)
	crashed := r.start(pipeline, shortDrain)
	r.add("a", 3)
	r.wantSums("a", 1, 3)
	crashed.crash()
	r.add("a", 1)
	next := r.start(pipeline)
	r.wantSums("a", 1, 4)
	next.drain()
	if log := next.log.String(); strings.Count(log, "msg=added") != 1 || !strings.Contains(log, "values.sum.Value=4") {
		t.Errorf("want only the line of the fourth record, got:\n%s", log)
	}
}
