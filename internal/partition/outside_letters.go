package partition

import (
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/partition/deadletter"
)

// CountDeadLetters counts messages that the transport read and made dead letters of, which so never reached the ingress.
func (r *Runner) CountDeadLetters(count uint64, latest *nats.Msg) {
	r.stats.In.Add(count)
	r.stats.Dead.Add(count)
	reason, payload := latest.Header.Get(deadletter.HeaderError), latest.Data
	if !r.opts.ShowPayloads {
		code, _, _ := strings.Cut(reason, ":")
		reason, payload = code, nil
	}
	r.stats.NoteLetter(reason, latest.Header.Get(deadletter.HeaderSubject), payload)
}
