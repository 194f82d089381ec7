package durable

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/streamreader"
)

const (
	listAPI = "CONSUMER.LIST."

	// listTimeout is longer than a cluster waits for the leaders of consumers, before it reports them missing.
	listTimeout = 6 * time.Second
)

// Hold is a user's consumer that has not acknowledged all its messages. The log is not trimmed from the first of those on.
type Hold struct {
	Consumer string `json:"consumer"`
	From     uint64 `json:"from"`              // the first sequence that it may need
	Unread   uint64 `json:"unread"`            // messages that it has not been sent, or has not acknowledged
	Offline  bool   `json:"offline,omitempty"` // it does not answer, so it holds the whole log, and Unread is unknown
}

// Holds returns the consumers that keep messages from being trimmed, the one that is furthest behind first.
func (a *Admin) Holds(ctx context.Context) ([]Hold, error) {
	ctx, release := a.reader.cancelOnDenial(ctx)
	defer release()
	holds, err := a.reader.holds(ctx)
	if !errors.Is(err, nats.ErrPermissionViolation) {
		return holds, err
	}
	// The refusal is worth reporting only if the log has more consumers than its partitions make.
	statuses, readErr := a.Commits(ctx)
	if info, _ := a.reader.describe(ctx); readErr == nil && info != nil && info.State.Consumers <= len(statuses) {
		return nil, nil
	}
	return nil, err
}

// holds is [Admin.Holds]. Without the permission to list consumers, its error is a [nats.ErrPermissionViolation].
func (r *logReader) holds(ctx context.Context) (holds []Hold, _ error) {
	info, err := r.describe(ctx)
	if err != nil {
		return nil, err
	}
	listed, silent, err := r.listConsumers(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range silent {
		if !strings.HasPrefix(name, streamreader.ConsumerPrefix) {
			holds = append(holds, Hold{Consumer: name, From: info.State.FirstSeq, Offline: true})
		}
	}
	for _, c := range listed {
		unread, done := c.NumPending+uint64(c.NumAckPending), c.Delivered.Stream
		// A consumer that is neither durable nor acknowledges, such as an ordered one, only watches.
		if unread == 0 || c.Config.Durable == "" && c.Config.AckPolicy == jetstream.AckNonePolicy {
			continue
		}
		if c.NumAckPending > 0 {
			done = c.AckFloor.Stream
		}
		filters := c.Config.FilterSubjects
		if len(filters) == 0 {
			filters = []string{cmp.Or(c.Config.FilterSubject, ">")}
		}
		// A consumer's position does not move past the messages of other subjects.
		if done, err = r.noMatchUntil(ctx, filters, done, info.State.LastSeq); err != nil {
			return nil, err
		}
		holds = append(holds, Hold{Consumer: c.Name, From: max(done+1, info.State.FirstSeq), Unread: unread})
	}
	slices.SortFunc(holds, func(a, b Hold) int { return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(a.Consumer, b.Consumer)) })
	return holds, nil
}

// consumerPage is one answer to a request for a stream's consumers. nats.go would leave out those that do not answer.
type consumerPage struct {
	Error     *jetstream.APIError      `json:"error"`
	Total     int                      `json:"total"`
	Limit     int                      `json:"limit"`
	Consumers []jetstream.ConsumerInfo `json:"consumers"`
	Missing   []string                 `json:"missing"`
}

func (r *logReader) listsConsumers(subject string) bool {
	return strings.HasSuffix(subject, listAPI+r.stream)
}

// listConsumers returns the log's consumers, and the names of those that do not answer.
func (r *logReader) listConsumers(ctx context.Context) (listed []jetstream.ConsumerInfo, silent []string, _ error) {
	subject := r.conn.JetStreamSubject(listAPI + r.stream)
	if !r.conn.IsOptional(subject) {
		r.conn.Optional(r.listsConsumers)
	}
	ctx, release := r.conn.Guard(ctx, r.listsConsumers)
	defer release()
	for offset, total := 0, 1; offset < total; {
		page, err := jsapi.DoTimed(ctx, r.api.retry, func(timeout time.Duration) (page consumerPage, _ error) {
			reply, err := r.conn.RequestLarge(ctx, subject, fmt.Appendf(nil, `{"offset":%d}`, offset), max(timeout, listTimeout))
			if err == nil {
				err = json.Unmarshal(reply.Data, &page)
			}
			if page.Error != nil {
				return page, page.Error
			}
			return page, err
		})
		if err != nil {
			return nil, nil, err
		}
		if offset > 0 && page.Total != total { // a consumer may have slipped to a page that was read
			return nil, nil, errors.New("the consumers of the log changed while they were listed")
		}
		listed, silent = append(listed, page.Consumers...), append(silent, page.Missing...)
		offset, total = offset+max(page.Limit, 1), page.Total
	}
	return listed, silent, nil
}

// onlyOwnConsumers reports that the log has no consumer but some of those named. It serves a worker that may not list them.
// A consumer's name is never used twice, so one that was named before the count and exists after it was counted.
func (r *logReader) onlyOwnConsumers(ctx context.Context, own []string) (bool, error) {
	info, err := r.describe(ctx)
	if err != nil {
		return false, err
	}
	others := info.State.Consumers
	for _, name := range slices.Compact(slices.Sorted(slices.Values(own))) {
		if name != "" && r.hasConsumer(ctx, name) {
			others--
		}
	}
	return others == 0, nil
}

// hasConsumer makes a pull that a consumer refuses, since it asks for heartbeats that are slower than its expiry. Only one that exists answers.
func (r *logReader) hasConsumer(ctx context.Context, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, jsapi.FirstTimeout)
	defer cancel()
	pull := &nats.Msg{Subject: r.conn.JetStreamSubject("CONSUMER.MSG.NEXT." + r.stream + "." + name), Data: []byte(`{"batch":1,"expires":1,"idle_heartbeat":2}`)}
	reply, err := r.api.Conn().RequestMsgWithContext(ctx, pull)
	return err == nil && reply.Header.Get("Status") == "400"
}
