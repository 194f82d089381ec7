package worker_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/logtest"
	"github.com/ringbus/ringbus/internal/worker"
)

const (
	siteCore = `
name: site
lease: 2s
topics:
  values: {subject: "values.{key}"}
  means:  {subject: "means.{key}"}
kernels:
  mean: {use: ewma, subscribes: values, publishes: means, params: {alpha: 0.5}}
`
	siteDurable = siteCore + "durable: true\n"
	siteStaged  = `
name: site
topics:
  values: {subject: "values.{key}"}
  passed: {}
  means:  {subject: "means.{key}"}
kernels:
  pass: {use: ewma, subscribes: values, publishes: passed, params: {alpha: 1}, stage: first}
  mean: {use: ewma, subscribes: passed, publishes: means, params: {alpha: 0.5}, stage: second}
`
)

var siteModes = map[string]string{"core": siteCore, "durable": siteDurable}

// attempt is a worker that may be refused, at its start or later.
type attempt struct {
	t   *testing.T
	w   *worker.Worker // nil if it did not start
	err error
}

func attemptOn(t *testing.T, s natsServer, pipeline string, opts worker.Options) attempt {
	t.Helper()
	p, err := plan.Parse("site.yaml", []byte(pipeline), plan.Options{})
	must(t, err)
	opts.Backend, opts.Server = worker.Go, cmp.Or(opts.Server, s.ClientURL())
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	w, err := worker.Start(ctx, p, opts)
	if err == nil {
		t.Cleanup(func() { _ = w.Close() }) // the test has judged how it ended
	}
	return attempt{t, w, err}
}

func (a attempt) ended() bool {
	if a.w == nil {
		return true
	}
	select {
	case <-a.w.Done():
		return true
	default:
		return false
	}
}

// wantRefused checks that the worker never started, and why.
func (a attempt) wantRefused(pattern string) {
	a.t.Helper()
	if a.w != nil {
		a.t.Fatal("the worker has started")
	}
	a.wantEnd(pattern)
}

func (a attempt) wantEnd(pattern string) {
	a.t.Helper()
	eventually.True(a.t, "the worker ends", a.ended)
	if a.w != nil {
		a.err = a.w.Close()
	}
	if a.err == nil || !regexp.MustCompile(pattern).MatchString(a.err.Error()) {
		a.t.Fatalf("got %v, want %s", a.err, pattern)
	}
}

func runOn(t *testing.T, s natsServer, pipeline string, opts worker.Options) *worker.Worker {
	t.Helper()
	opts.Server = cmp.Or(opts.Server, s.ClientURL())
	return run(t, pipeline, opts)
}

// wantOneResultEach sends two values of a new key. A second copy of the first result would take the place of the second.
func wantOneResultEach(t *testing.T, url, key string) {
	t.Helper()
	client := connect(t, url)
	results := subscribe(t, client, "means."+key)
	for _, step := range [][2]string{{"10", "10"}, {"20", "15"}} {
		must(t, client.Publish("values."+key, []byte(step[0])))
		m, err := results.NextMsg(timeout)
		must(t, err)
		wantSame(t, "the result", string(m.Data), fmt.Sprintf(`{"value":%s,"mean":%s}`, step[0], step[1]))
	}
}

func TestAWorkerThatLeasesCannotExcludeIsRefused(t *testing.T) {
	t.Parallel()
	const none = "none"
	for name, c := range map[string]struct {
		hub, leaf, pipeline string // the domains
		leafFirst           bool
		says                string
	}{
		"two domains":          {"hub", "leaf", siteCore, false, "on server hub-1.* domain hub .* domain leaf.* this worker with --js-domain hub"},
		"two domains, durable": {"hub", "leaf", siteDurable, true, "on server leaf-1.* this worker with --js-domain leaf"},
		"two with no name":     {"", "", siteCore, false, "on server hub-1.*another JetStream.*--server"},
		"a bare leaf":          {"hub", none, siteCore, false, "on server hub-1.*this one has no JetStream.*this worker with --js-domain hub"},
		"a bare leaf is first": {"hub", none, siteCore, true, "on server leaf-1.*That worker has no JetStream.*start it with --js-domain hub"},
		"a bare leaf, no name": {"", none, siteCore, false, "on server hub-1.*--server.*--js-domain"},
		"no JetStream":         {none, none, siteCore, false, "on server hub-1.*stage main.*Neither has JetStream.*--stage"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := func(domain string) string {
				if domain == none {
					return ""
				}
				return domainConfig(t, domain)
			}
			first, second := hubAndLeaf(t, config(c.hub), config(c.leaf), "")
			if c.leafFirst {
				first, second = second, first
			}
			runOn(t, first, c.pipeline, worker.Options{})
			first.reaches(second)
			attemptOn(t, second, c.pipeline, worker.Options{}).wantRefused(c.says)
			wantOneResultEach(t, second.ClientURL(), "a")
		})
	}
}

