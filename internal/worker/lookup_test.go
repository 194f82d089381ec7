package worker_test

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/state/admin"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/logtest"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/internal/worker/control"
	"github.com/ringbus/ringbus/ringkernel"
)

//go:embed lookup_kernel_test.go
var lookupSource []byte

func init() {
	if err := errors.Join(
		ringkernel.Register("enrich", "enrich.go", lookupSource, ringkernel.Stateful((*Enrich).OnPurchase)),
		ringkernel.Register("enrich-wider", "enrich.go", lookupSource, ringkernel.Stateful((*EnrichWider).OnPurchase)),
		ringkernel.Register("unenriched", "enrich.go", lookupSource, ringkernel.Stateful((*Unenriched).OnPurchase)),
		ringkernel.Register("double-risk", "enrich.go", lookupSource, ringkernel.Stateless((*DoubleRisk).OnShopChange)),
	); err != nil {
		panic(err)
	}
}

const (
	shopsInBucket  = `{subject: "$KV.shops.{key}", stream: KV_shops}`
	shopsOnSubject = `{subject: "shops.{key}"}`
)

// enriching describes a pipeline that answers purchases with their shops' risks. Its zero value has three partitions and a bucket.
type enriching struct {
	durable             bool
	partitions, maxRows int
	use, shops          string
	purchases           string // further settings of that topic
	topics, kernels     string // further entries
}

func (e enriching) String() string {
	shops, tables := "shops: "+cmp.Or(e.shops, shopsInBucket), fmt.Sprintf(", tables: {shops: {topic: shops, max_rows: %d}}", cmp.Or(e.maxRows, 10_000))
	if e.use == "unenriched" {
		shops, tables = "", ""
	}
	return fmt.Sprintf(`
name: two
durable: %v
lease: 2s
topics:
  purchases: {subject: "buy.{key}" %s}
  risked: {subject: "means.{key}", reply: true}
  %s
  %s
kernels:
  enrich: {use: %s, subscribes: [purchases], publishes: [risked] %s}
  %s
stages: {main: {partitions: %d}}
`, e.durable, e.purchases, shops, e.topics, cmp.Or(e.use, "enrich"), tables, e.kernels, cmp.Or(e.partitions, 3))
}

// shopkeeper is an operator with a bucket of shops.
type shopkeeper struct {
	*operator
	js      jetstream.JetStream
	bucket  jetstream.KeyValue
	letters *nats.Subscription
}

func inBothModes(t *testing.T, test func(s *shopkeeper, e enriching)) {
	t.Parallel()
	for _, durable := range []bool{false, true} {
		t.Run(fmt.Sprint("durable=", durable), func(t *testing.T) {
			t.Parallel()
			test(newShopkeeper(t), enriching{durable: durable})
		})
	}
}

func newShopkeeper(t *testing.T) *shopkeeper {
	s := &shopkeeper{operator: newOperator(t, true)}
	var err error
	s.js, err = jetstream.New(s.client)
	must(t, err)
	s.letters = subscribe(t, s.client, "ring.two.dead")
	s.createBucket("shops")
	return s
}

func (s *shopkeeper) createBucket(name string) {
	var err error
	s.bucket, err = s.js.CreateKeyValue(s.t.Context(), jetstream.KeyValueConfig{Bucket: name})
	must(s.t, err)
}

func (s *shopkeeper) start(e enriching) *worker.Worker { return s.worker(e.String(), worker.Options{}) }

func (s *shopkeeper) store(shop, row string) {
	ctx, cancel := context.WithTimeout(s.t.Context(), timeout) // it may wait behind a fill
	defer cancel()
	_, err := s.bucket.PutString(ctx, shop, row)
	must(s.t, err)
}

func (s *shopkeeper) put(shop string, risk int) {
	s.store(shop, fmt.Sprintf(`{"risk":%d,"tier":7}`, risk))
}

// fill gives the shops s0, s1 and so on one risk.
func (s *shopkeeper) fill(shops, risk int) {
	for i := range shops {
		must(s.t, s.client.Publish(fmt.Sprint("$KV.shops.s", i), fmt.Appendf(nil, `{"risk":%d}`, risk)))
	}
	s.put("last", risk)
}

