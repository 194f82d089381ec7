package rig

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/partition/tap"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/text/suggest"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// A private topic has no subject, so a test writes TOPIC.KEY in place of one, or just TOPIC.
// Where the pipeline has such a subject, that is meant, unless privatePrefix comes first.
const privatePrefix = "topic:"

// private returns the private topic that a subject stands for, and what follows its name. The topic is empty if there is none.
func (t *topology) private(subject string, endpoints []endpoint) (topic, key string) {
	name, explicit := strings.CutPrefix(subject, privatePrefix)
	topic, key, _ = strings.Cut(name, ".")
	if !slices.Contains(t.plan.Private, topic) || !explicit && find(endpoints, subject) != nil {
		return "", ""
	}
	return topic, key
}

// orPrivate ends a list of subjects with the private topics.
func (t *topology) orPrivate() string {
	if len(t.plan.Private) == 0 {
		return ""
	}
	return "; for a private topic, write TOPIC.KEY with " + suggest.Or(t.plan.Private)
}

// fedRecord is one record of a private topic, as each of its feeds takes it.
type fedRecord struct {
	json  []byte
	forms map[*plan.Feed][]byte
}

func (t *topology) feedsOf(topic string) (feeds []*plan.Feed) {
	for _, s := range t.plan.Stages {
		for i := range s.Feeds {
			if s.Feeds[i].Topic == topic {
				feeds = append(feeds, &s.Feeds[i])
			}
		}
	}
	return feeds
}

// decodeFed reads a record or an array of them. No kernel could publish one that its subscribers cannot read, so that is an error.
func (t *topology) decodeFed(topic string, payload []byte) (records []fedRecord, err error) {
	for _, f := range t.feedsOf(topic) {
		in, err := codec.NewInput(codec.InputSpec{Format: codec.JSON, Views: []codec.View{f.View}})
		if err != nil {
			return nil, fmt.Errorf("cannot feed topic %s: %w", topic, err)
		}
		decoder := in.NewDecoder()
		decoder.Reset(payload)
		for i := 0; decoder.More(); i++ {
			form := make([]byte, f.Bytes)
			if refusal := decoder.Next([][]byte{form}); refusal != nil {
				return nil, fmt.Errorf("kernel %s cannot read %s from topic %s: %w", f.Kernel, excerpt(decoder.Record()), topic, refusal)
			}
			if i == len(records) {
				records = append(records, fedRecord{decoder.Record(), map[*plan.Feed][]byte{}})
			}
			records[i].forms[f] = form
		}
	}
	return records, nil
}

// deleteFed returns a delete, for the feeds that take one.
func (t *topology) deleteFed(topic string) []fedRecord {
	forms := map[*plan.Feed][]byte{}
	for _, f := range t.feedsOf(topic) {
		if f.Delete != nil {
			forms[f] = make([]byte, f.Bytes)
			forms[f][f.Delete.Offset] = 1
		}
	}
	return []fedRecord{{forms: forms}}
}

// checkFed refuses what cannot be put on a private topic. A nil payload is a delete.
func (t *topology) checkFed(topic, key string, payload []byte) (records []fedRecord, err error) {
	switch {
	case len(key) > ring.MaxKey:
		return nil, fmt.Errorf("the key has %d bytes; the most is %d", len(key), ring.MaxKey)
	case key == "*" || key == ">":
		return nil, fmt.Errorf("a record has one key; write it in place of %s", key)
	case payload != nil:
		return t.decodeFed(topic, payload)
	}
	if records = t.deleteFed(topic); len(records[0].forms) == 0 {
		return nil, fmt.Errorf("nothing takes deletes from topic %s", topic)
	}
	return records, nil
}

// feed gives records to a private topic's subscribers. With no key they have the topic's name, as those of a plain subject have that.
func (r *Rig) feed(topic, key string, payload []byte) error {
	records, err := r.topology.checkFed(topic, key, payload)
	if err != nil {
		return err
	}
	key = cmp.Or(key, topic)
	if err := r.quiesce(); err != nil { // what other clients have sent comes first
		return err
	}
	if !r.sentEventTime && slices.ContainsFunc(r.topology.inputs, func(e endpoint) bool { return e.eventTime }) {
		if err := r.await(r.worker.CatchUpEventTime, r.worker.Quiesce); err != nil {
			return err
		}
	}
	for _, record := range records {
		m := &nats.Msg{Subject: topic + "." + key, Data: record.json}
		if err := r.await(func(ctx context.Context) error {
			return r.worker.Feed(ctx, m, []byte(key), func(f *plan.Feed) []byte { return record.forms[f] })
		}); err != nil {
			return err
		}
	}
	return r.quiesce()
}

// privateTapBytes bounds what a test spends on a private topic that it never reads, such as one of images.
const privateTapBytes = 64 << 20

// privateTap keeps what kernels publish to a private topic.
type privateTap struct {
	tap.Tap
	isRead bool // the test has asked for the topic, so from then on its records must be claimed like outputs
}

// tapPrivate taps each of a plan's private topics that is not tapped yet.
func (r *Rig) tapPrivate(ctx context.Context, p *plan.Plan) {
	for _, topic := range p.Private {
		if !slices.ContainsFunc(r.taps, func(t *privateTap) bool { return t.Topic == topic }) {
			t := &privateTap{Tap: tap.Tap{Topic: topic, MaxBytes: privateTapBytes}}
			r.taps = append(r.taps, t)
			r.worker.Tap(ctx, &t.Tap)
		}
	}
}

// collectPrivate moves the records of the private topics that the test reads to unclaimed.
func (r *Rig) collectPrivate(context.Context) error {
	for _, t := range r.taps {
		if !t.isRead {
			continue
		}
		if t.Dropped() > 0 {
			return fmt.Errorf("topic %s had more than the %d MiB of JSON that a test keeps; read it sooner, or publish less at once", t.Topic, privateTapBytes>>20)
		}
		for line := range bytes.Lines(t.Take(math.MaxInt)) {
			var record tap.Record
			if err := json.Unmarshal(line, &record); err != nil {
				return err
			}
			m := Message{Subject: t.Topic + "." + record.Key, Data: record.Payload, private: true}
			if record.Deleted {
				m.Data = []byte("null")
			} else if record.Error != "" {
				return fmt.Errorf("cannot read a record of %s: %s", m.Subject, record.Error)
			}
			r.unclaimed = append(r.unclaimed, m)
		}
	}
	return nil
}

// matcher returns a test for the messages on a subject, which may stand for a private topic. It refuses one on which nothing can arrive.
func (r *Rig) matcher(subject string) (func(Message) bool, error) {
	topic, keys := r.topology.private(subject, r.topology.outputs)
	if topic == "" {
		return func(m Message) bool { return !m.private && m.isOn(subject) }, r.topology.checkOutput(subject)
	}
	r.taps[slices.IndexFunc(r.taps, func(t *privateTap) bool { return t.Topic == topic })].isRead = true
	return func(m Message) bool {
		key, onTopic := strings.CutPrefix(m.Subject, topic+".")
		return m.private && onTopic && (keys == "" || keys == key || server.SubjectMatchesFilter(key, keys))
	}, nil
}