func TestAStoppedPipelineInAnotherDomainIsNotWrittenTo(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ hub, leaf, pipeline, says string }{
		"durable":       {"hub", domainConfig(t, "leaf"), siteDurable, "domain hub, on server hub-1, has stream RING_site.*--js-domain hub"},
		"core":          {"hub", domainConfig(t, "leaf"), siteCore, "domain hub, on server hub-1, has stream RING_site.*--js-domain hub"},
		"a bare leaf":   {"hub", "", siteCore, "has stream RING_site.*no JetStream.*--js-domain hub"},
		"with no names": {"", domainConfig(t, ""), siteDurable, "server hub-1 has stream RING_site.*--server"},
	} {
		t.Run(name, func(t *testing.T) {
			if c.hub == "" {
				skipIfShort(t) // the finding has to last
			}
			t.Parallel()
			hub, leaf := hubAndLeaf(t, domainConfig(t, c.hub), c.leaf, "")
			must(t, runOn(t, hub, siteDurable, worker.Options{}).Close())
			hub.reaches(leaf)
			stored := func() uint64 {
				return hub.stream("RING_site").State.LastSeq + hub.stream("OBJ_RING_site").State.LastSeq
			}
			before := stored()
			attemptOn(t, leaf, c.pipeline, worker.Options{}).wantRefused(c.says)
			wantSame(t, "the messages that the hub has stored", stored(), before)
			wantSame(t, "whether the leaf has a log", leaf.stream("RING_site") != nil, false)
		})
	}
}

func TestStateThatWasSavedInAnotherDomainIsNotLeftBehind(t *testing.T) {
	t.Parallel()
	hub, leaf := hubAndLeaf(t, domainConfig(t, "hub"), domainConfig(t, "leaf"), "")
	first := runOn(t, hub, siteCore, worker.Options{})
	wantOneResultEach(t, hub.ClientURL(), "a")
	must(t, first.Close())
	hub.reaches(leaf)
	attemptOn(t, leaf, siteCore, worker.Options{}).wantRefused("has stream OBJ_RING_site, with the state.*--js-domain hub")
}

func TestNamingTheDomainGivesOneOwnerAndOneLog(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		leaf, pipeline string
		flag           bus.Options
	}{
		"domain":      {domainConfig(t, "leaf"), siteDurable, bus.Options{JetStreamDomain: "hub"}},
		"prefix":      {domainConfig(t, "leaf"), siteDurable, bus.Options{JetStreamPrefix: "$JS.hub.API"}},
		"a bare leaf": {"", siteDurable, bus.Options{JetStreamDomain: "hub"}},
		"core":        {domainConfig(t, "leaf"), siteCore, bus.Options{JetStreamDomain: "hub"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hub, leaf := hubAndLeaf(t, domainConfig(t, "hub"), c.leaf, "")
			first := runOn(t, hub, c.pipeline, worker.Options{})
			hub.reaches(leaf)
			second := runOn(t, leaf, c.pipeline, worker.Options{Bus: c.flag})
			wantOneResultEach(t, leaf.ClientURL(), "a")
			must(t, first.Close())
			eventually.True(t, "the leaf's worker takes over", func() bool { return len(second.Stages()[0].Owned) > 0 })
			must(t, second.Close())
			runOn(t, leaf, c.pipeline, worker.Options{Bus: c.flag})
			wantOneResultEach(t, leaf.ClientURL(), "b")
			for _, stream := range []string{"RING_site", "OBJ_RING_site", "KV_RING_site_leases"} {
				wantSame(t, "whether the leaf has "+stream, leaf.stream(stream) != nil, false)
			}
		})
	}
}

func TestNamingADomainDoesNotHideTheLocalLog(t *testing.T) {
	t.Parallel()
	hub, leaf := hubAndLeaf(t, domainConfig(t, "hub"), domainConfig(t, "leaf"), "")
	must(t, runOn(t, leaf, siteDurable, worker.Options{}).Close())
	hub.reaches(leaf)
	attemptOn(t, leaf, siteDurable, worker.Options{Bus: bus.Options{JetStreamDomain: "hub"}}).wantRefused("domain leaf, on server leaf-1, has stream RING_site")
}

