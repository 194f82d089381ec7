package demo

import (
	"context"
	_ "embed" // for the pipeline
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/worker"
)

//go:embed demo.yaml
var pipeline []byte

const (
	historyLength = 1000 // readings of each sensor: one window of the kernel "score"
	historyBatch  = 500
	maxInFlight   = 50_000 // readings of history that the worker has yet to take

	liveSteps      = 250             // readings of each sensor
	catchUpTimeout = 8 * time.Second // the longest wait for the worker to catch up
)

// spikes names the sensor that is given an anomaly at a live step.
var spikes = map[int]string{40: "pump", 95: "boiler", 170: "turbine", 220: "pump"}

// garbledStep is when one sensor sends what is not a reading.
const garbledStep = 130

// Options configures the show.
type Options struct {
	Backend worker.Backend
	Length  time.Duration // of the live part; a fifth as much goes to the history before it
	Out     io.Writer
	Animate bool // Out is a terminal that can move its cursor
	Colour  bool
}

// Report is what the show measured.
type Report struct {
	Backend          worker.Backend `json:"backend"`
	Records          worker.Counts  `json:"records"`
	HistoryPerSecond float64        `json:"history_per_second"`
	Planted          int            `json:"anomalies_planted"`
	Found            int            `json:"anomalies_found"`
	FalseAlarms      int            `json:"false_alarms"`
}

type summary struct {
	Count     int
	Mean, Max float64
}

type alert struct{ Active bool }

// show is the state of one run. The feeder and the session's handlers share it under mu.
type show struct {
	session *Session
	noise   *rand.Rand

	mu         sync.Mutex
	screen     screen
	summarised int  // readings that summaries have accounted for
	live       bool // the history is over
	pending    map[string][]plantedSpike
	report     Report
}

type plantedSpike struct {
	value float64
	at    time.Time
}

// Run feeds generated sensors through stock kernels and prints the results as
// they arrive. If ctx ends first, it reports on what it got through.
func Run(ctx context.Context, opts Options) (Report, error) {
	p, err := plan.Parse("demo.yaml", pipeline, plan.Options{})
	if err != nil {
		return Report{}, err
	}
	s := &show{
		noise:   rand.New(rand.NewPCG(1, 1)),
		screen:  screen{Options: opts, traces: map[string][]summary{}},
		pending: map[string][]plantedSpike{},
	}
	s.screen.printIntro()
	if s.session, err = Open(ctx, p, opts.Backend); err != nil {
		return Report{}, err
	}
	s.report.Backend = s.session.Worker.Backend()
	s.screen.printf("Kernels run on the %s backend; NATS is embedded at %s.\n",
		s.screen.paint(bold, string(s.report.Backend)), s.session.Conn.ConnectedUrl())
	On(s.session, "summaries.*", s.onSummary)
	On(s.session, "alerts.*", s.onAlert)
	s.session.OnDead(s.onDead)

	err = s.replayHistory(ctx, opts.Length/5)
	if err == nil {
		err = s.feedLive(ctx, opts.Length/liveSteps)
	}
	if ctx.Err() != nil {
		err = nil
	}
	if err := errors.Join(err, s.session.Close()); err != nil {
		return Report{}, err
	}
	s.report.Records = s.session.Worker.Counts()
	s.screen.printReport(s.report)
	return s.report, nil
}

// replayHistory teaches the pipeline what is normal, as fast as it will learn.
// The rate counts until the last reading's summary is back.
func (s *show) replayHistory(ctx context.Context, length time.Duration) error {
	history := s.history()
	start, sent := time.Now(), 0
	for sent == 0 || time.Since(start) < length {
		for _, batch := range history {
			s.session.Fail(s.session.Conn.PublishMsg(batch))
			sent += historyBatch
		}
		if err := await(ctx, func() bool { return int(s.session.Worker.Counts().In) >= sent-maxInFlight }); err != nil {
			return err
		}
	}
	return await(ctx, func() bool { return s.goLive(sent, start) })
}

