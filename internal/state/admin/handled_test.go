package admin

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/plan"
)

const mendedKernel = `package mended

import "github.com/ringbus/ringbus/ringkernel/ring"

type Reading struct{ Value float64 }

//ring:kernel
type Total struct{}

func (k *Total) OnReading(c *ring.Context, s *Reading, in *Reading) { s.Value += in.Value }
`

// An earlier release's letter names only its first failure, and its failed call may have changed state.
func TestALetterThatDoesNotSayWhoHandledItIsJudgedByItsCause(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "mended.go"), []byte(mendedKernel), 0o600))
	p, err := plan.Parse(filepath.Join(dir, "p.yaml"), []byte(`name: p
durable: true
stages: {main: {}, other: {}}
topics:
  in: {subject: "in.{key}"}
  means: {}
  out: {subject: "out.{key}"}
  own: {subject: "own.{key}"}
  closing: {subject: "closing.{key}"}
  shared: {subject: "shared.{key}"}
kernels:
  first: {use: ewma, stage: main, subscribes: [in], publishes: [means]}
  second: {use: ewma, stage: main, subscribes: [means], publishes: [out]}
  total: {use: ./mended.go:Total, stage: main, subscribes: [own]}
  window: {use: window, stage: main, tick: 1s, subscribes: [closing], publishes: {out: []}}
  left: {use: ewma, stage: main, subscribes: [shared], publishes: {out: []}}
  right: {use: ewma, stage: other, subscribes: [shared], publishes: {out: []}}
`), plan.Options{})
	must(t, err)
	for _, c := range []struct{ subject, reason, rerun string }{
		{"in.a", "malformed: no", ""},
		{"in.a", "executor_failed: it was skipped", ""},
		{"in.a", "failed: kernel first: no", ""},
		{"in.a", "too_many_keys: kernel first: full", ""},
		{"in.a", "too_many_keys: kernel second: full", "first"},
		{"in.a", "too_large: topic out: no", "first,second"},
		{"in.a", "failed: kernel renamed: no", "first,second"},
		{"in.a", "too_many_failures: after 1000 dead letters; the first failed with malformed: no", "first,second"},
		{"own.a", "too_many_keys: kernel total: full", ""},
		{"own.a", "failed: kernel total: no", "total"},
		{"closing.a", "failed: kernel window: no", "window"},
		{"shared.a", "missing_field: no", "left,right"},
	} {
		l := letterOf(streamreader.Message{Msg: &nats.Msg{Header: nats.Header{"Ring-Error": {c.reason}, "Ring-Subject": {c.subject}}}})
		in, _ := inputOf(p, l)
		if _, got, _ := strings.Cut(rerunRefusal(p, l, in, nil), "--rerun "); got != c.rerun {
			t.Errorf("%q on %s needs --rerun %q, want %q", c.reason, c.subject, got, c.rerun)
		}
		if refusal := rerunRefusal(p, l, in, strings.Split(c.rerun, ",")); refusal != "" {
			t.Errorf("%q on %s with --rerun %s: %s", c.reason, c.subject, c.rerun, refusal)
		}
	}
}
