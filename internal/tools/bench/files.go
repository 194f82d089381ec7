package bench

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/transport/file"
	"github.com/ringbus/ringbus/internal/worker"
)

const (
	fileRecords = 3e6 // at size 1
	resultsFile = "results.jsonl"

	memoryInterval = 10 * time.Millisecond
)

// fileRows measure worker run --input, on the readings and the kernel of the row batch.
func fileRows(size float64) group {
	records, batched := int(fileRecords*size), ewmaPipeline{readings: batches}.throughputTrial()
	jsonLines := readingsFile{"readings.jsonl", "", `{"key":"s%03d","time":"2030-01-01T00:00:00.000Z","unit":"degC","value":%.3f}` + "\n"}
	csv := readingsFile{"readings.csv", "key,time,unit,value\n", "s%03d,2030-01-01T00:00:00.000Z,degC,%.3f\n"}
	return group{name: "files", rows: []row{
		rates("file-jsonl", "batch's readings from a JSON Lines file to a file ÷ batch", jsonLines.trial(records, false), batched, onCPUs(target{AtLeast: 1})),
		rates("file-csv", "The same from a CSV file ÷ batch", csv.trial(records, false), batched, onCPUs(target{AtLeast: 1})),
		compare("file-memory", fmt.Sprintf("Peak memory for a file of %s lines ÷ a tenth of them", rounded(float64(records))), "MiB",
			mebibytes, jsonLines.trial(records, true), jsonLines.trial(records/10, true), onCPUs(target{AtMost: 1.2})),
	}}
}

// readingsFile is a file of readings, for each key in turn.
type readingsFile struct {
	name, header string
	line         string // a format for a key's number and a value
}

func (f readingsFile) trial(records int, watchesMemory bool) *trial {
	return &trial{
		name: f.name, newLoad: batches.averaged, spec: ewmaPipeline{readings: batches}.spec(), startsWorker: true,
		run: func(ctx context.Context, t *turn) (s sample) {
			t.spec.Input = f.name
			t.failIf(os.WriteFile(t.path(pipelineFile), []byte(t.spec.Pipeline), 0o600))
			for _, lines := range []int{0, records} { // the first run compiles the kernels
				t.failIf(f.write(t.path(f.name), lines))
				s = runOnFile(ctx, t, lines, watchesMemory)
				t.failIf(checkResultsFile(t.path(resultsFile), lines))
				// ext4 writes a file back as it is closed if it has replaced another, and that would be timed.
				t.failIf(errors.Join(os.Remove(t.path(f.name)), os.Remove(t.path(resultsFile))))
			}
			return s
		},
	}
}

func (f readingsFile) write(path string, records int) error {
	out, err := os.Create(path)
	if err != nil {
		return err
	}
	text := bufio.NewWriter(out)
	fmt.Fprint(text, f.header)
	for i := range records {
		fmt.Fprintf(text, f.line, i%batches.keys, readingAt(i%payloadCount, 0))
	}
	return errors.Join(text.Flush(), out.Sync(), out.Close()) // so that writing it back is not timed
}

// runOnFile times a process from its start until it has closed its results. Watching its memory takes time, so that gives no rate.
func runOnFile(ctx context.Context, t *turn, records int, watchesMemory bool) (s sample) {
	began := time.Now()
	if t.startWorker(ctx); ctx.Err() != nil {
		return s
	}
	for p := t.worker(); watchesMemory && ctx.Err() == nil; time.Sleep(memoryInterval) {
		if s.mebibytes = max(s.mebibytes, p.usage().mebibytes); len(p.reports) > 0 {
			break
		}
	}
	_, err := t.worker().receive(ctx, startTimeout)
	if t.failIf(err); !watchesMemory {
		s.rate = float64(records) / time.Since(began).Seconds()
	}
	return s
}

func checkResultsFile(path string, records int) error {
	results, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = results.Close() }() // it was only read
	averages, lines, n := make([]average, batches.keys), bufio.NewScanner(results), 0
	for ; lines.Scan(); n++ {
		key := n % batches.keys
		payload, found := bytes.CutPrefix(lines.Bytes(), []byte(`{"subject":"`+meanPrefix+strconv.Itoa(1000 + key)[1:]+`","payload":`))
		if !found {
			return fmt.Errorf("result %d is %.100s, and not of key %d", n, lines.Bytes(), key)
		}
		check := func(got valueAndMean) error { return averages[key].check(got, readingAt(n%payloadCount, 0)) }
		if err := eachMean(bytes.TrimSuffix(payload, []byte("}")), check); err != nil {
			return err
		}
	}
	if n != records {
		return errors.Join(lines.Err(), fmt.Errorf("%d records gave %d results", records, n))
	}
	return nil
}

// runRingbusOnFile does what worker run --input does. It reports at its start and at its end.
func runRingbusOnFile(ctx context.Context, p processSpec, report func(processReport), log *slog.Logger) error {
	report(processReport{})
	pipeline, err := plan.LoadForFiles(filepath.Join(p.Dir, pipelineFile), plan.Options{})
	if err != nil {
		return err
	}
	results, err := os.Create(filepath.Join(p.Dir, resultsFile))
	if err != nil {
		return err
	}
	run, err := file.New(file.Options{
		Plan: pipeline, Inputs: []file.Input{{Topic: pipeline.InputTopics()[0], Path: filepath.Join(p.Dir, p.Input)}}, Results: results,
		DeadLetter: func(l file.DeadLetter) error { return errors.New(l.Reason) },
	})
	if err == nil {
		err = worker.RunFiles(ctx, run, worker.Options{Backend: p.Backend, Log: log})
	}
	if err = errors.Join(err, results.Close()); err != nil {
		return err
	}
	report(processReport{})
	<-ctx.Done()
	return nil
}
