package ringbus_test

import (
	"fmt"
	"testing"

	"github.com/ringbus/ringbus"
	"github.com/ringbus/ringbus/bus"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

func TestAProgramReplacesAVersionAndGoesBack(t *testing.T) {
	t.Parallel()
	url := serve(t, &bus.ServerOptions{Data: t.TempDir()})
	client := connect(t, url)
	var last *ringbus.Worker
	for _, step := range []struct{ alpha, value, mean float64 }{{0.5, 8, 8}, {0.25, 0, 6}, {0.5, 0, 3}} {
		p, err := ringbus.Parse("p.yaml", fmt.Sprintf(`
name: means
topics:
  values: {subject: "values.{key}"}
  means:  {reply: true}
kernels:
  mean: {use: ewma, subscribes: [values], publishes: [means], params: {alpha: %v}}
`, step.alpha))
		must(t, err)
		w, err := p.Start(t.Context(), ringbus.Options{URL: url, Backend: ringbus.Go, Replace: true})
		must(t, err)
		defer w.Close()
		if last != nil {
			<-last.Done()
			must(t, last.Close())
		}
		last = w
		answer, err := client.Request("values.a", fmt.Appendf(nil, `{"value":%v}`, step.value), eventually.Timeout)
		must(t, err)
		if want := fmt.Sprintf(`{"value":%v,"mean":%v}`, step.value, step.mean); string(answer.Data) != want {
			t.Fatalf("got %s, want %s", answer.Data, want)
		}
	}
}