func (s *shopkeeper) ask(card, shop string) (answer struct{ Risk, Sum int }) {
	s.t.Helper()
	var m *nats.Msg
	eventually.True(s.t, "a worker takes requests", func() bool {
		var err error
		if m, err = s.client.Request("buy."+card, fmt.Appendf(nil, `{"shop":%q,"at":"2020-01-01T00:00:00Z"}`, shop), timeout); !errors.Is(err, nats.ErrNoResponders) {
			must(s.t, err)
		}
		return err == nil
	})
	if err := json.Unmarshal(m.Data, &answer); err != nil {
		s.t.Fatalf("the answer is %q, with %v", m.Data, m.Header)
	}
	return answer
}

// wantRisk asks every partition.
func (s *shopkeeper) wantRisk(shop string, want int) {
	s.t.Helper()
	for card := range strings.FieldsSeq("a b c d e f g") {
		if got := s.ask(card, shop).Risk; got != want {
			s.t.Fatalf("for card %s, shop %s has the risk %d, want %d", card, shop, got, want)
		}
	}
}

func (s *shopkeeper) quiesce(w *worker.Worker) {
	must(s.t, s.client.Flush())
	must(s.t, w.Quiesce(s.t.Context()))
}

// wantLetters compares the codes and subjects of the dead letters since the last call.
func (s *shopkeeper) wantLetters(want ...string) {
	s.t.Helper()
	must(s.t, s.client.Flush())
	var got []string
	for count, _, _ := s.letters.Pending(); count > 0; count-- {
		m, err := s.letters.NextMsg(timeout)
		must(s.t, err)
		code, _, _ := strings.Cut(m.Header.Get("Ring-Error"), ":")
		got = append(got, code+" "+m.Header.Get("Ring-Subject"))
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		s.t.Fatalf("got the dead letters %q, want %q", got, want)
	}
}

func (s *shopkeeper) rewrite(e enriching, edit admin.Edit) {
	p := parse(s.t, e.String())
	state, err := admin.OpenFor(s.t.Context(), s.conn, p)
	must(s.t, err)
	_, err = state.Rewrite(s.t.Context(), p, edit)
	must(s.t, err)
}

func TestEveryPartitionFollowsABucket(t *testing.T) {
	inBothModes(t, func(s *shopkeeper, e enriching) {
		e.purchases = ", event_time: {field: at, lateness: 0s, late: handle}"
		s.put("gone", 1)
		must(s.t, s.bucket.Delete(s.t.Context(), "gone"))
		s.put("a", 1)
		w := s.start(e)
		s.wantRisk("a", 1)
		s.wantRisk("gone", -1)

		s.put("b", 2)
		must(s.t, s.bucket.Delete(s.t.Context(), "a"))
		s.quiesce(w)
		s.wantRisk("b", 2)
		s.wantRisk("a", -1)
		awaitSample(s.t, w, `ringbus_lookup_rows{kernel="enrich",lookup="shops",partition="2",pipeline="two",stage="main"} 1`)
		s.wantLetters()
	})
}

func TestARefusedRowIsOneDeadLetter(t *testing.T) {
	inBothModes(t, func(s *shopkeeper, e enriching) {
		e.maxRows, e.topics = 2, `others: {subject: "others.{key}"}`
		e.kernels = `
  later: {use: enrich, stage: later, subscribes: [others], publishes: {out: []}, tables: {shops: {topic: shops, max_rows: 3}}}
  beside: {use: enrich-wider, stage: later, subscribes: [others], publishes: {out: []}, tables: {shops: {topic: shops}}}
  reader: {use: double-risk, subscribes: [shops], publishes: {out: []}}`
		refuseSome := func(suffix string) {
			s.store("bad"+suffix, `{"risk":"high"}`)
			s.store("narrow"+suffix, `{"risk":1}`) // only the wider row refuses it
			s.put("a", 1)
			s.put("b", 2)
			s.put("c"+suffix, 3)
		}
		refuseSome("")
		w := s.start(e)
		s.quiesce(w)
		s.wantLetters("missing_field $KV.shops.narrow", "too_many_rows $KV.shops.b", "too_many_rows $KV.shops.c", "wrong_type $KV.shops.bad")

		refuseSome("2")
		s.quiesce(w)
		s.wantLetters("missing_field $KV.shops.narrow2", "too_many_rows $KV.shops.b", "too_many_rows $KV.shops.c2", "too_many_rows $KV.shops.narrow2", "wrong_type $KV.shops.bad2")
		s.wantRisk("a", 1)

		s.command(s.members(1), control.Reset, control.Request{Stage: "later", Level: control.Hard})
		s.quiesce(w)
		must(s.t, w.Close())
		s.quiesce(s.start(e))
		s.wantLetters()
	})
}

