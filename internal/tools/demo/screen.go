package demo

import (
	"fmt"
	"strconv"
	"strings"
)

// A style is an ANSI graphic rendition.
type style string

const (
	bold   style = "1"
	dim    style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
	cyan   style = "36"
)

// screen prints lines above a chart of the sensors. On a terminal it redraws
// the chart in place; elsewhere the chart appears once, when it is complete.
type screen struct {
	Options
	drawn   int // lines of the chart that the next write replaces
	plotted int
	traces  map[string][]summary
}

// chartWidth keeps a row within 80 columns: one that wrapped could not be redrawn.
const chartWidth = 50

func (s *screen) paint(st style, text string) string {
	if !s.Colour {
		return text
	}
	return "\x1b[" + string(st) + "m" + text + "\x1b[0m"
}

func (s *screen) printf(format string, args ...any) {
	s.write(fmt.Sprintf(format, args...)+"\n", s.Animate)
}

func (s *screen) printIntro() {
	s.printf("%s: %d sensors, through NATS and three kernels, and back.\n", s.paint(bold, "Ringbus"), len(sensors))
	s.printf("  sensors.* ─┬─► %s ─► %s ─► alerts.*", s.paint(cyan, "gaussian"), s.paint(cyan, "threshold"))
	s.printf("             └─► %s ────────────────► summaries.*\n", s.paint(cyan, "window"))
}

func (s *screen) printReport(r Report) {
	s.freeze()
	verdict := green
	if r.Found != r.Planted || r.FalseAlarms > 0 {
		verdict = red
	}
	s.printf("\n  anomalies   %s", s.paint(verdict,
		fmt.Sprintf("%d of %d found, %d false alarms", r.Found, r.Planted, r.FalseAlarms)))
	s.printf("  records     %s in, %s out, %s dead, %s dropped",
		withCommas(r.Records.In), withCommas(r.Records.Out), withCommas(r.Records.Dead), withCommas(r.Records.Dropped))
	if r.HistoryPerSecond > 0 {
		s.printf("  history     %s readings a second, in messages of %d", withCommas(int(r.HistoryPerSecond)), historyBatch)
	}
	s.printf("\nNext, a kernel of your own: %s", s.paint(bold, "worker run examples/plant/plant.yaml"))
}

// withCommas writes a count with commas between its thousands.
func withCommas[Count int | uint64](n Count) string {
	text := strconv.FormatUint(uint64(n), 10)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// plot adds one period of a sensor to the chart, and redraws it when each has had its turn.
func (s *screen) plot(name string, period summary) {
	older := s.traces[name]
	s.traces[name] = append(older[max(0, len(older)+1-chartWidth):], period)
	if s.plotted++; s.Animate && s.plotted%len(sensors) == 0 {
		s.write("", true)
	}
}

// freeze leaves the chart as it stands; later lines go below it.
func (s *screen) freeze() {
	s.write("", true)
	s.drawn = 0
	clear(s.traces)
}

// write makes a single call to Out, so that a terminal does not flicker.
func (s *screen) write(text string, withChart bool) {
	if s.drawn > 0 {
		text = "\x1b[" + strconv.Itoa(s.drawn) + "F\x1b[J" + text
	}
	s.drawn = 0
	if withChart && len(s.traces) > 0 {
		text += "\n"
		for _, sensor := range sensors {
			text += s.row(sensor)
		}
		s.drawn = 1 + len(sensors)
	}
	fmt.Fprint(s.Out, text)
}

func (s *screen) row(of sensor) string {
	bars := []rune("▁▂▃▄▅▆▇")
	trace := s.traces[of.name]
	var line strings.Builder
	mean := of.level
	for _, period := range trace {
		mean = period.Mean
		if period.Max > of.at(spikeSwings/2).Value {
			line.WriteString(s.paint(red, "█"))
			continue
		}
		height := int(((mean-of.level)/of.swing + 1) / 2 * float64(len(bars)-1))
		line.WriteString(s.paint(cyan, string(bars[min(max(height, 0), len(bars)-2)])))
	}
	padding := strings.Repeat(" ", chartWidth-len(trace))
	return fmt.Sprintf("  %-10s  %s%s  %6.2f %s\n", of.name, line.String(), padding, mean, s.paint(dim, of.unit))
}
