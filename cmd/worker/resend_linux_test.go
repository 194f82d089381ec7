package main

import (
	_ "embed"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/ringkernel"
)

// withAmounts compiles the kernels of this file's tests into a worker.
const withAmounts = "RINGBUS_TEST_AMOUNTS"

//go:embed resend_kernel_test.go
var amountsSource []byte

func init() {
	if os.Getenv(withAmounts) == "" {
		return
	}
	if err := errors.Join(
		ringkernel.Register("late_check", "amounts.go", amountsSource, ringkernel.Stateful((*LateCheck).OnAmount)),
		ringkernel.Register("forward", "amounts.go", amountsSource, ringkernel.Stateless((*Forward).OnAmount)),
		ringkernel.Register("mirror", "amounts.go", amountsSource, ringkernel.Stateless((*Mirror).OnAmount)),
		ringkernel.Register("tally", "amounts.go", amountsSource, ringkernel.Stateful((*Tally).OnAmount)),
	); err != nil {
		panic(err)
	}
}

func usingAmounts(cmd *exec.Cmd) *exec.Cmd {
	cmd.Env = append(cmd.Env, withAmounts+"=1")
	return cmd
}

func (s *durableFixture) awaitStored(filter string, want int) {
	s.t.Helper()
	eventually.True(s.t, strconv.Itoa(want)+" messages are stored on "+filter, func() bool { _, count := s.stored(filter); return count >= want })
}

func TestAFailedCallIsNotCountedHoweverOftenItIsResent(t *testing.T) {
	skipIfShort(t)
	s := newDurableFixture(t, strings.Replace(summing, "earlier_sum", "late_check", 1))
	start(t, usingAmounts(s.worker()))
	_, err := s.js.Publish(t.Context(), "in.a", []byte(`[{"value":5},{"value":-3},{"value":1}]`))
	must(t, err)
	s.awaitStored("ring.shop.dead", 1)
	s.wantRun(usingAmounts(s.command("dead", "resend")), 0, "Sent 1 dead letter in again")
	s.send("a", 10)
	s.awaitStored("ring.shop.dead", 2)
	s.awaitStored("out.a", 3)
	if got, _ := s.stored("out.a"); !slices.Equal(got["out.a"], []string{`{"value":5}`, `{"value":6}`, `{"value":16}`}) {
		t.Errorf("the totals are %v, want 5, 6 and 16", got)
	}
}

func TestALetterIsNotResentThroughAKernelThatHandledIt(t *testing.T) {
	skipIfShort(t)
	s := newDurableFixture(t, `name: shop
durable: true
stages: {main: {}, other: {}}
topics:
  chain: {subject: "chain.{key}"}
  pure: {subject: "pure.{key}"}
  beside: {subject: "beside.{key}"}
  both: {subject: "both.{key}"}
  branch: {subject: "branch.{key}"}
  onward: {subject: "onward.{key}"}
  fanned: {subject: "fanned.{key}"}
  shared: {subject: "shared.{key}"}
  long: {subject: "long.{key}"}
  alone: {subject: "alone.{key}"}
  short: {subject: "short.{key}"}
  checked: {}
  linked: {}
  mirrored: {}
  out: {subject: "out.{key}"}
kernels:
  earlier: {use: tally, stage: main, subscribes: [chain], publishes: [checked]}
  parse: {use: forward, stage: main, subscribes: [pure], publishes: [checked]}
  check: {use: late_check, stage: main, subscribes: [checked], publishes: [out]}
  side: {use: late_check, stage: main, subscribes: [beside], publishes: [out]}
  sibling: {use: tally, stage: main, subscribes: [beside], publishes: {out: []}}
  left: {use: late_check, stage: main, subscribes: [both], publishes: [out]}
  right: {use: late_check, stage: main, subscribes: [both], publishes: [out]}
  trunk: {use: late_check, stage: main, subscribes: [branch], publishes: [out]}
  copy: {use: forward, stage: main, subscribes: [branch], publishes: [out]}
  stay: {use: late_check, stage: main, subscribes: [onward], publishes: [out]}
  relay: {use: forward, stage: main, subscribes: [onward], publishes: [linked]}
  later: {use: tally, stage: other, subscribes: [linked], publishes: {out: []}}
  mirror: {use: mirror, stage: main, subscribes: [fanned], publishes: [mirrored]}
  half: {use: late_check, stage: main, subscribes: [mirrored], publishes: {out: []}}
  here: {use: late_check, stage: main, subscribes: [shared], publishes: [out]}
  there: {use: tally, stage: other, subscribes: [shared], publishes: {out: []}}
  counted: {use: tally, stage: main, subscribes: [long], publishes: [short], max_output_bytes: 12}
  plain: {use: forward, stage: main, subscribes: [alone], publishes: [short], max_output_bytes: 12}
`)
	start(t, usingAmounts(s.worker()))
	stream, err := s.js.Stream(t.Context(), "RING_shop")
	must(t, err)
	const negative = `{"value":-1000}`
	letters := 0
	for _, c := range []struct {
		subject, payload string
		rerun            string
	}{
		{"chain.a", negative, "earlier"},
		{"chain.b", "malformed", ""},
		{"pure.a", negative, ""},
		{"beside.a", negative, "sibling"},
		{"both.a", negative, ""},
		{"branch.a", negative, "copy"},
		{"onward.a", negative, "later,relay"},
		{"fanned.a", negative, "half"},
		{"shared.a", negative, "there"},
		{"long.a", negative, "counted"},
		{"alone.a", negative, ""},
		{"chain.c", strings.Repeat("malformed\n", 1000) + negative, "earlier"},
	} {
		_, err := s.js.Publish(t.Context(), c.subject, []byte(c.payload))
		must(t, err)
		var letter *jetstream.RawStreamMsg
		letters += 1 + strings.Count(c.payload, "\n")
		eventually.True(t, "the letters of "+c.subject+" are stored", func() bool {
			info, err := stream.Info(t.Context(), jetstream.WithSubjectFilter("ring.shop.dead"))
			must(t, err)
			letter, _ = stream.GetLastMsgForSubject(t.Context(), "ring.shop.dead")
			return int(info.State.Subjects["ring.shop.dead"]) == letters
		})
		resend := []string{"dead", "resend", strconv.FormatUint(letter.Sequence, 10)}
		if c.rerun != "" {
			s.wantRun(usingAmounts(s.command(resend...)), 1, "Sent 0 dead letters", "may have been handled already", "--rerun "+c.rerun+"\n")
			resend = append(resend, "--rerun", c.rerun)
		}
		s.wantRun(usingAmounts(s.command(resend...)), 0, "Sent 1 dead letter")
		letters++ // it fails again
	}
}
