package worker_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/gpu"
	"github.com/ringbus/ringbus/internal/worker"
)

func TestMetricsShowWhatAPartitionHolds(t *testing.T) {
	t.Parallel()
	o := newOperator(t, false)
	w := o.worker(strings.Replace(oneStage, "params:", "max_keys: 500, queue: 256, params:", 1), worker.Options{})
	for key := range 3 {
		must(t, o.client.Publish(fmt.Sprint("values.", key), []byte(`[{"value":1},{"value":2}]`)))
	}
	const here = `partition="0",pipeline="two",stage="main"`
	for _, sample := range []string{
		`ringbus_kernel_messages_total{kernel="mean",` + here + `} 6`,
		`ringbus_kernel_keys{kernel="mean",` + here + `} 3`,
		`ringbus_kernel_max_keys{kernel="mean",` + here + `} 500`,
		`ringbus_latency_seconds_count{` + here + `} 6`,
		`ringbus_ring_depth{` + here + `,topic="means"} 0`,
		`ringbus_ring_capacity{` + here + `,topic="values"} 256`,
	} {
		awaitSample(t, w, sample)
	}
}

// everySensor returns the metrics of a device that reports all that any can.
func everySensor(t *testing.T) []byte {
	health := gpu.Health{Device: "cuda:0", Score: new(1.0), Readings: gpu.Readings{Throttling: []string{}}}
	for _, field := range reflect.ValueOf(&health.Readings).Elem().Fields() {
		if field.Kind() == reflect.Pointer {
			field.Set(reflect.New(field.Type().Elem()))
		}
	}
	return worker.ScrapeDevice(t, health)
}

var (
	metricName = regexp.MustCompile(`ringbus_\w+`)
	labelUse   = regexp.MustCompile(`by \(([^)]*)\)|\{\{(\w+)\}\}|\{(\w+)=|, (\w+)\)$`)
)

func TestTheDashboardAndTheManualUseOnlyMetricsThatExist(t *testing.T) {
	t.Parallel()
	o := newOperator(t, false)
	withLookup := strings.NewReplacer(
		"topics:\n", "topics:\n  queries: {subject: queries}\n  vectors: {subject: \"vectors.{key}\"}\n  matches: {reply: true}\n",
		"kernels:\n", "kernels:\n  find: {use: search, stage: c, subscribes: [queries], publishes: [matches], tables: {vectors: {topic: vectors}}}\n")
	w := o.worker(withLookup.Replace(withEventTime(twoStages)), worker.Options{})
	o.sendAt("values.k", 0)
	awaitSample(t, w, `ringbus_held_records{partition="0",pipeline="two",stage="a"} 1`)
	scrape, err := fetch(w.HTTPURL() + "/metrics")
	must(t, err)
	labels := map[string]string{} // by metric
	for _, sample := range regexp.MustCompile(`(?m)^(ringbus_\w+)\{(.*)\}`).FindAllSubmatch(append(scrape, everySensor(t)...), -1) {
		labels[string(sample[1])] = `,instance="",` + string(sample[2]) // Prometheus adds that one
	}

	var dashboard struct {
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
		Templating struct{ List []struct{ Query string } }
	}
	text, err := os.ReadFile("../../deploy/grafana/dashboard.json")
	must(t, err)
	must(t, json.Unmarshal(text, &dashboard))
	queries := []string{dashboard.Templating.List[1].Query}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr+target.LegendFormat)
		}
	}
	wantSame(t, "the metrics named in queries", len(metricName.FindAllString(strings.Join(queries, " "), -1)), bytes.Count(text, []byte("ringbus_")))
	for _, query := range queries {
		for _, name := range metricName.FindAllString(query, -1) {
			for _, use := range labelUse.FindAllStringSubmatch(query, -1) {
				for label := range strings.SplitSeq(strings.Join(use[1:], ""), ", ") {
					if !strings.Contains(labels[name], ","+label+"=") {
						t.Errorf("the dashboard asks for %s by %s, and no worker has that", name, label)
					}
				}
			}
		}
	}

	manual, err := os.ReadFile("../../docs/reference/worker.md")
	must(t, err)
	documented := metricName.FindAllString(string(manual), -1)
	base := regexp.MustCompile(`_(bucket|sum|count)$`)
	for name := range labels {
		if !slices.Contains(documented, base.ReplaceAllString(name, "")) {
			t.Errorf("the manual leaves out %s", name)
		}
	}
	for _, name := range documented {
		if labels[name]+labels[name+"_count"] == "" && name != "ringbus_channel_events_total" { // it appears with its first event
			t.Errorf("the manual names %s, and no worker has that", name)
		}
	}
}
