package partition

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/micro"

	"github.com/ringbus/ringbus/internal/natsx/header"
	"github.com/ringbus/ringbus/internal/partition/stats"
	"github.com/ringbus/ringbus/internal/testing/eventually"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/hlc"
	"github.com/ringbus/ringbus/internal/plan"
)

// keyIn returns a key that one partition owns.
func keyIn(s *plan.Stage, partition int, prefix string) string {
	for i := 0; ; i++ {
		if key := fmt.Sprint(prefix, i); s.PartitionOf([]byte(key)) == partition {
			return key
		}
	}
}

func partitioned(t *testing.T, in, out string) *deployment {
	return newDeployment(t, strings.Replace(probing(in, out), "name: test", "stages: {main: {partitions: 3}}", 1), nil)
}

func TestEachPartitionKeepsItsOwnKeys(t *testing.T) {
	t.Parallel()
	f := newDeployment(t, chain(keyedOut, "stages: {a: {partitions: 4}, b: {partitions: 3}}"+longMaxWait), nil)
	f.startAll(memberOptions{})
	f.sendRounds(50, 0, 20)
	f.expectRounds(50, 0, 20)

	long := "in." + strings.Repeat("k", 256)
	f.send(long, `{"value":1}`)
	f.expectDead("bad_key", long, `{"value":1}`)
	f.send("in.k1", `{}`)
	f.expectDead("missing_field", "in.k1", `{}`)
	for i := range 8 { // from every partition to the one that has this key's state
		f.send(fmt.Sprint("in.k", i), `{"value":1,"to":"k9"}`)
		if echo := f.expectEcho("out.k9", 1); echo.Count != int64(21+i) {
			t.Errorf("the new key's count is %d, want %d", echo.Count, 21+i)
		}
	}
	f.finish(stats.Counters{In: 1010, Sent: 1008, Received: 1008, Out: 1008, Dead: 2})
	for _, m := range f.members {
		if c := m.Counters(); c.In+c.Received == 0 {
			t.Errorf("a partition of stage %s had no work", m.opts.Stage.Name)
		}
	}
}

func TestPartitionsShareABatchByItsKeys(t *testing.T) {
	t.Parallel()
	f := partitioned(t, "subject: in, key: id", keyedOut)
	f.startAll(memberOptions{})
	want := map[string]int{deadSubject + ` {"value":1}`: 2, deadSubject + " {": 1}
	var lines []string
	for i := range 20 {
		lines = append(lines, fmt.Sprintf(`{"id":%d,"value":1}`, i))
		want[fmt.Sprint("out.", i)] = 2
	}
	f.send("in", `{"value":1}`+"\n"+strings.Join(lines, "\n"))
	f.send("in", strings.Join(lines, "\n")+"\n"+`{"value":1}`)
	f.send("in", "{")
	f.send("in", "[]")
	got := map[string]int{}
	for _, m := range f.quiesced() {
		if m.Subject == deadSubject {
			m.Subject += " " + string(m.Data)
		}
		got[m.Subject]++
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got %v, want %v", got, want)
	}
	f.finish(stats.Counters{In: 43, Out: 40, Dead: 3})
	for _, m := range f.members {
		if held := m.current.Load().ingress.FlightBytes(); held != 0 {
			t.Errorf("an idle partition counts %d bytes in flight", held)
		}
	}
}

func TestPartitionsThatDisagreeOnAStampLoseNoRecord(t *testing.T) {
	t.Parallel()
	f := partitioned(t, "subject: in, key: id", keyedOut)
	var records []string
	for i, skew := range []time.Duration{time.Hour, 0, time.Hour} {
		f.start("main", memberOptions{Options: Options{Index: i}, Now: ahead(skew)})
		records = append(records, fmt.Sprintf(`{"id":%q,"value":1}`, keyIn(f.plan.Stages[0], i, "k")))
	}
	stamp := hlc.Stamp(ahead(time.Hour)()).String()
	f.check(f.client.PublishMsg(&nats.Msg{Subject: "in", Header: nats.Header{header.Stamp: {stamp}}, Data: []byte(strings.Join(records, "\n"))}))
	for _, m := range f.quiesced() {
		if m.Subject == deadSubject && string(m.Data) != records[1] {
			t.Errorf("got the dead letter %s", m.Data)
		}
	}
	f.finish(stats.Counters{In: 3, Out: 2, Dead: 1})
}

func TestARequestToPartitionsGetsOneAnswer(t *testing.T) {
	t.Parallel()
	for _, in := range []string{keyedIn, `subject: "in.*", key: id`} {
		f := partitioned(t, in, "reply: true")
		f.startAll(memberOptions{})
		for i := range 6 {
			good := fmt.Sprintf(`{"id":%d,"value":7}`, i)
			for payload, want := range map[string]string{
				good: `"value":7`, "[]": "", "{": "malformed",
				good + good: `},{`, good + `{"value":8,"id":[]}{}`: ": field",
			} {
				f.check(f.client.PublishRequest(fmt.Sprint("in.", i), "answer", []byte(payload)))
				var answers []string
				for _, m := range f.quiesced() {
					if m.Subject == "answer" {
						answers = append(answers, string(m.Data)+m.Header.Get(micro.ErrorHeader))
					}
				}
				if len(answers) != 1 || !strings.Contains(answers[0], want) {
					t.Errorf("with %s, %s got the answers %q, want one with %q", in, payload, answers, want)
				}
			}
		}
	}
}

func TestTheServerRoutesByThePartitionToken(t *testing.T) {
	t.Parallel()
	f := partitioned(t, `subject: "in.{partition}.{key}"`, keyedOut)
	mapping := f.plan.Mappings()[0]
	f.check(f.server.GlobalAccount().AddMapping(mapping.From, mapping.To))
	f.startAll(memberOptions{})
	f.sendRounds(30, 0, 5)
	f.expectRounds(30, 0, 5)

	astray := "in.2." + keyIn(f.plan.Stages[0], 1, "k")
	f.send(astray, `{"value":1}`)
	wantText(t, f.expectDead("wrong_partition", astray, `{"value":1}`), "belongs to partition 1 of 3, but came to partition 2", mapping.To)
	f.finish(stats.Counters{In: 151, Out: 150, Dead: 1})
	var delivered uint64
	for _, m := range f.members {
		delivered += must(m.bus.JetStream()).Conn().Stats().InMsgs
	}
	if delivered != 151 {
		t.Errorf("the partitions were sent %d messages, want each once", delivered)
	}
}

func TestAPartitionCountsOnlyItsOwnDrops(t *testing.T) {
	t.Parallel()
	f := partitioned(t, keyedIn, keyedOut)
	f.startAll(memberOptions{limits: limits{queuedMessages: 10, queuedBytes: 1 << 20, flightBytes: 100}})
	resume := f.members[0].stalling.stall()
	f.sendRounds(30, 0, 100)
	eventually.True(f.t, "some are dropped", func() bool { return f.members[0].Counters().Dropped > 0 })
	resume()
	kept := uint64(len(f.quiesced()))
	f.finish(stats.Counters{In: kept, Out: kept, Dropped: 3000 - kept})
}
