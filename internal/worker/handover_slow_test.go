package worker_test

import (
	"bytes"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/worker"
)

// The records in flight were let in at the earlier pace, and must all finish before the state can be saved.
func TestAKernelThatSlowsDownThirtyTimesIsHandedOver(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	url := jetStreamServers(t, 1)[0]
	owner := run(t, tallies(1), worker.Options{Server: url})
	run(t, tallies(1), worker.Options{Server: url})
	tr := newTraffic(t, url)
	tr.slow()
	tr.send(10_000)
	eventually.True(t, "the kernel's pace has been timed", func() bool { return tr.received.Load() > 1000 })
	restore := tr.slowTo(30 * time.Millisecond)
	must(t, owner.Close())
	restore()
	tr.verify()
}

// A stage with no state saves no backlog, so only the successor can keep it.
func TestAnOwnerWaitsForASuccessorThatIsSlowToReadTheBacklog(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	url, pipeline := jetStreamServers(t, 1)[0], strings.Replace(tallies(1), "use: tally", "use: delayed", 1)+"lease: 1m"
	owner := run(t, pipeline, worker.Options{Server: url})
	run(t, pipeline, worker.Options{Server: url, Bus: bus.Options{NATS: []nats.Option{nats.SetCustomDialer(&stallingDialer{})}}})
	tr := newTraffic(t, url)
	restore := tr.slow()
	tr.send(5000)
	must(t, owner.Close())
	restore()
	eventually.True(t, "each record has one result", func() bool { return tr.received.Load() == tr.sent })
}

// stallingDialer makes a connection that stalls for four seconds when it reads its first record.
type stallingDialer struct {
	net.Conn
	stall sync.Once
}

func (*stallingDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return &stallingDialer{Conn: conn}, err
}

func (d *stallingDialer) Read(p []byte) (int, error) {
	n, err := d.Conn.Read(p)
	if bytes.Contains(p[:n], []byte(`"traffic"`)) {
		d.stall.Do(func() { time.Sleep(4 * time.Second) })
	}
	return n, err
}