func TestAWorkerWithoutLeasesInAClusterIsFound(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const system = "accounts {SYS {}}\nsystem_account: SYS\n"
	for _, link := range []string{"route", "gateway"} {
		t.Run(link, func(t *testing.T) {
			t.Parallel()
			route, releaseRoute := heldLink(t)
			gateway, releaseGateway := heldLink(t)
			member := system + fmt.Sprintf(`cluster {name: c, listen: "127.0.0.1:-1", routes: ["nats://%s"]}
				gateway {name: c, listen: "127.0.0.1:-1"}`, route)
			config := member
			if link == "gateway" {
				config = system + fmt.Sprintf("gateway {name: far, listen: \"127.0.0.1:-1\", gateways: [{name: c, url: \"nats://%s\"}]}", gateway)
			}
			bare := serveConfig(t, "bare", config)
			early := runOn(t, bare, siteCore, worker.Options{}) // before there is any JetStream to find
			a := serveConfig(t, "a", domainConfig(t, "")+member)
			serveConfig(t, "b", domainConfig(t, "")+member)
			eventually.True(t, "the server takes links", func() bool { return a.ClusterAddr() != nil && a.GatewayAddr() != nil })
			releaseRoute(a.ClusterAddr().String())
			releaseGateway(a.GatewayAddr().String())
			client := connect(t, a.ClientURL())
			eventually.True(t, "the early worker is within reach", func() bool {
				must(t, client.Publish("values.early", []byte("1")))
				return early.Counts().In > 0
			})
			attemptOn(t, a, siteCore, worker.Options{}).wantRefused("on server bare.*That worker has no JetStream")

			must(t, early.Close())
			runOn(t, a, siteCore, worker.Options{})
			runOn(t, bare, siteCore, worker.Options{}) // a standby, now that it finds JetStream
			wantOneResultEach(t, a.ClientURL(), "a")
		})
	}
}

func TestWithoutJetStreamEachStageHasOneWorker(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]string{"traced": "", "with no traces": "no_sys_acc: true"} {
		t.Run(name, func(t *testing.T) {
			if config != "" {
				skipIfShort(t)
			}
			t.Parallel()
			s := serveConfig(t, "s", config)
			runOn(t, s, siteStaged, worker.Options{Stages: []string{"second"}})
			first := runOn(t, s, siteStaged, worker.Options{Stages: []string{"first"}})
			attemptOn(t, s, siteStaged, worker.Options{Stages: []string{"second"}}).wantRefused("stage second")
			wantOneResultEach(t, s.ClientURL(), "a")
			must(t, first.Close())
			runOn(t, s, siteStaged, worker.Options{Stages: []string{"first"}})
		})
	}
}

func TestOfWorkersThatStartTogetherOneRuns(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	alone := serveConfig(t, "s", "")
	hub, leaf := hubAndLeaf(t, domainConfig(t, "hub"), domainConfig(t, "leaf"), "")
	for name, servers := range map[string][]natsServer{"no JetStream": {alone, alone, alone}, "two domains": {hub, leaf}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			attempts := make([]attempt, len(servers))
			var starts sync.WaitGroup
			for i, s := range servers {
				starts.Go(func() { attempts[i] = attemptOn(t, s, siteCore, worker.Options{}) })
			}
			starts.Wait()
			eventually.True(t, "one worker is left", func() bool {
				left := 0
				for _, a := range attempts {
					if !a.ended() {
						left++
					}
				}
				return left <= 1
			})
			left := slices.IndexFunc(attempts, func(a attempt) bool { return !a.ended() })
			if left < 0 {
				t.Fatal("all workers have ended")
			}
			wantOneResultEach(t, servers[left].ClientURL(), "a") // another server may not know of its subscription yet
		})
	}
}

func TestALinkThatComesUpLaterStopsAWorker(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for mode, pipeline := range siteModes {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			hub := serveHub(t, domainConfig(t, "hub"))
			address, release := heldLink(t)
			leaf := serveLeaf(t, address, domainConfig(t, "leaf"), "")
			older, younger := attemptOn(t, hub, pipeline, worker.Options{}), attemptOn(t, leaf, pipeline, worker.Options{})
			must(t, cmp.Or(older.err, younger.err))
			release(hub.leafAddress())
			younger.wantEnd("on server hub-1.*--js-domain hub")
			if mode == "durable" { // the other log still takes its commits
				older.wantEnd("domain leaf, on server leaf-1, has stream .*RING_site")
			} else {
				wantOneResultEach(t, hub.ClientURL(), "a")
			}
		})
	}
}

