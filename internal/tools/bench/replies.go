package bench

import (
	"fmt"
	"strings"
)

const requestsPerSecond = 1000

// requested is averaged, sent as requests. Each is to be answered on the subject that its result would be published on.
func (r readings) requested() load {
	l, inboxes := r.averaged(), make([]string, r.keys)
	for key := range inboxes {
		inboxes[key] = fmt.Sprintf("%s%03d", meanPrefix, key)
	}
	l.replyTo = func(i int) string { return inboxes[i%r.keys] }
	return l
}

// replyTrial measures how long the pipeline takes to answer a request, when its output only replies.
func (m ewmaPipeline) replyTrial() *trial {
	return latencyTrial(requestsPerSecond, m.requested, m.replySpec())
}

func (m ewmaPipeline) replySpec() processSpec {
	spec := m.spec()
	spec.Pipeline = strings.Replace(spec.Pipeline, `subject: "means.{key}"`, "reply: true", 1)
	return spec
}

// replyRows have one key, so that answers come in the order of their requests, and all but one of a stage's partitions are idle.
func replyRows() group {
	twoKernels := func(stages string) *trial {
		return ewmaPipeline{readings: readings{keys: 1, records: 1}, kernels: 2, stages: stages}.replyTrial()
	}
	first, t := twoKernels(""), everywhere(target{AtMost: 2, Aim: 1.5})
	return group{name: "replies", rows: []row{
		compare("reply-stage", "The median reply from a second stage ÷ from the first", "µs", median, twoKernels("first: {}"), first, t),
		compare("reply-merge", "The same with two partitions in the first stage, one of them idle", "µs", median, twoKernels("first: {partitions: 2}"), first, t),
	}}
}
