package soak

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/testing/conformance"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

var (
	faultCount = flag.Int("faults", 0, "inject this many random faults in all, in place of each kind once")
	firstSeed  = flag.Uint64("seed", 1, "the seed of the first cluster; each other takes the next")
	clusters   = flag.Int("clusters", 1, "share the faults among this many clusters, side by side")
)

const timeout = eventually.Timeout

func TestSoak(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs a cluster through faults for about a minute")
	}
	var running sync.WaitGroup // since t.Parallel would run only as many as there are cores
	for i := range *clusters {
		seed, faults := *firstSeed+uint64(i), (*faultCount+i) / *clusters
		running.Go(func() { t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { newSoak(t, seed).run(faults) }) })
	}
	running.Wait()
}

// soak is three servers, some workers and a publisher. Its methods may be called from any goroutine.
type soak struct {
	t       *testing.T
	seed    uint64
	source  string // the stream that the publisher stores inputs in
	program string
	log     *log.Logger // what every process prints, and what the test does to them
	ctx     context.Context
	abort   context.CancelCauseFunc

	addresses        []string // of the servers
	servers, workers []*process
	js               jetstream.JetStream
	traffic

	injected map[string]int
}

func newSoak(t *testing.T, seed uint64) *soak {
	s := &soak{t: t, seed: seed, source: logStream, injected: map[string]int{}}
	if seed%2 == 0 {
		s.source = usersStream
	}
	s.ctx, s.abort = context.WithCancelCause(t.Context())
	path := filepath.Join(t.ArtifactDir(), "soak.log")
	file, err := os.Create(path)
	if err == nil {
		s.program, err = os.Executable()
	}
	if err != nil {
		t.Fatal(err)
	}
	s.log = log.New(file, "", log.Ltime|log.Lmicroseconds)
	t.Cleanup(func() {
		_ = file.Close()
		if text, _ := os.ReadFile(path); t.Failed() {
			t.Logf("the log ends with:\n%s", text[max(0, len(text)-8000):])
		}
	})
	return s
}

func (s *soak) run(faults int) {
	var all sync.WaitGroup
	all.Go(func() {
		began := time.Now()
		s.startServers()
		s.startWorkers()
		stopPublishing := s.publish()
		s.awaitProgress()
		s.injectFaults(faults)
		stopPublishing()
		for _, w := range s.workers {
			s.await(w.name+" is ready", func() bool { return w.owns.Load() >= 0 })
		}
		s.parallel(len(s.workers), func(i int) { s.workers[i].terminate() })
		for _, kind := range slices.Sorted(maps.Keys(s.injected)) {
			s.t.Logf("%4d %s", s.injected[kind], kind)
		}
		s.t.Logf("the faults took %s", time.Since(began).Round(time.Second))
		s.verify()
	})
	if all.Wait(); s.ctx.Err() != nil {
		s.t.Error(context.Cause(s.ctx))
	}
}

// check ends the calling goroutine once anything has failed.
func (s *soak) check(err error) {
	if err != nil {
		s.abort(err)
	}
	if s.ctx.Err() != nil {
		runtime.Goexit()
	}
}

func (s *soak) parallel(count int, work func(i int)) {
	var all sync.WaitGroup
	for i := range count {
		all.Go(func() { work(i) })
	}
	all.Wait()
	s.check(nil)
}

func (s *soak) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-s.ctx.Done():
	}
	s.check(nil)
}

// await is eventually.True for any goroutine: when it gives up, or anything else has failed, the whole soak ends.
func (s *soak) await(what string, holds func() bool) {
	for deadline := time.Now().Add(timeout); !holds(); s.sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.check(fmt.Errorf("waited %s until %s", timeout, what))
		}
	}
}

// retry repeats a request until it succeeds.
func (s *soak) retry(what string, request func(context.Context) error) {
	for deadline := time.Now().Add(timeout); ; s.sleep(100 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(s.ctx, time.Second)
		err := request(ctx)
		if cancel(); err == nil {
			return
		}
		if time.Now().After(deadline) {
			s.check(fmt.Errorf("waited %s until %s: %w", timeout, what, err))
		}
	}
}

func (s *soak) launch(p *process) *process {
	p.soak = s
	p.start()
	s.t.Cleanup(p.kill)
	return p
}

func (s *soak) startServers() {
	routes := []string{stableAddress(), stableAddress(), stableAddress()}
	for i, route := range routes {
		name, address := fmt.Sprint("server-", i), stableAddress()
		host, port, _ := net.SplitHostPort(address)
		s.addresses = append(s.addresses, address)
		s.servers = append(s.servers, s.launch(&process{name: name, role: "server", arguments: []string{
			"-n", name, "-a", host, "-p", port, "-js", "-sd", filepath.Join(s.t.ArtifactDir(), name), "-no_advertise",
			"-cluster_name", "soak", "-cluster", "nats://" + route, "-routes", "nats://" + strings.Join(routes, ",nats://"),
		}}))
	}
	s.retry("JetStream answers", func(ctx context.Context) (err error) {
		if s.js == nil {
			conn, err := nats.Connect(strings.Join(s.addresses, ","), nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond),
				nats.PingInterval(500*time.Millisecond), nats.Timeout(time.Second), nats.ReconnectBufSize(-1))
			if err != nil {
				return err
			}
			s.t.Cleanup(conn.Close)
			s.js, _ = jetstream.New(conn) // only an option can fail
		}
		if _, err = s.js.AccountInfo(ctx); err == nil && s.source == usersStream {
			_, err = s.js.CreateStream(ctx, jetstream.StreamConfig{Name: usersStream, Subjects: []string{"payments.*"}, Replicas: len(s.servers)})
		}
		return err
	})
}

// startWorkers lets the first fill the cache of compiled kernels for the rest.
func (s *soak) startWorkers() {
	backends := conformance.Names()
	text := pipeline(s.source, backends[len(backends)-1], backends[0], len(s.servers))
	for i := range workerCount {
		link := s.newLink(s.addresses)
		s.workers = append(s.workers, s.launch(&process{
			name: fmt.Sprint("worker-", i), role: "worker", link: link, arguments: []string{strings.Join(link.addresses, ","), text},
		}))
		s.await("the first worker is ready", func() bool { return s.workers[0].owns.Load() >= 0 })
	}
}

// leader names the server that leads a stream, once all its replicas have caught up.
func (s *soak) leader(stream string) (name string) {
	s.retry("the replicas of "+stream+" are current", func(ctx context.Context) error {
		found, err := s.js.Stream(ctx, stream)
		if err != nil {
			return err
		}
		cluster := found.CachedInfo().Cluster
		lags := func(peer *jetstream.PeerInfo) bool { return !peer.Current || peer.Active > 2*time.Second }
		if name = cluster.Leader; name == "" || len(cluster.Replicas) != len(s.servers)-1 || slices.ContainsFunc(cluster.Replicas, lags) {
			return errors.New("they are not")
		}
		return nil
	})
	return name
}

// random returns one of the seed's independent sequences.
func (s *soak) random(sequence uint64) *rand.Rand { return rand.New(rand.NewPCG(s.seed, sequence)) }
