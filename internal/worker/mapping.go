package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/jsapi"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/text/quantity"
)

const (
	mappingPeriod = time.Second      // between two samples of a subject
	retracePeriod = 3 * time.Second  // the least time between two traces, each of which puts a line in the servers' logs
	strayMemory   = 30 * time.Second // how long a stray message counts, unless a trace shows that its cause was mended
)

// mappingWatch finds out whether the servers fill {partition} into the subjects of the worker's inputs. It has two sources.
// It asks each server that it can reach, by a trace: at the start, when one joins, and while something is wrong.
// And it samples the traffic, which also tells of a reload, and of servers that it cannot reach.
//
// It has a connection of its own, so a permission that it lacks is not mistaken for one that the pipeline needs.
type mappingWatch struct {
	*Worker
	checks   []*mappingCheck
	listener *nats.Conn // nil if no server has taken it
	traced   []string   // the servers that were known at the last trace
	tracedAt time.Time
	noTrace  bool // the permission is refused
	warned   sync.Once
}

// mappingCheck is what is known of one mapping.
type mappingCheck struct {
	stage *plan.Stage
	input *plan.Input
	probe mappingProbe

	unmapped, mapped *nats.Subscription // each takes one message, as a sample

	right, wrong, missing []string // the servers, by their answers to the last trace
	strayAt, routedAt     time.Time
	stray                 string // what was wrong with the sample at strayAt
	fault                 string // as it was last logged
}

// watchMappings checks once before the worker can be ready, and then in the background. An embedded server has the mappings.
func (w *Worker) watchMappings(ctx context.Context) error {
	m := &mappingWatch{Worker: w}
	for _, s := range w.stages {
		for i := range s.plan.Inputs {
			in := &s.plan.Inputs[i]
			if in.Mapping != nil && !slices.ContainsFunc(m.checks, func(c *mappingCheck) bool { return *c.input.Mapping == *in.Mapping }) {
				m.checks = append(m.checks, &mappingCheck{stage: s.plan, input: in, probe: probeFor(s.plan, in)})
			}
		}
	}
	if len(m.checks) == 0 || w.embeddedURL != "" {
		return nil
	}
	m.listen()
	m.round()
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var watching sync.WaitGroup
	watching.Go(func() {
		for jsapi.Sleep(life, mappingPeriod) == nil {
			m.round()
		}
		m.listener.Close()
	})
	w.onClose(func() error { cancel(); watching.Wait(); return nil })
	return nil
}

func (m *mappingWatch) round() {
	if !m.conn.Connected() {
		return
	}
	servers := slices.Sorted(slices.Values(m.conn.Servers()))
	suspect := slices.ContainsFunc(m.checks, func(c *mappingCheck) bool { return c.fault != "" })
	if (suspect || !slices.Equal(servers, m.traced)) && !m.noTrace && time.Since(m.tracedAt) >= retracePeriod {
		m.trace(servers)
	}
	var faults []string
	for _, c := range m.checks {
		quiet := time.Since(c.strayAt) >= strayMemory
		if c.readSamples(); quiet && time.Since(c.strayAt) < strayMemory {
			m.mappings.episodes.Add(1)
		}
		if fault := c.verdict(); fault != "" {
			faults = append(faults, fault+"; "+c.advice())
		}
	}
	m.mappings.faults.Store(new(strings.Join(faults, "\n")))
	m.listen()
	for _, c := range m.checks {
		m.logChange(c)
	}
}

func (m *mappingWatch) logChange(c *mappingCheck) {
	switch fault := c.verdict(); fault {
	case c.fault:
	case "":
		m.log.Info("messages reach their partitions now", "subject", c.input.Mapping.From)
	default:
		m.log.Error(fault + "; " + c.advice())
	}
	c.fault = c.verdict()
}

// listen renews each subscription that has had its one message, and the connection if it has ended.
func (m *mappingWatch) listen() {
	if m.listener == nil || m.listener.IsClosed() {
		var err error
		if m.listener, err = m.conn.DialAny("mappings"); err != nil {
			m.cannotCheck(err)
			return
		}
		m.traced = nil // a server may have restarted with another configuration
	}
	for _, c := range m.checks {
		m.sample(&c.unmapped, c.input.Mapping.From)
		m.sample(&c.mapped, c.input.Subject.Filter())
	}
}

