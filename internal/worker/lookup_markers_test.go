package worker_test

import (
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/halttest"
	"github.com/ringbus/ringbus/internal/testing/logtest"
	"github.com/ringbus/ringbus/internal/worker"
)

// keepMarkersBriefly gives the bucket markers that can expire within a test, and two shops.
func (s *shopkeeper) keepMarkersBriefly() {
	var err error
	s.bucket, err = s.js.UpdateKeyValue(s.t.Context(), jetstream.KeyValueConfig{Bucket: "shops", LimitMarkerTTL: time.Second})
	must(s.t, err)
	s.put("stays", 1)
	s.put("goes", 2)
}

// removeWithoutTrace returns once a shop's marker has expired too.
func (s *shopkeeper) removeWithoutTrace(shop string) {
	values := func() uint64 {
		status, err := s.bucket.Status(s.t.Context())
		must(s.t, err)
		return status.Values()
	}
	before := values()
	must(s.t, s.bucket.Purge(s.t.Context(), shop, jetstream.PurgeTTL(time.Second)))
	eventually.True(s.t, "the marker has expired", func() bool { return values() < before })
}

func TestADeleteThatIsMissedAfterACrashLeavesNoRow(t *testing.T) {
	skipIfShort(t)
	inBothModes(t, func(s *shopkeeper, e enriching) {
		s.keepMarkersBriefly()
		must(s.t, s.start(e).Close())
		_, crash := runUntilCrash(s.t, s.url, e.String(), worker.Options{})
		s.wantRisk("goes", 2)
		crash()
		s.removeWithoutTrace("goes")

		s.start(e)
		s.wantRisk("goes", -1)
		s.wantRisk("stays", 1)
		if e.durable { // the replay has seen the row as it was
			wantSame(s.t, "the sum of the risks", s.ask("a", "stays").Sum, 2-1+1+1)
		}
	})
}

func TestADeleteThatAKernelHasMissedHaltsThePipeline(t *testing.T) {
	skipIfShort(t)
	inBothModes(t, func(s *shopkeeper, e enriching) {
		e.partitions, e.shops, e.topics = 1, "{}", "halves: "+shopsInBucket
		e.kernels = "double: {use: double-risk, subscribes: [halves], publishes: [shops]}"
		s.keepMarkersBriefly()
		must(s.t, s.start(e).Close())
		s.removeWithoutTrace("goes")

		w, err := worker.Start(s.t.Context(), parse(s.t, e.String()), worker.Options{Server: s.url, Backend: worker.Go})
		if err == nil {
			_ = w.Close()
		}
		if err == nil || !strings.Contains(err.Error(), "the marker of a delete, whose row a lookup would keep") {
			s.t.Fatalf("got %v", err)
		}
		s.worker(e.String(), worker.Options{AcceptLoss: halttest.NamedIn(err.Error())})
		s.wantRisk("stays", 2)
	})
}

// breakableLink passes connections on to a server. After setUp(false) it closes them, and each new one, until setUp(true).
func breakableLink(t *testing.T, url string) (address string, setUp func(bool)) {
	listener, err := net.Listen("tcp", freePort)
	must(t, err)
	var (
		mu   sync.Mutex
		down bool
		open []net.Conn
	)
	setUp = func(up bool) {
		mu.Lock()
		defer mu.Unlock()
		for down = !up; down && len(open) > 0; open = open[1:] {
			open[0].Close()
		}
	}
	t.Cleanup(func() { listener.Close(); setUp(false) })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			upstream, err := net.Dial("tcp", strings.TrimPrefix(url, "nats://"))
			if err != nil {
				client.Close()
				continue
			}
			mu.Lock()
			if open = append(open, client, upstream); down {
				client.Close()
				upstream.Close()
			}
			mu.Unlock()
			go func() { _, _ = io.Copy(upstream, client) }()
			go func() { _, _ = io.Copy(client, upstream) }()
		}
	}()
	return listener.Addr().String(), setUp
}

func TestADeleteThatIsMissedInAnOutageLeavesNoRow(t *testing.T) {
	skipIfShort(t)
	inBothModes(t, func(s *shopkeeper, e enriching) {
		s.keepMarkersBriefly()
		s.store("bad", "{}")
		address, setUp := breakableLink(s.t, s.url)
		log := &logtest.Buffer{}
		w := run(s.t, strings.Replace(e.String(), "lease: 2s", "lease: 60s", 1), worker.Options{Server: address, Log: log.Logger()})
		wantSame(s.t, "the sum of the risks", s.ask("x", "goes").Sum, 2)

		setUp(false)
		s.removeWithoutTrace("goes")
		s.put("new", 3)
		setUp(true)
		log.Await(s.t, "loading lookups again")
		for card := range strings.FieldsSeq("a b c d e f g") {
			eventually.True(s.t, "the row has gone", func() bool { return s.ask(card, "goes").Risk == -1 })
		}
		wantSame(s.t, "the sum of the risks", s.ask("x", "new").Sum, 2+3)

		s.put("later", 4)
		s.quiesce(w)
		s.wantRisk("later", 4)
		s.wantRisk("stays", 1)
	})
}