func TestNoRequestIsAnsweredFromHalfATable(t *testing.T) {
	inBothModes(t, func(s *shopkeeper, e enriching) {
		const shops = 5000
		if !e.durable {
			e.partitions = 1 // or a request could come between two partitions' subscriptions, and get no answer
		}
		startAndAsk := func(want int) *worker.Worker {
			started := make(chan *worker.Worker)
			go func() { started <- s.start(e) }()
			s.wantRisk("last", want)
			return <-started
		}
		s.fill(shops, 1)
		must(s.t, startAndAsk(1).Close())

		s.fill(shops/2, 2)
		owner := startAndAsk(2)

		s.command(s.members(1), control.Reset, control.Request{Level: control.Hard})
		s.wantRisk("last", 2)

		s.start(e)
		s.members(2)
		closed := make(chan error, 1)
		go func() { closed <- owner.Close() }()
		for len(closed) == 0 {
			s.wantRisk("last", 2)
		}
		must(s.t, <-closed)
		s.wantRisk(fmt.Sprint("s", shops-1), 1)
	})
}

func TestALookupIsLoadedAgainWhenItChanges(t *testing.T) {
	inBothModes(t, func(s *shopkeeper, e enriching) {
		runs := func(use string, want int) {
			s.t.Helper()
			e.use = use
			w := s.start(e)
			s.wantRisk("a", want)
			must(s.t, w.Close())
		}
		s.put("a", 1)
		runs("unenriched", -1)

		runs("enrich", 1)
		runs("enrich-wider", 7001)

		runs("unenriched", -1)
		s.put("a", 2)
		runs("enrich-wider", 7002)

		must(s.t, s.js.DeleteKeyValue(s.t.Context(), "shops"))
		s.createBucket("shops")
		s.put("b", 3)
		runs("enrich-wider", 0)

		s.createBucket("other")
		s.put("a", 4)
		e.shops = `{subject: "$KV.other.{key}", stream: KV_other}`
		runs("enrich", 4)
	})
}

func TestAKeyThatExpiresLeavesNoRow(t *testing.T) {
	skipIfShort(t)
	inBothModes(t, func(s *shopkeeper, e enriching) {
		ctx, config := s.t.Context(), jetstream.KeyValueConfig{Bucket: "shops", TTL: time.Hour}
		_, err := s.js.UpdateKeyValue(ctx, config)
		must(s.t, err)
		_, err = worker.Start(ctx, parse(s.t, e.String()), worker.Options{Server: s.url, Backend: worker.Go})
		if err == nil || !strings.Contains(err.Error(), "run nats kv edit shops --marker-ttl") {
			s.t.Fatalf("got %v", err)
		}

		config.LimitMarkerTTL = time.Second
		s.bucket, err = s.js.UpdateKeyValue(ctx, config)
		must(s.t, err)
		s.put("stays", 1)
		s.put("goes", 2)
		s.store("bad", "{}")
		must(s.t, s.start(e).Close())
		s.wantLetters("missing_field $KV.shops.bad")

		stopped := time.Now()
		s.put("new", 3)
		eventually.True(s.t, "a marker could have expired", func() bool { return time.Since(stopped) > config.LimitMarkerTTL })
		w := s.start(e)
		s.wantRisk("new", 3)
		must(s.t, w.Close())
		s.wantLetters() // nothing was removed, so nothing was loaded again

		must(s.t, s.bucket.Purge(ctx, "goes", jetstream.PurgeTTL(time.Second)))
		eventually.True(s.t, "the marker has expired too", func() bool {
			status, err := s.bucket.Status(ctx)
			return err == nil && status.Values() == 3
		})
		s.start(e)
		s.wantRisk("stays", 1)
		s.wantRisk("goes", -1)
	})
}

