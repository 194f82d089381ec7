package bench

import (
	"bytes"
	"context"
	"encoding/xml"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/worker"
)

func TestMain(m *testing.M) {
	if len(os.Args) != 2 || os.Args[1] != "process" {
		os.Exit(m.Run())
	}
	if err := RunProcess(os.Stdin, os.Stdout, slog.Default()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func briefly(rows ...string) Options {
	return Options{
		Program: []string{os.Args[0], "process"}, Rows: rows, Backends: []string{"go"},
		Rounds: 1, Size: minSize, Log: slog.New(slog.DiscardHandler),
	}
}

// Between them these rows have every kind of trial, load and worker.
func TestRowsAreMeasured(t *testing.T) {
	if testing.Short() {
		t.Skip("slow; the script bench.txtar of cmd/worker measures one row")
	}
	t.Parallel()
	report, err := Run(t.Context(), briefly("light", "median", "heavy", "stages", "partitions-time", "bytes-memory", "overload", "durable", "failover", "recovery-keys",
		"event-time", "history-time"))
	if err != nil {
		t.Fatal(err)
	}
	if len(report.Rows) != 28 || !report.OK {
		t.Errorf("%d rows, and ok is %v", len(report.Rows), report.OK)
	}
	for _, r := range report.Rows {
		if r.Verdict == failed || runtime.GOOS == "linux" && (r.Ringbus.Median <= 0 || r.Ratio.Median <= 0 && r.Row != "failover" && r.Row != "recovery-keys") {
			t.Errorf("%+v", r)
		}
	}
}

func TestATurnFailsWithItsCause(t *testing.T) {
	t.Parallel()
	bed, err := newTestbed(t.Context(), briefly())
	if err != nil {
		t.Fatal(err)
	}
	defer bed.close()
	crash := newTrial(singles.relayed, baselineSpec(roleRelay), func(ctx context.Context, t *turn) sample {
		_ = t.worker().cmd.Process.Kill() // it is running
		t.failIf(t.results.await(ctx, math.MaxInt32))
		return sample{}
	})
	twoRounds := newTrial(singles.averaged, altering("alpha: 0.1", "alpha: 0.2"), func(ctx context.Context, t *turn) sample {
		t.feed(ctx, singles.keys)
		return sample{}
	})
	unsorted := func() load { // wants the results in time order, from a pipeline that holds nothing back
		d := disordered{keys: 2, held: 3}
		l := d.inArrivalOrder()
		l.check = d.inTimeOrder().check
		return l
	}
	for want, wrong := range map[string]*trial{
		"wrong result on means.s000: \"{\\\"time":      throughputTrial(singles.averaged, baselineSpec(roleRelay)),
		"wrong result on means.s000: message 0":        throughputTrial(singles.relayed, baselineSpec(roleByHand)),
		"wrong result on means.s000: a key's record 2": twoRounds,
		"the relay process ended":                      crash,
		"has no Ring-Hlc header":                       throughputTrial(singles.averaged, altering("stamp: true", "stamp: false")),
		"on means.s000: message 0 came back":           latencyTrial(1000, singles.relayed, baselineSpec(roleByHand)),
		"want the value":                               throughputTrial(unsorted, ewmaPipeline{readings: batches}.spec()),
		"did you mean ewma":                            throughputTrial(singles.averaged, altering("use: ewma", "use: ewm")),
	} {
		if _, err := bed.runTurn(t.Context(), wrong, worker.Go); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAGroupThatIsInterruptedHasNoResults(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	if results := lightRows().measure(ctx, &testbed{opts: briefly()}, []backend{{name: worker.Go}}); results != nil {
		t.Errorf("got %v", results)
	}
}

func altering(from, to string) processSpec {
	return ringbusSpec(strings.Replace(ewmaPipeline{readings: singles}.spec().Pipeline, from, to, 1))
}

func TestChecksRefuseWrongAndRepeatedResults(t *testing.T) {
	const first = `{"value":10,"mean":10}`
	for _, payload := range []string{``, `[]`, first + `,`, first + first, first + `,` + first, `[` + first, `{"value":10,"mean":NaN}`, `{"value":10,"mean":10`, `{"value":11,"mean":10}`} {
		if singles.averaged().check([]byte("means.s000"), []byte(payload), 1) == nil {
			t.Errorf("%s passed for a mean", payload)
		}
	}
	c := cases[query, match]{want: []match{{0, 7, 0.5}}, tolerance: 1e-5}
	for payload, want := range map[string]string{
		`[{"id":0,"index":8,"score":0.5}]`:                                "want",
		`[{"id":0,"index":7,"score":null}]`:                               "want",
		`[{"id":0,"index":7,"score":0.5},{"id":0,"index":7,"score":0.5}]`: "nothing that was sent",
	} {
		if err := c.check([]byte(payload), []int{0}, 1); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", payload, err)
		}
	}
}

func TestRecordsHaveTheSizesThatRowsName(t *testing.T) {
	for want, r := range map[int]readings{64: singles, 640: {records: 1, bytes: 640}} {
		if size := len(r.payloads()[0]); size != want {
			t.Errorf("a record has %d bytes, want %d", size, want)
		}
	}
}

// The ratio is taken in each round, so here it is 2 and not 3,000 ÷ 1,000.
func TestARowIsJudgedByTheMedianOfItsRatios(t *testing.T) {
	seriesOf := func(rates ...float64) *series {
		e := &series{trial: &trial{}}
		for _, r := range rates {
			e.samples = append(e.samples, sample{rate: r})
		}
		return e
	}
	var report Report
	for _, target := range []target{{AtLeast: 2, Aim: 4}, {AtLeast: 2.5}, {AtMost: 2}, {AtMost: 1.5}, {}} {
		r := rates("row", "a <b> ÷ c", &trial{}, &trial{}, targets{worker.Go: target})
		report.Rows = append(report.Rows, comparison{r, backend{name: worker.Go}, seriesOf(999.9, 3000, 4e6), seriesOf(1000, 1500, 1000)}.result(true))
	}
	var table bytes.Buffer
	report.WriteTable(&table)
	const figures = "row go 3.00k (1.00k-4.00M) 1.00k records/s 2.00 (1.00-4.00k) "
	want := figures + strings.Join([]string{">= 2, aim 4 met", ">= 2.5 missed", "<= 2 met", "<= 1.5 missed", "- no target"}, " "+figures)
	if got := strings.Join(strings.Fields(table.String()), " "); !strings.HasSuffix(got, want) {
		t.Errorf("the table is\n%s", &table)
	}

	var drawn struct {
		Bars []struct {
			Texts []string `xml:"text"`
		} `xml:"g"`
	}
	path := filepath.Join(t.TempDir(), "plot.svg")
	if err := report.SavePlot(path); err != nil {
		t.Fatal(err)
	}
	svg, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if err := xml.Unmarshal(svg, &drawn); err != nil || len(drawn.Bars) != 5 || fmt.Sprint(drawn.Bars[0].Texts) != "[a <b> ÷ c 2.00× go]" {
		t.Errorf("the plot holds %v, %v", drawn, err)
	}
}
