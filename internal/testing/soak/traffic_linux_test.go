package soak

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/transport/durable"
)

const (
	publishEvery = 40 * time.Millisecond
	keyCount     = 12
)

// traffic is how far the publisher and the partitions have got.
type traffic struct {
	acknowledged atomic.Uint64 // messages; each has its number as its Nats-Msg-Id

	mu        sync.Mutex
	positions map[string]uint64 // by commit subject
}

// publish stores inputs until it is stopped. Each is sent until it is acknowledged.
func (s *soak) publish() (stop func()) {
	s.positions = map[string]uint64{}
	_, err := s.js.Conn().Subscribe(names.LogPrefix("soak")+"commit.>", func(m *nats.Msg) {
		var commit durable.Commit
		if json.Unmarshal(m.Data, &commit) == nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.positions[m.Subject] = max(s.positions[m.Subject], commit.Position.Seq)
		}
	})
	s.check(err)
	var stopped atomic.Bool
	var publisher sync.WaitGroup
	publisher.Go(func() {
		for inputs := (inputs{Rand: s.random(0)}); !stopped.Load(); s.sleep(publishEvery) {
			subject, payload := inputs.next()
			id := strconv.FormatUint(s.acknowledged.Load()+1, 10)
			s.retry("an input is stored", func(ctx context.Context) error {
				_, err := s.js.Publish(ctx, subject, payload, jetstream.WithMsgID(id))
				return err
			})
			s.acknowledged.Add(1)
		}
	})
	return func() { stopped.Store(true); publisher.Wait() }
}

// awaitProgress returns once every partition has committed something that was stored after the call.
func (s *soak) awaitProgress() {
	began, count := time.Now(), s.acknowledged.Load()
	s.await("an input is stored", func() bool { return s.acknowledged.Load() > count+1 })
	var mark uint64
	s.retry("the log is described", func(ctx context.Context) error {
		stream, err := s.js.Stream(ctx, logStream)
		if err == nil {
			mark = stream.CachedInfo().State.LastSeq + 1
		}
		return err
	})
	for name, count := range partitions {
		for index := range count {
			s.await(fmt.Sprintf("partition %d of stage %s has passed sequence %d", index, name, mark), func() bool {
				s.mu.Lock()
				defer s.mu.Unlock()
				return s.positions[names.Commit("soak", name, index)] >= mark
			})
		}
	}
	s.log.Printf("test: results flow, after %s", time.Since(began).Round(time.Millisecond))
}

type inputs struct {
	*rand.Rand
	records int
}

// next is mostly a record or a few. Now and then its results take several commits, so that a fault can fall inside it.
func (in *inputs) next() (subject string, payload []byte) {
	subject = fmt.Sprint("payments.k", in.IntN(keyCount))
	count := 2 + in.IntN(5)
	switch roll := in.IntN(200); {
	case roll == 0:
		count = 700
	case roll < 5:
		return subject, fmt.Appendf(nil, "no JSON, after record %d", in.records)
	case roll < 120:
		return subject, []byte(in.record())
	}
	records := make([]string, count)
	for i := range records {
		records[i] = in.record()
	}
	return subject, []byte("[" + strings.Join(records, ",") + "]")
}

func (in *inputs) record() string {
	if in.records++; in.IntN(40) == 0 {
		return fmt.Sprintf(`{"id":%d,"amount":"much"}`, in.records)
	}
	return fmt.Sprintf(`{"id":%d,"amount":%d}`, in.records, in.IntN(1000)-25)
}
