package worker_test

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/testing/logtest"
	"github.com/ringbus/ringbus/internal/worker"
)

const alertRules = "../../deploy/alerts.yml"

func TestTheManualListsEachAlertAndEachUsesMetricsThatExist(t *testing.T) {
	t.Parallel()
	read := func(path string) string {
		text, err := os.ReadFile(path)
		must(t, err)
		return string(text)
	}
	rules, name := read(alertRules), regexp.MustCompile(`Ringbus[A-Z]\w+`)
	wantSame(t, "the alerts in the manual", name.FindAllString(read("../../docs/operations/monitoring.md"), -1), name.FindAllString(rules, -1))
	documented := metricName.FindAllString(read("../../docs/reference/worker.md"), -1) // another test compares those with a worker's
	for _, metric := range metricName.FindAllString(rules, -1) {
		if !slices.Contains(documented, metric) {
			t.Errorf("an alert uses %s, and no worker has that", metric)
		}
	}
}

// startPrometheus has a real Prometheus scrape some targets, and evaluate the rules with no "for". It returns its URL.
func startPrometheus(t *testing.T, program string, targets ...string) string {
	rules, err := os.ReadFile(alertRules)
	must(t, err)
	dir, log := t.TempDir(), &logtest.Buffer{}
	must(t, os.WriteFile(filepath.Join(dir, "alerts.yml"), regexp.MustCompile(`(?m)^ +for: .*\n`).ReplaceAll(rules, nil), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), fmt.Appendf(nil, `
global: {scrape_interval: 500ms, evaluation_interval: 500ms}
rule_files: [alerts.yml]
scrape_configs: [{job_name: any, static_configs: [{targets: ["%s"]}]}]`, strings.Join(targets, `", "`)), 0o600))
	address := unusedAddress(t)
	cmd := exec.CommandContext(t.Context(), program, "--web.listen-address", address)
	cmd.Dir, cmd.Stderr = dir, log
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test kills it
	eventually.True(t, "Prometheus has started", func() bool { return log.Has("ready to receive") || log.Has("level=error") })
	if log.Has("level=error") {
		t.Fatal(log)
	}
	return "http://" + address
}

func unusedAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", freePort)
	must(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

func awaitAlerts(t *testing.T, prometheus string, want ...string) {
	t.Helper()
	eventually.True(t, fmt.Sprint("the alerts are ", want), func() bool {
		var answer struct {
			Data struct {
				Groups []struct {
					Rules []struct{ Name, State, LastError string }
				}
			}
		}
		body, err := fetch(prometheus + "/api/v1/rules")
		must(t, err)
		must(t, json.Unmarshal(body, &answer))
		var firing []string
		for _, rule := range answer.Data.Groups[0].Rules {
			wantSame(t, "the error of "+rule.Name, rule.LastError, "")
			if rule.State == "firing" && rule.Name != "RingbusDeviceUnhealthy" { // that one depends on this machine
				firing = append(firing, strings.TrimPrefix(rule.Name, "Ringbus"))
			}
		}
		return slices.Equal(firing, want)
	})
}

func TestAlertsFireWhenAWorkerIsAbsent(t *testing.T) {
	program := os.Getenv("RINGBUS_TEST_PROMETHEUS")
	if program == "" || testing.Short() {
		t.Skip("set RINGBUS_TEST_PROMETHEUS to the program prometheus")
	}
	t.Parallel()
	o := newOperator(t, false)
	a, b := o.worker(twoStages, worker.Options{Stages: []string{"a"}}), o.worker(twoStages, worker.Options{Stages: []string{"b"}})
	prometheus := startPrometheus(t, program, strings.TrimPrefix(a.HTTPURL(), "http://"), strings.TrimPrefix(b.HTTPURL(), "http://"))
	eventually.True(t, "both workers have been scraped", func() bool {
		body, _ := fetch(prometheus + "/api/v1/query?query=ringbus_ready") // a failure has no series
		return strings.Count(string(body), "instance") == 2
	})
	awaitAlerts(t, prometheus)
	must(t, b.Close())
	awaitAlerts(t, prometheus, "WorkerDown", "PartitionWithoutOneOwner")
	must(t, a.Close())
	awaitAlerts(t, prometheus, "NoWorkers", "PipelineAbsent", "WorkerDown")
}

func TestAlertsFireWhenTimeIsHeldBackAndRecordsAreLateOrEarly(t *testing.T) {
	program := os.Getenv("RINGBUS_TEST_PROMETHEUS")
	if program == "" || testing.Short() {
		t.Skip("set RINGBUS_TEST_PROMETHEUS to the program prometheus")
	}
	t.Parallel()
	o := newOperator(t, false)
	w := o.worker(strings.Replace(withEventTime(oneStage), "1h", "1h, late: handle", 1)+"max_held: 4KiB", worker.Options{})
	prometheus := startPrometheus(t, program, strings.TrimPrefix(w.HTTPURL(), "http://"))
	o.sendAt("values.k", 0)
	awaitAlerts(t, prometheus, "TimeHeldBack")
	o.sendAt("values.k", append(slices.Repeat([]int{2}, 500), 0)...)
	awaitAlerts(t, prometheus, "RecordsLate", "RecordsEarly")
}