// history is encoded ahead, so that the feeder is not what the rate measures.
func (s *show) history() (messages []*nats.Msg) {
	for _, sensor := range sensors {
		readings := make([]reading, historyLength)
		for n := range readings {
			readings[n] = sensor.reading(n, s.noise)
		}
		for batch := range slices.Chunk(readings, historyBatch) {
			payload, err := json.Marshal(batch)
			s.session.Fail(err)
			messages = append(messages, &nats.Msg{Subject: sensor.subject(), Data: payload})
		}
	}
	return messages
}

// goLive ends the history if all of it has been summarised.
func (s *show) goLive(sent int, start time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.summarised < sent {
		return false
	}
	elapsed := time.Since(start)
	s.live = true
	s.report.HistoryPerSecond = float64(sent) / elapsed.Seconds()
	s.screen.printf("Learnt what is normal from %s readings of history in %.1f s.", withCommas(sent), elapsed.Seconds())
	s.screen.printf("Now live, with %d anomalies and one garbled message planted.\n", len(spikes))
	return true
}

func (s *show) feedLive(ctx context.Context, interval time.Duration) error {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for step := range liveSteps {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		for _, sensor := range sensors {
			next := sensor.reading(step, s.noise)
			if spikes[step] == sensor.name {
				next = s.plant(sensor)
			}
			Publish(s.session, sensor.subject(), next)
		}
		if step == garbledStep {
			Publish(s.session, "sensors.motor", map[string]string{"value": "offline"})
		}
	}
	return nil
}

func (s *show) plant(in sensor) reading {
	s.mu.Lock()
	defer s.mu.Unlock()
	spike := in.at(spikeSwings)
	s.pending[in.name] = append(s.pending[in.name], plantedSpike{spike.Value, time.Now()})
	s.report.Planted++
	return spike
}

func (s *show) onSummary(name string, period summary) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.summarised += period.Count
	if s.live {
		s.screen.plot(name, period)
	}
}

func (s *show) onAlert(name string, a alert) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !a.Active {
		return
	}
	label := s.screen.paint(red, "▲ alert")
	if len(s.pending[name]) == 0 {
		s.report.FalseAlarms++
		s.screen.printf("  %s        %-8s was given no anomaly", label, name)
		return
	}
	spike := s.pending[name][0]
	s.pending[name] = s.pending[name][1:]
	s.report.Found++
	s.screen.printf("  %s        %-8s jumped to %.1f; the alert was back in %.2f ms",
		label, name, spike.value, time.Since(spike.at).Seconds()*1000)
}

func (s *show) onDead(subject, reason string, payload []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.screen.printf("  %s  %s sent %s\n                 %s",
		s.screen.paint(yellow, "✗ dead letter"), subject, payload, s.screen.paint(dim, reason))
}

// await polls until done reports true.
func await(ctx context.Context, done func() bool) error {
	for deadline := time.Now().Add(catchUpTimeout); ctx.Err() == nil && !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("the pipeline did not catch up within %s", catchUpTimeout)
		}
	}
	return ctx.Err()
}

// sensor makes readings that drift around a level. Their noise is bounded, so
// only a planted spike is far enough from the mean to raise an alert.
type sensor struct {
	name, unit string
	level      float64
	swing      float64 // the amplitude of the drift
	period     int     // of the drift, in readings; it divides historyLength
}

var sensors = []sensor{
	{"boiler", "°C", 182, 3, 125},
	{"coolant", "l/min", 64, 2.5, 200},
	{"compressor", "bar", 7.5, 0.2, 50},
	{"motor", "A", 41, 1.5, 100},
	{"pump", "mm/s", 2.8, 0.3, 250},
	{"turbine", "Hz", 50, 0.2, 40},
}

// spikeSwings is the height of a planted anomaly: about eight standard deviations.
const spikeSwings = 6

type reading struct {
	Value float64 `json:"value"`
}

func (s sensor) subject() string { return "sensors." + s.name }

// reading returns the sensor's nth ordinary reading.
func (s sensor) reading(n int, noise *rand.Rand) reading {
	drift := math.Sin(2 * math.Pi * float64(n) / float64(s.period))
	return s.at(drift + 0.4*(noise.Float64()-0.5))
}

// at returns a reading that is some swings away from the level, to three decimals.
func (s sensor) at(swings float64) reading {
	return reading{math.Round((s.level+s.swing*swings)*1000) / 1000}
}
