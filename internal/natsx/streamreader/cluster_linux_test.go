package streamreader

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

var faults = flag.Int("faults", 3, "how many faults the cluster suffers")

const serverVariable = "RINGBUS_TEST_SERVER"

// TestMain makes the test binary a server if it is started as one, so that it can be killed and frozen.
func TestMain(m *testing.M) {
	if arguments := os.Getenv(serverVariable); arguments != "" {
		options := must(server.ConfigureOptions(flag.NewFlagSet("", flag.PanicOnError), strings.Split(arguments, "\n"), nil, nil, nil))
		s := must(server.NewServer(options))
		s.Start()
		s.WaitForShutdown()
		return
	}
	m.Run()
}

type process struct {
	arguments []string
	*exec.Cmd
}

func (p *process) start() {
	p.Cmd = exec.Command(os.Args[0])
	p.Env = append(os.Environ(), serverVariable+"="+strings.Join(p.arguments, "\n"))
	p.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(0, p.Start())
}

func (p *process) kill() {
	_ = p.Process.Kill()
	_ = p.Wait()
}

func freeAddresses(count int) (addresses []string) {
	for range count {
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses
}

func newCluster(t *testing.T) (*rig, map[string]*process) {
	r, servers, addresses := &rig{t: t}, map[string]*process{}, freeAddresses(6)
	for i, name := range []string{"a", "b", "c"} {
		_, port, _ := net.SplitHostPort(addresses[i])
		p := &process{arguments: []string{
			"-n", name, "-a", "127.0.0.1", "-p", port, "-js", "-sd", t.TempDir(), "-cluster_name", "c",
			"-cluster", "nats://" + addresses[3+i], "-routes", "nats://" + strings.Join(addresses[3:], ",nats://"),
		}}
		p.start()
		t.Cleanup(p.kill)
		servers[name] = p
	}
	eventually.True(r.t, "a server listens", func() bool {
		nc, err := nats.Connect(addresses[0])
		nc.Close()
		return err == nil
	})
	r.connect(strings.Join(addresses[:3], ","), bus.Options{NATS: []nats.Option{
		nats.PingInterval(300 * time.Millisecond), nats.Timeout(500 * time.Millisecond),
	}})
	r.retry("the stream exists", func(ctx context.Context) (err error) {
		r.stream, err = r.js.CreateStream(ctx, jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}, Replicas: 3})
		return err
	})
	return r, servers
}

func (r *rig) retry(what string, try func(context.Context) error) {
	r.t.Helper()
	eventually.True(r.t, what, func() bool {
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Second)
		defer cancel()
		return try(ctx) == nil
	})
}

func TestReadingOutlastsFaultsOfThreeReplicas(t *testing.T) {
	if testing.Short() {
		t.Skip("starts a cluster")
	}
	t.Parallel()
	r, servers := newCluster(t)
	reader := r.follow(Options{})
	var stored, read atomic.Uint64
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { r.count(ctx, &stored) })
	running.Go(func() {
		for ctx.Err() == nil {
			select {
			case <-reader.Ready():
			case <-ctx.Done():
			}
			for _, m := range reader.Take() {
				if want := read.Add(1); string(m.Msg.Data) != fmt.Sprint(want) {
					t.Errorf("got %s at sequence %d, want %d", m.Msg.Data, m.Seq, want)
				}
			}
		}
	})
	random := rand.New(rand.NewPCG(1, 2))
	for i := range *faults {
		var host, leader string
		r.retry("all replicas are current", func(ctx context.Context) (err error) {
			host, leader, err = r.locate(ctx)
			return err
		})
		victim, repair := servers[host], func() {}
		if i >= 3 && random.IntN(2) == 0 {
			victim = servers[leader]
		}
		switch i % 3 {
		case 0:
			r.check(victim.Process.Signal(syscall.SIGSTOP))
			repair = func() { r.check(victim.Process.Signal(syscall.SIGCONT)) }
		case 1:
			_, _ = r.js.Conn().Request("$JS.API.STREAM.LEADER.STEPDOWN.S", nil, time.Second)
		case 2:
			victim.kill()
			repair = victim.start
		}
		goal := stored.Load() + 5
		eventually.True(r.t, "the stream stores again", func() bool { return stored.Load() >= goal })
		began := time.Now()
		eventually.True(r.t, "the reader reads again", func() bool { r.check(reader.Err()); return read.Load() >= goal })
		t.Logf("fault %d: read again %s after the stream stored again", i, time.Since(began).Round(10*time.Millisecond))
		repair()
	}
}

// count stores 1, 2, 3 and so on, each once.
func (r *rig) count(ctx context.Context, stored *atomic.Uint64) {
	for jsapi.Sleep(ctx, 10*time.Millisecond) == nil {
		try, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
		number := strconv.FormatUint(stored.Load()+1, 10)
		if _, err := r.js.Publish(try, "s.0", []byte(number), jetstream.WithMsgID(number)); err == nil {
			stored.Add(1)
		}
		cancel()
	}
}

// locate names the servers of the stream's only consumer, and of its leader.
func (r *rig) locate(ctx context.Context) (host, leader string, err error) {
	info, err := r.stream.Info(ctx)
	if err != nil {
		return "", "", err
	}
	for _, peer := range info.Cluster.Replicas {
		if !peer.Current || peer.Active > time.Second {
			return "", "", fmt.Errorf("%s lags", peer.Name)
		}
	}
	var hosts []string
	for c := range r.stream.ListConsumers(ctx).Info() {
		hosts = append(hosts, c.Cluster.Leader)
	}
	if len(hosts) != 1 || hosts[0] == "" || info.Cluster.Leader == "" {
		return "", "", fmt.Errorf("the consumers are on %v", hosts)
	}
	return hosts[0], info.Cluster.Leader, nil
}