func TestAFrozenWorkerKeepsNobodyOutAndGivesWay(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	s := serveConfig(t, "s", "")
	// The server still has its subscriptions, but it hears nothing, and its writes block.
	var link frozenDialer
	frozen := attemptOn(t, s, strings.Replace(siteCore, "2s", "1s", 1), worker.Options{Bus: bus.Options{NATS: []nats.Option{nats.SetCustomDialer(&link)}}})
	must(t, frozen.err)
	link.frozen.Lock()
	thaw := sync.OnceFunc(link.frozen.Unlock)
	defer thaw()
	runOn(t, s, siteCore, worker.Options{})
	wantOneResultEach(t, s.ClientURL(), "a")
	announcements := subscribe(t, connect(t, s.ClientURL()), "ring.site.lease")
	for range 8 { // they span more than the frozen worker's lease
		_, err := announcements.NextMsg(timeout)
		must(t, err)
	}
	thaw()
	frozen.wantEnd("also runs stage main")
	wantOneResultEach(t, s.ClientURL(), "b")
}

func TestSeparatePipelinesOfOneNameRun(t *testing.T) {
	t.Parallel()
	deny := func(subjects string) string {
		return "deny_imports: [" + subjects + "], deny_exports: [" + subjects + "]"
	}
	const own = `"ring.>", "values.>", "means.>"`
	for mode, pipeline := range siteModes {
		t.Run(mode+" in two accounts", func(t *testing.T) {
			t.Parallel()
			s := serveConfig(t, "s", domainConfig(t, "")+`accounts {
				A {jetstream: enabled, users: [{user: a, password: a}]}
				B {jetstream: enabled, users: [{user: b, password: b}]}}`)
			for _, user := range []string{"a:a@", "b:b@"} {
				url := "nats://" + user + s.Addr().String()
				runOn(t, s, pipeline, worker.Options{Server: url})
				wantOneResultEach(t, url, "a")
			}
		})
		t.Run(mode+" across a closed link", func(t *testing.T) {
			t.Parallel()
			hub, leaf := hubAndLeaf(t, domainConfig(t, "hub"), domainConfig(t, "leaf"), deny(own+`, "$O.>"`))
			for _, s := range []natsServer{hub, leaf} {
				runOn(t, s, pipeline, worker.Options{})
				wantOneResultEach(t, s.ClientURL(), "a")
			}
		})
	}
	t.Run("across a link that carries snapshots", func(t *testing.T) {
		skipIfShort(t)
		t.Parallel()
		hub, leaf := hubAndLeaf(t, domainConfig(t, "hub"), domainConfig(t, "leaf"), deny(own))
		must(t, runOn(t, hub, siteDurable, worker.Options{}).Close())
		hub.reaches(leaf)
		before := hub.stream("OBJ_RING_site").State.LastSeq
		attemptOn(t, leaf, siteDurable, worker.Options{}).wantRefused(`has stream OBJ_RING_site.*keep \$O.RING_site.>`)

		var log logtest.Buffer
		core := runOn(t, leaf, siteCore, worker.Options{Log: slog.New(slog.NewTextHandler(&log, nil))})
		wantOneResultEach(t, leaf.ClientURL(), "a")
		must(t, core.Close())
		wantSame(t, "the messages in the hub's object store", hub.stream("OBJ_RING_site").State.LastSeq, before)
		wantSame(t, "the warnings, at the start and the stop", log.Count("has stream OBJ_RING_site"), 2)
	})
}

// Workers of one bucket write different tables for a moment, when the bucket is lost.
func TestALostLeaseBucketMakesNoRivals(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	s := serveConfig(t, "s", domainConfig(t, ""))
	js, err := jetstream.New(connect(t, s.ClientURL()))
	must(t, err)
	for range 3 {
		runOn(t, s, siteCore, worker.Options{})
		must(t, js.DeleteKeyValue(t.Context(), "RING_site_leases"))
	}
	eventually.True(t, "every worker has renewed several times", func() bool {
		info := s.stream("KV_RING_site_leases")
		return info != nil && info.State.LastSeq > 12
	})
}
