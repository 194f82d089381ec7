package partition

import (
	"io"
	"net"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/testing/eventually"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

const routeDelay = 25 * time.Millisecond

// slowLink passes each connection to a listener on to an address, late in both directions.
func slowLink(t *testing.T, from net.Listener, to string) {
	var running sync.WaitGroup
	t.Cleanup(func() { _ = from.Close(); running.Wait() })
	running.Go(func() {
		for {
			near, err := from.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", to)
			if err != nil {
				_ = near.Close()
				continue
			}
			running.Go(func() { delay(far, near) })
			running.Go(func() { delay(near, far) })
		}
	})
}

func delay(to io.WriteCloser, from io.Reader) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	chunks := make(chan chunk, 1<<12)
	go func() {
		defer close(chunks)
		for buffer := make([]byte, 1<<16); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			chunks <- chunk{append([]byte(nil), buffer[:n]...), time.Now().Add(routeDelay)}
		}
	}()
	for c := range chunks {
		time.Sleep(time.Until(c.due))
		_, _ = to.Write(c.data) // the other direction ends by its own read
	}
	_ = to.Close()
}

// cluster is three servers. The route between the first and the last is slow; the deployment's client is on the first.
type cluster struct {
	*deployment
	servers [3]*server.Server
}

func newCluster(t *testing.T) *cluster {
	skipIfShort(t)
	options := func(seed *server.Server) *server.Options {
		o := &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true}
		o.Cluster = server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: server.RANDOM_PORT, PoolSize: -1}
		if seed != nil {
			o.Routes = server.RoutesFromStr("nats://" + seed.ClusterAddr().String())
		}
		return o
	}
	serve := func(o *server.Options) *server.Server {
		s := must(server.NewServer(o))
		s.Start()
		if !s.ReadyForConnections(eventually.Timeout) {
			t.Fatal("a server did not start")
		}
		t.Cleanup(s.Shutdown)
		return s
	}
	middle := serve(options(nil))
	c := &cluster{deployment: newDeployment(t, diamond(""), options(middle))}
	c.check(c.seen.Unsubscribe()) // it would hide who else reads what
	c.seen = must(c.client.SubscribeSync("out.*"))
	eventually.True(c.t, "two servers have a route", func() bool { return middle.NumRemotes() == 1 && c.server.NumRemotes() == 1 })

	// The first server hears of the last from the middle one, and so calls the address that it advertises.
	proxy, far := must(net.Listen("tcp", "127.0.0.1:0")), options(middle)
	far.Cluster.Advertise = proxy.Addr().String()
	last := serve(far)
	slowLink(t, proxy, last.ClusterAddr().String())
	t.Cleanup(last.Shutdown) // first, or the link's connections would stay open
	eventually.True(c.t, "all have routes", func() bool { return c.server.NumRemotes() == 2 && last.NumRemotes() == 2 })
	c.servers = [3]*server.Server{c.server, middle, last}
	c.awaitInterest("out.k0", true)
	return c
}

func (c *cluster) awaitInterest(subject string, want bool) {
	for _, s := range c.servers {
		eventually.True(c.t, "every server knows who reads "+subject, func() bool { return s.GlobalAccount().SubscriptionInterest(subject) == want })
	}
}

// diamond sends each cause from stage top to stage join, both directly and through stage side.
func diamond(join string) string {
	return `
topics:
  in: {subject: "in.{key}"}
  causes: {}
  effects: {}
  out: {subject: "out.{key}"}
kernels:
  top: {use: probe, stage: top, subscribes: [in], publishes: [causes]}
  side: {use: probe, stage: side, subscribes: [causes], publishes: [effects]}
  join: {use: join, stage: join, subscribes: {cause: causes, effect: effects}, publishes: [out]}
stages: {join: {` + join + `}}` + longMaxWait
}

// earlyEffects runs a diamond with a stage on each server. It counts the effects that came before their causes.
func (c *cluster) earlyEffects(join, fast string, enough func(sent, early int) bool) (early int) {
	c.load(diamond(join))
	c.members = nil
	for i, stage := range []string{"top", "side", "join"} {
		at := memberOptions{url: c.servers[i].ClientURL()}
		if stage == fast {
			at.Now = ahead(2 * time.Second)
		}
		c.awaitInterest(c.start(stage, at).inbox(), true)
	}
	const burst = 50
	for sent := 0; !enough(sent, early); sent += burst {
		for i := range burst {
			c.sendRounds(1, sent+i, sent+i+1)
		}
		for i := range burst {
			verdict := decode[Verdict](c.harness, c.expect("out.k0"))
			if verdict.Value != int64(sent+i) {
				c.t.Fatalf("got %+v, want the value %d", verdict, sent+i)
			}
			if verdict.Early {
				early++
			}
		}
	}
	for _, m := range c.members {
		c.drain(m)
		c.awaitInterest(m.inbox(), false)
	}
	return early
}

func TestADiamondKeepsCausalOrderOverASlowLink(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	for _, fast := range []string{"none", "top", "side", "join"} {
		if early := c.earlyEffects("", fast, func(sent, _ int) bool { return sent == 200 }); early > 0 {
			t.Errorf("with the fast clock at %s, %d effects came before their causes", fast, early)
		}
	}
	if c.earlyEffects("causal: false", "none", func(sent, early int) bool { return early > 0 || sent == 20_000 }) == 0 {
		t.Error("with causal: false, no effect came before its cause")
	}
	if log := c.log.String(); log != "" {
		t.Errorf("the stages logged %s", log)
	}
}

func TestPlainClientsSeeEffectsBeforeCausesOverASlowLink(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	side, join := must(nats.Connect(c.servers[1].ClientURL())), must(nats.Connect(c.servers[2].ClientURL()))
	defer side.Close()
	defer join.Close()
	must(side.Subscribe("*.cause", func(m *nats.Msg) { _ = side.Publish("plain.effect", m.Data) }))
	seen := must(join.SubscribeSync("plain.*"))
	c.awaitInterest("any.cause", true)
	c.awaitInterest("plain.effect", true)
	for round := range 1000 {
		c.send("plain.cause", strconv.Itoa(round))
		if first, _ := must(seen.NextMsg(eventually.Timeout)), must(seen.NextMsg(eventually.Timeout)); first.Subject == "plain.effect" {
			return
		}
	}
	t.Error("no effect came before its cause")
}
