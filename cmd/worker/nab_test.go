package main

import (
	"encoding/csv"
	"encoding/json"
	"math"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/testing/conformance"
)

const nabPipeline = `
name: nab
topics:
  readings: {subject: "nab.{key}.reading"}
  scores:   {subject: "scores.{key}"}
kernels:
  score: {use: gaussian, subscribes: [readings], publishes: [scores], params: {warmup: 0}}
`

// nabRow keeps the file's own spelling, so that the worker does the parsing.
type nabRow struct {
	timestamp, value string
	at               time.Time
	score            float64
}

func readNAB(t *testing.T) map[string][]nabRow {
	series := map[string][]nabRow{}
	for _, name := range []string{"ambient_temperature_system_failure", "ec2_cpu_utilization_24ae8d", "nyc_taxi", "speed_7578"} {
		text, err := os.ReadFile(conformance.Data(t, "nab", name+".csv"))
		must(t, err)
		rows, err := csv.NewReader(strings.NewReader(string(text))).ReadAll()
		must(t, err)
		for _, row := range rows[1:] {
			score, err := strconv.ParseFloat(row[2], 64)
			must(t, err)
			at, err := time.Parse(time.DateTime, row[0])
			must(t, err)
			series[name] = append(series[name], nabRow{row[0], row[1], at, score})
		}
	}
	return series
}

// TestNAB checks the Numenta Anomaly Benchmark's published scores through a running worker.
func TestNAB(t *testing.T) {
	skipIfShort(t)
	series := readNAB(t)
	onEachBackend(t, func(t *testing.T, backend string) {
		worker := start(t, workerCommand(writeFile(t, "nab.yaml", nabPipeline), "--backend", backend))
		worker.awaitOutput("on the " + backend + " backend")
		client := worker.client()
		scores := subscribe(t, client, "scores.*")

		sent := 0
		for i := range len(series["nyc_taxi"]) { // the longest
			for name, rows := range series {
				if i < len(rows) {
					must(t, client.Publish("nab."+name+".reading", []byte(`{"value":`+rows[i].value+`}`)))
					sent++
				}
			}
		}

		seen, worst := map[string]int{}, 0.0
		for range sent {
			m := next(t, scores)
			name := strings.TrimPrefix(m.Subject, "scores.")
			got := struct{ Score float64 }{math.NaN()}
			must(t, json.Unmarshal(m.Data, &got))
			want := series[name][seen[name]]
			seen[name]++
			if worst = max(worst, math.Abs(got.Score-want.score)); !(worst <= 1e-9) {
				t.Fatalf("%s, row %d: got %s, want the score %v", name, seen[name], m.Data, want.score)
			}
		}
		for name, rows := range series {
			if seen[name] != len(rows) {
				t.Errorf("%s: %d scores for %d rows", name, seen[name], len(rows))
			}
		}
		worker.awaitRecords(sent, sent, 0)
		t.Logf("%d scores, the furthest %.1e from the published one", sent, worst)
	})
}