func TestInputsThatWaitInTheLogSeeALookupThatIsAdded(t *testing.T) {
	t.Parallel()
	s, e := newShopkeeper(t), enriching{durable: true, use: "unenriched"}
	unanswered := func() string { return strings.Replace(e.String(), ", reply: true", "", 1) }
	must(t, s.worker(unanswered(), worker.Options{}).Close())
	_, err := s.js.Publish(t.Context(), "buy.x", []byte(`{"shop":"a"}`))
	must(t, err)
	s.put("a", 5)
	e.use = ""
	s.worker(unanswered(), worker.Options{})
	m, err := s.means.NextMsg(timeout)
	must(t, err)
	wantSame(t, "the result", string(m.Data), `{"shop":"a","risk":5,"sum":5}`)
}

func TestAReplayAppliesUpdatesInTheirPlaces(t *testing.T) {
	t.Parallel()
	s, e := newShopkeeper(t), enriching{durable: true, partitions: 1}
	s.put("a", 1)
	_, crash := runUntilCrash(t, s.url, e.String(), worker.Options{})
	sum := 0
	for risk := 2; risk < 40; risk++ {
		s.put("a", risk)
		sum += s.ask("x", "a").Risk
	}
	crash()
	s.put("a", 100)
	s.start(e)
	wantSame(t, "the sum of the risks", s.ask("x", "a").Sum, sum+100)
}

func TestRowsOutlastPartitionsAndModes(t *testing.T) {
	t.Parallel()
	for name, shops := range map[string]string{"$KV.shops.": shopsInBucket, "shops.": shopsOnSubject} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, e := newShopkeeper(t), enriching{shops: shops}
			for i, next := range []enriching{{partitions: 2}, {partitions: 2, durable: true}, {partitions: 3, durable: true}, {partitions: 3}, {partitions: 3}} {
				w := s.start(e)
				must(t, s.client.Publish(fmt.Sprint(name, "s", i), fmt.Appendf(nil, `{"risk":%d}`, i)))
				must(t, s.client.Publish(fmt.Sprint(name, "bad", i), []byte("{}")))
				eventually.True(t, "the rows are in", func() bool { s.quiesce(w); return w.Counts().Dead == 1 })
				for earlier := range i + 1 {
					s.wantRisk(fmt.Sprint("s", earlier), earlier)
				}
				must(t, w.Close())
				s.wantLetters(fmt.Sprint("missing_field ", name, "bad", i))
				if next.shops = shops; next.durable == e.durable {
					s.rewrite(next, admin.Edit{Drop: []string{"enrich"}})
				}
				e = next
			}
		})
	}
}

func TestRowsThatNoStreamHasAreNeverGivenZeroFields(t *testing.T) {
	inBothModes(t, func(s *shopkeeper, e enriching) {
		e.shops = shopsOnSubject
		w := s.start(e)
		must(s.t, s.client.Publish("shops.a", []byte(`{"risk":1,"tier":2}`)))
		eventually.True(s.t, "the row is in", func() bool { return s.ask("x", "a").Risk == 1 })
		must(s.t, w.Close())

		e.use = "enrich-wider"
		_, err := worker.Start(s.t.Context(), parse(s.t, e.String()), worker.Options{Server: s.url, Backend: worker.Go})
		if err == nil || !strings.Contains(err.Error(), "they lack the new field Tier") {
			s.t.Fatalf("got %v", err)
		}
	})
}

func TestAMissingBucketFailsReadyUntilItIsThere(t *testing.T) {
	inBothModes(t, func(s *shopkeeper, e enriching) {
		const cause = "topic shops: the stream KV_late does not exist; create it with nats kv add late"
		e.shops = `{subject: "$KV.late.{key}", stream: KV_late}`
		address, log, started := unusedAddress(s.t), &logtest.Buffer{}, make(chan *worker.Worker)
		go func() {
			started <- run(s.t, e.String(), worker.Options{Server: s.url, HTTP: address, Log: log.Logger()})
		}()
		eventually.True(s.t, "/ready names the cause", func() bool {
			body, err := fetch("http://" + address + "/ready")
			return err != nil && strings.Contains(string(body), cause)
		})
		for _, status := range s.members(1).Workers {
			wantSame(s.t, "the cause in the status", strings.Contains(strings.Join(status.Waits, ""), cause), true)
		}
		s.createBucket("late")
		w := <-started
		s.put("a", 1)
		s.quiesce(w)
		s.wantRisk("a", 1)
		awaitReadiness(s.t, w, "ready")
		wantSame(s.t, "the warnings", log.Count(cause), 1)
	})
}

