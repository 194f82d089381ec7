package worker

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/plan"
)

const (
	// traceReply is reserved, so the server refuses a message that has it, after mapping its subject and before looking
	// for subscribers. It logs that. Nats-Trace-Only would not do alone: MQTT clients get such a message all the same.
	traceReply   = "_R_.ringbus-checks-a-subject-mapping"
	traceTimeout = 2 * time.Second
)

// mappingProbe is a subject that a client could publish to, and what the right mapping makes of it.
type mappingProbe struct{ from, to string }

// probeFor picks a key that the mapping for any other number of partitions sends elsewhere, so that one trace is enough.
// Its hash is partitions × p + partitions − 1, for a prime p that is far beyond any number of partitions.
func probeFor(s *plan.Stage, in *plan.Input) mappingProbe {
	partitions := uint32(s.Partitions)
	for try := 0; ; try++ {
		to := fillWildcards(in.Filter(s.Partitions-1), try)
		key, _ := in.Subject.AppendKey(nil, to) // a key of very many tokens is too long, and then so is every real one
		hash := fnv.New32a()
		hash.Write([]byte(strings.ReplaceAll(string(key), ".", "")))
		sum := hash.Sum32()
		if p := int64(sum / partitions); len(key) == 0 || sum%partitions == partitions-1 && p > 1<<16 && big.NewInt(p).ProbablyPrime(0) {
			return mappingProbe{fillWildcards(in.Mapping.From, try), to}
		}
	}
}

// fillWildcards gives each wildcard a token of its own, so that a mapping which swaps two is found too.
func fillWildcards(filter string, seed int) string {
	tokens, filled := strings.Split(filter, "."), 0
	for i, token := range tokens {
		if token == "*" || token == ">" {
			tokens[i] = strconv.FormatInt(int64(seed+filled), 36)
			filled++
		}
	}
	return strings.Join(tokens, ".")
}

// traceMapping asks the server of a connection what it maps a subject to. The answer comes on
// another subject, which the user must be allowed both to publish and to subscribe to.
func traceMapping(nc *nats.Conn, subject, answerTo string) (mapped string, _ error) {
	answers, err := nc.SubscribeSync(answerTo)
	if err != nil {
		return "", err
	}
	defer func() { _ = answers.Unsubscribe() }() // fails only on a closed connection
	if err := cmp.Or(nc.FlushTimeout(traceTimeout), refusalOn(nc, answerTo)); err != nil {
		return "", err
	}
	header := nats.Header{server.MsgTraceDest: {answerTo}, server.MsgTraceOnly: {"true"}}
	err = nc.PublishMsg(&nats.Msg{Subject: subject, Reply: traceReply, Header: header})
	if err := cmp.Or(err, nc.FlushTimeout(traceTimeout), refusalOn(nc, answerTo)); err != nil {
		return "", err
	}
	client, _ := nc.GetClientID() // fails only on a closed connection
	for deadline := time.Now().Add(traceTimeout); ; {
		m, err := answers.NextMsg(time.Until(deadline))
		if err != nil {
			return "", fmt.Errorf("no answer to a trace, which needs NATS 2.11 or later: %w", err)
		}
		var event server.MsgTraceEvent
		if json.Unmarshal(m.Data, &event) != nil || event.Server.ID != nc.ConnectedServerId() {
			continue
		}
		if in := event.Ingress(); in == nil || in.CID != client || in.Subject != subject { // another worker's
			continue
		}
		if mapping := event.SubjectMapping(); mapping != nil {
			return mapping.MappedTo, nil
		}
		return subject, nil
	}
}

// refusalOn returns the connection's last error, if that is the refusal of a subject.
func refusalOn(nc *nats.Conn, subject string) error {
	if err := nc.LastError(); errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), strconv.Quote(subject)) {
		return err
	}
	return nil
}
