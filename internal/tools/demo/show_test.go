package demo

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/ringbus/ringbus/internal/worker"
)

// terminal returns what stays visible of a stream that has colours and redraws.
func terminal(stream string) string {
	stream = regexp.MustCompile(`\x1b\[\d+m`).ReplaceAllString(stream, "")
	var visible []string
	redraw := regexp.MustCompile(`^\x1b\[(\d+)F\x1b\[J`)
	for line := range strings.Lines(stream) {
		if match := redraw.FindStringSubmatch(line); match != nil {
			up, _ := strconv.Atoi(match[1])
			visible, line = visible[:len(visible)-up], line[len(match[0]):]
		}
		visible = append(visible, line)
	}
	return strings.Join(visible, "")
}

func TestAnimationLeavesEachLineOnce(t *testing.T) {
	if testing.Short() {
		t.Skip("it floods a pipeline")
	}
	var stream strings.Builder
	report, err := Run(t.Context(), Options{Backend: worker.Go, Length: 500 * time.Millisecond, Out: &stream, Animate: true, Colour: true})
	if err != nil {
		t.Fatal(err)
	}
	live := uint64(liveSteps*len(sensors) + 1)
	if report.Found != len(spikes) || report.FalseAlarms != 0 || report.Records.Dead != 1 || report.Records.In%historyLength != live%historyLength {
		t.Errorf("got %+v", report)
	}
	if frames := strings.Count(stream.String(), "°C"); frames < 2 {
		t.Errorf("the chart was drawn %d times", frames)
	}
	visible := terminal(stream.String())
	for text, want := range map[string]int{"Now live": 1, "▲ alert": len(spikes), "dead letter": 1, "°C": 1, "\x1b": 0} {
		if got := strings.Count(visible, text); got != want {
			t.Errorf("%q is visible %d times, want %d:\n%s", text, got, want, visible)
		}
	}
}

func TestChartFitsEightyColumns(t *testing.T) {
	s := screen{traces: map[string][]summary{}}
	for _, sensor := range sensors {
		for range 2 * chartWidth {
			s.plot(sensor.name, summary{Mean: sensor.at(spikeSwings).Value})
		}
		if row := s.row(sensor); utf8.RuneCountInString(row) > 80 {
			t.Errorf("too wide: %s", row)
		}
	}
}

// interrupter cancels a run when it prints some text.
type interrupter struct {
	at     string
	cancel context.CancelFunc
}

func (i interrupter) Write(p []byte) (int, error) {
	if strings.Contains(string(p), i.at) {
		i.cancel()
	}
	return len(p), nil
}

func TestInterruptReportsWhatWasDone(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	report, err := Run(ctx, Options{Backend: worker.Go, Length: time.Second, Out: interrupter{"Now live", cancel}})
	if err != nil || report.Planted != 0 || report.Records.In == 0 || report.Records.Dropped != 0 {
		t.Errorf("got %+v, %v", report, err)
	}
}

func TestCountsHaveCommas(t *testing.T) {
	for n, want := range map[int]string{0: "0", 999: "999", 1000: "1,000", 123456: "123,456", 1234567: "1,234,567"} {
		if got := withCommas(n); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