// sample leaves a subscription that was refused as it is, so it is asked for only once.
func (m *mappingWatch) sample(sub **nats.Subscription, subject string) {
	if (*sub).IsValid() {
		return
	}
	var err error
	if *sub, err = m.listener.SubscribeSync(subject); err == nil {
		err = cmp.Or((*sub).AutoUnsubscribe(1), m.listener.FlushTimeout(traceTimeout), refusalOn(m.listener, subject))
	}
	if errors.Is(err, nats.ErrPermissionViolation) {
		m.cannotCheck(err)
	}
}

func (m *mappingWatch) cannotCheck(cause error) {
	m.warned.Do(func() {
		m.log.Warn("the worker may not notice if a server lacks the mapping for {partition}; the pipeline runs all the same", "cause", cause)
	})
}

// trace asks all servers at once. One that is down has no clients, so it does not count.
func (m *mappingWatch) trace(servers []string) {
	var mu sync.Mutex
	var asking sync.WaitGroup
	answers := map[string][]string{} // by server, what it makes of each check's probe
	for _, address := range servers {
		asking.Go(func() {
			nc, err := m.conn.Dial(address, "mappings")
			if err != nil {
				return
			}
			defer nc.Close()
			mapped := make([]string, len(m.checks))
			for i := 0; i < len(mapped) && err == nil; i++ {
				mapped[i], err = traceMapping(nc, m.checks[i].probe.from, names.Lease(m.plan.Name)) // which workers may use both ways
			}
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				answers[address] = mapped
				return
			}
			m.noTrace = m.noTrace || errors.Is(err, nats.ErrPermissionViolation)
			m.cannotCheck(err)
		})
	}
	asking.Wait()
	m.traced, m.tracedAt = servers, time.Now()
	for i, c := range m.checks {
		wasFaulty := len(c.wrong)+len(c.missing) > 0
		c.right, c.wrong, c.missing = nil, nil, nil
		for _, address := range slices.Sorted(maps.Keys(answers)) {
			switch answers[address][i] {
			case c.probe.to:
				c.right = append(c.right, address)
			case c.probe.from:
				c.missing = append(c.missing, address)
			default:
				c.wrong = append(c.wrong, address)
			}
		}
		if wasFaulty && c.allRight() { // the samples so far are from before it was mended
			c.readSamples()
			c.strayAt = time.Time{}
		}
	}
}

func (c *mappingCheck) allRight() bool { return len(c.right) > 0 && len(c.wrong)+len(c.missing) == 0 }

func (c *mappingCheck) readSamples() {
	for _, sub := range []*nats.Subscription{c.mapped, c.unmapped} {
		if m, err := sub.NextMsg(0); err == nil { // a nil subscription fails
			c.noteSample(m)
		}
	}
}

func (c *mappingCheck) noteSample(m *nats.Msg) {
	if !server.SubjectMatchesFilter(m.Subject, c.input.Subject.Filter()) { // with >, a mapped subject may match both
		c.strayAt, c.stray = time.Now(), "messages to "+c.input.Mapping.From+" arrive unmapped, and reach no partition"
		return
	}
	key, err := c.input.Subject.AppendKey(nil, m.Subject)
	switch {
	case err != nil:
	case server.SubjectMatchesFilter(m.Subject, c.input.Filter(c.stage.PartitionOf(key))):
		c.routedAt = time.Now()
	default:
		c.strayAt, c.stray = time.Now(), "messages to "+c.input.Mapping.From+" arrive with the wrong partition"
	}
}

// verdict says what is wrong, or returns "". Where no server has a mapping, but messages come
// with the right partition, their clients fill it in or a server that cannot be reached does.
func (c *mappingCheck) verdict() string {
	from, routed := c.input.Mapping.From, c.routedAt.After(c.strayAt)
	switch {
	case len(c.wrong) > 0:
		return fmt.Sprintf("NATS at %s maps %s, but not to the %s of stage %s", strings.Join(c.wrong, ", "), from, quantity.Count(c.stage.Partitions, "partition"), c.stage.Name)
	case len(c.missing) > 0 && (len(c.right) > 0 || !routed):
		return fmt.Sprintf("NATS at %s has no mapping for %s, so messages to that reach no partition", strings.Join(c.missing, ", "), from)
	case time.Since(c.strayAt) < strayMemory, !c.strayAt.IsZero() && !routed && !c.allRight():
		return c.stray
	}
	return ""
}

// advice uses single quotes, which the server reads too and a log does not escape.
func (c *mappingCheck) advice() string {
	return fmt.Sprintf("put this in the configuration of each NATS server, and reload it: mappings { '%s': '%s' }", c.input.Mapping.From, c.input.Mapping.To)
}
