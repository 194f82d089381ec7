package durable_test

import (
	"fmt"
	"net"
	"slices"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/testing/eventually"
)

// newCluster returns a rig on a cluster of so many servers, once that has a leader, and a function that adds a server.
func newCluster(t *testing.T, size int, change ...func(*server.Options)) (r *rig, addServer func()) {
	spare := must(net.Listen("tcp", "127.0.0.1:0"))
	must(0, spare.Close())
	routes := server.RoutesFromStr("nats://" + spare.Addr().String())
	r = newRig(t, append(change, func(o *server.Options) {
		o.ServerName, o.Routes, o.Cluster = "n0", routes, server.ClusterOpts{Name: "c", Host: "127.0.0.1", Port: spare.Addr().(*net.TCPAddr).Port}
	})...)
	servers := []*server.Server{r.server}
	addServer = func() {
		o := r.options.Clone()
		o.ServerName, o.Port, o.Cluster.Port, o.StoreDir = fmt.Sprint("n", len(servers)), server.RANDOM_PORT, server.RANDOM_PORT, t.TempDir()
		s := must(server.NewServer(o))
		s.Start()
		t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
		servers = append(servers, s)
	}
	for len(servers) < size {
		addServer()
	}
	eventually.True(t, "the cluster has formed", func() bool {
		return slices.ContainsFunc(servers, func(s *server.Server) bool { return len(s.JetStreamClusterPeers()) == size })
	})
	return r, addServer
}

// hasReplicas reports that a stream has so many replicas, and that they have all caught up.
func (r *rig) hasReplicas(name string, replicas int) bool {
	stream, err := r.js.Stream(r.t.Context(), name)
	if err != nil {
		return false
	}
	info := stream.CachedInfo()
	return info.Config.Replicas == replicas && info.Cluster.Leader != "" && len(info.Cluster.Replicas) == replicas-1 &&
		!slices.ContainsFunc(info.Cluster.Replicas, func(p *jetstream.PeerInfo) bool { return !p.Current })
}

func TestAClusterGivesThreeReplicasUntilAnOperatorSetsOthers(t *testing.T) {
	slow(t)
	r, _ := newCluster(t, 3)
	r.start(tallyPipeline("", "")).drain()
	all := []string{logName, objectsName, leasesName}
	for _, name := range all {
		if replicas := r.infoOf(name).Config.Replicas; replicas != 3 {
			t.Fatalf("%s has %d replicas", name, replicas)
		}
		r.edit(name, func(c *jetstream.StreamConfig) { c.Replicas = 1 })
		eventually.True(t, name+" has one replica", func() bool { return r.hasReplicas(name, 1) })
	}
	w := r.start(tallyPipeline("", "storage: {max_age: 1s}"))
	r.add("a", 1)
	eventually.True(t, "the trimmer has run", func() bool { return r.infoOf(logName).State.FirstSeq > 1 })
	w.drain()
	for _, name := range all {
		if replicas := r.infoOf(name).Config.Replicas; replicas != 1 {
			t.Errorf("%s has %d replicas again", name, replicas)
		}
	}
}

func TestReplicasAreAddedOnceTheClusterIsWhole(t *testing.T) {
	slow(t)
	r, addServer := newCluster(t, 2)
	w := r.start(tallyPipeline("", ""))
	r.add("a", 1)
	addServer()
	for _, name := range []string{logName, objectsName, leasesName} {
		eventually.True(t, name+" has three replicas", func() bool { return r.hasReplicas(name, 3) })
	}
	r.add("a", 1)
	w.drain()
	r.wantSums("a", 1, 2)
}
