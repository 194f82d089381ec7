package ringbustest_test

import (
	"io"
	"strings"
	"testing"
)

// outputTB keeps what a test writes to its output.
type outputTB struct {
	testing.TB
	output io.Writer
}

func (o outputTB) Output() io.Writer { return o.output }

func TestAKernelsLogLineIsInTheTestsOutput(t *testing.T) {
	t.Parallel()
	var output strings.Builder
	t.Cleanup(func() { // after that of the pipeline, which writes the last lines
		if got := output.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, "msg=refused kernel=halve key=a at=kernels.go:") || !strings.HasSuffix(got, " values.in.Value=-3\n") {
			t.Errorf("the output is:\n%s", got)
		}
	})
	p := start(outputTB{t, &output}, `
topics: {in: {subject: "in.{key}"}, out: {subject: out}}
kernels: {halve: {use: halver, subscribes: in, publishes: {halves: out, rest: out}}}`)
	p.Publish("in.a", Value{-3})
	p.ExpectDead("the value is negative")
}
