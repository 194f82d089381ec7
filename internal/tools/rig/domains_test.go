package rig_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ringbus/ringbus/internal/backend/native"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/tools/rig"
	"github.com/ringbus/ringbus/internal/worker"
)

const inADomain = `name: p
topics:
  in:  {subject: in, key: id}
  out: {subject: "out.{key}"}
kernels:
  first:  {use: ewma, subscribes: in, publishes: [kernel:second], domain: %[1]s}
  second: {use: ewma, publishes: out, rename: {value: mean}, domain: %[1]s}
`

func TestEveryDomainGivesTheSameResults(t *testing.T) {
	if testing.Short() {
		t.Skip("it compiles kernels")
	}
	const count = 5000 // more than any domain's round, and than the shortest queue
	var records strings.Builder
	for i := range count {
		fmt.Fprintf(&records, "{\"id\": \"k%d\", \"value\": %d}\n", i%7, i*i%101)
	}
	want := resultsIn(t, "general", worker.Go, records.String())
	if len(want) != count {
		t.Fatalf("got %d results, want %d", len(want), count)
	}
	backend := worker.Native
	if _, err := native.FindCompiler(); err != nil || runtime.GOOS != "linux" {
		backend = worker.Go
	}
	for _, domain := range lang.Domains() {
		if got := resultsIn(t, domain, backend, records.String()); !slices.Equal(want, got) {
			t.Errorf("%s on %s (-want +got):\n%s", domain, backend, cmp.Diff(want, got))
		}
	}
}

func resultsIn(t *testing.T, domain string, backend worker.Backend, records string) (results []string) {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("%s on %s: %v", domain, backend, err)
		}
	}
	p, err := plan.Parse("p.yaml", fmt.Appendf(nil, inADomain, domain), plan.Options{})
	check(err)
	r, err := rig.Start(t.Context(), p, rig.Options{Backend: backend})
	check(err)
	defer func() { check(r.Close()) }()
	check(r.Publish("in", rig.Payload{Data: []byte(records), Verbatim: true}))
	messages, err := r.All("out.*")
	check(err)
	for _, m := range messages {
		results = append(results, m.Subject+" "+string(m.Data))
	}
	return results
}