func TestALookupFollowsAStreamWithKeysInItsPayloads(t *testing.T) {
	inBothModes(t, func(s *shopkeeper, e enriching) {
		e.shops = `{subject: changes, stream: CHANGES, key: id}`
		_, err := s.js.CreateStream(s.t.Context(), jetstream.StreamConfig{Name: "CHANGES", Subjects: []string{"changes"}})
		must(s.t, err)
		change := func(rows string) {
			_, err := s.js.Publish(s.t.Context(), "changes", []byte(rows))
			must(s.t, err)
		}
		change(`[{"id":"a","risk":1},{"risk":2},{"id":"b","risk":2},{"id":"a","risk":3}]`)
		w := s.start(e)
		s.wantRisk("a", 3)
		change(`[{"id":"c"},{"id":"b","risk":4}]`)
		s.quiesce(w)
		s.wantRisk("b", 4)
		s.wantLetters("missing_field changes", "missing_field changes")
	})
}

func TestALookupFollowsWhatAKernelPublishes(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		stage, subject string
		partitions     int
	}{"in its stage": {"main", "$KV.shops.c", 1}, "in an earlier stage": {"early", names.Link("two", "main", 0), 3}} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, func(s *shopkeeper, e enriching) {
				e.partitions, e.maxRows, e.shops, e.topics = c.partitions, 2, "{}", "halves: "+shopsInBucket
				e.kernels = "double: {use: double-risk, stage: " + c.stage + ", subscribes: [halves], publishes: [shops]}"
				if c.stage != "main" {
					e.topics = strings.Replace(e.topics, "KV_shops", "KV_shops, start: new", 1)
				}
				w := s.start(e)
				s.put("a", 1)
				s.put("b", 2)
				s.put("c", 3)
				s.quiesce(w)
				s.wantRisk("a", 2)
				s.wantLetters("too_many_rows " + c.subject)

				must(s.t, s.bucket.Delete(s.t.Context(), "a"))
				s.quiesce(w)
				must(s.t, w.Close())
				s.start(e)
				s.wantRisk("a", -1)
				s.wantRisk("b", 4)
			})
		})
	}
}

func TestNoRequestIsAnsweredFromHalfOfWhatAKernelLoads(t *testing.T) {
	t.Parallel()
	for _, start := range []string{"all", "last_per_subject"} {
		t.Run(start, func(t *testing.T) {
			inBothModes(t, func(s *shopkeeper, e enriching) {
				e.partitions, e.shops, e.topics = 1, "{}", `halves: {subject: "$KV.shops.{key}", stream: KV_shops, start: `+start+"}"
				e.kernels = "double: {use: double-risk, subscribes: [halves], publishes: [shops]}"
				for risk := 1; risk <= 2; risk++ {
					s.fill(5000, risk)
					started := make(chan *worker.Worker)
					go func() { started <- s.start(e) }()
					s.wantRisk("last", 2*risk)
					must(s.t, (<-started).Close())
				}
			})
		})
	}
}

func TestAStreamThatCannotBeReadFailsReady(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	s := newShopkeeper(t)
	w := s.start(enriching{partitions: 1})
	stream, err := s.js.Stream(t.Context(), "KV_shops")
	must(t, err)
	own, config := <-stream.ConsumerNames(t.Context()).Name(), stream.CachedInfo().Config
	_, err = stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "other"})
	must(t, err)
	config.MaxConsumers = 1
	_, err = s.js.UpdateStream(t.Context(), config)
	must(t, err)
	must(t, stream.DeleteConsumer(t.Context(), own))
	awaitReadiness(t, w, "waiting\ntopic shops: cannot read the stream KV_shops: cannot make a consumer")

	must(t, stream.DeleteConsumer(t.Context(), "other"))
	awaitReadiness(t, w, "ready")
}
