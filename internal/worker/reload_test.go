package worker_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"weak"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/compiler/model/program"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/worker"
	"github.com/ringbus/ringbus/internal/worker/reload"
)

func TestAReloadFreesTheWeightsThatItReplaces(t *testing.T) {
	const pipeline = `
name: tables
durable: %t
topics:
  queries: {subject: find}
  matches: {reply: true}
kernels:
  find: {use: nearest, subscribes: [queries], publishes: [matches], tables: {vectors: ./vectors.csv}}
`
	backends := []worker.Backend{worker.Go}
	if !testing.Short() && runtime.GOOS == "linux" {
		backends = append(backends, worker.Native)
	}
	for _, backend := range backends {
		for _, durable := range []bool{false, true} {
			t.Run(fmt.Sprint(backend, ", durable ", durable), func(t *testing.T) {
				dir := t.TempDir()
				var loaded []weak.Pointer[program.Program]
				load := func() (*plan.Plan, error) { // the row that matches is one further down in each version
					must(t, os.WriteFile(filepath.Join(dir, "vectors.csv"), []byte(strings.Repeat("0.0,1.0\n", len(loaded))+"1,0\n"), 0o600))
					p, err := plan.Parse(filepath.Join(dir, "tables.yaml"), fmt.Appendf(nil, pipeline, durable), plan.Options{})
					if err == nil {
						loaded = append(loaded, weak.Make(p.Stages[0].Graph.Kernels[0].Def.Program))
					}
					return p, err
				}
				p, err := load()
				must(t, err)
				opts := worker.Options{Listen: "127.0.0.1:0", Backend: backend, Load: load, OwnsPlans: true}
				opts.Embedded.Data = t.TempDir()
				w, err := worker.Start(t.Context(), p, opts)
				must(t, err)
				defer func() { must(t, w.Close()) }()
				client, err := nats.Connect(w.EmbeddedURL())
				must(t, err)
				defer client.Close()

				for version := 1; version <= 2; version++ {
					outcome, err := w.Reload(t.Context())
					if must(t, err); outcome.Result != reload.Reloaded {
						t.Fatalf("%+v", outcome)
					}
					m, err := client.Request("find", []byte(`{"vector":[1,0]}`), timeout)
					if must(t, err); !strings.Contains(string(m.Data), fmt.Sprintf(`"index":%d`, version)) {
						t.Fatalf("version %d answers %s %v", version, m.Data, m.Header)
					}
					eventually.True(t, "the vectors before are freed", func() bool { runtime.GC(); return loaded[version-1].Value() == nil })
				}
			})
		}
	}
}
