package bench

import (
	"bytes"
	_ "embed" // for the template
	"errors"
	"fmt"
	"html/template"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/ringbus/ringbus/internal/worker"
)

// Report is the outcome of a run.
type Report struct {
	OK      bool     `json:"ok"` // no row failed; one may have missed its target
	Machine machine  `json:"machine"`
	Rounds  int      `json:"rounds"`
	Size    float64  `json:"size"`
	Rows    []result `json:"rows"`
}

// machine is where a run took place.
type machine struct {
	Processor string `json:"processor,omitempty"`
	Cores     int    `json:"cores"`
	GPU       string `json:"gpu,omitempty"`
	Go        string `json:"go"`
	Platform  string `json:"platform"`
}

func (m machine) String() string {
	parts := []string{fmt.Sprintf("%d cores", m.Cores), m.Processor, m.GPU, m.Platform, m.Go}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ", ")
}

// result is one row on one backend.
type result struct {
	Row      string         `json:"row"`
	Backend  worker.Backend `json:"backend"`
	Measure  string         `json:"measure"`
	Unit     string         `json:"unit"`
	Ringbus  workerFigure   `json:"ringbus,omitzero"`
	Baseline workerFigure   `json:"baseline,omitzero"`
	Ratio    spread         `json:"ratio,omitzero"` // of the two in each round
	Target   target         `json:"target,omitzero"`
	Verdict  verdict        `json:"verdict"`
	Note     string         `json:"note,omitempty"`

	plotted bool
}

// spread sums up a figure over the rounds.
type spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

// workerFigure is a worker's figure, and the CPU time that it took for each record.
type workerFigure struct {
	spread
	CPUNanos float64 `json:"cpu_ns_per_record,omitempty"`
}

// target bounds the median of a ratio or, in a row with no baseline, of Ringbus's figure.
type target struct {
	AtLeast float64 `json:"at_least,omitempty"`
	AtMost  float64 `json:"at_most,omitempty"`
	Aim     float64 `json:"aim,omitempty"`
}

type verdict string

const (
	met         verdict = "met"
	missed      verdict = "missed"
	noTarget    verdict = "no target"
	notMeasured verdict = "not measured"
	failed      verdict = "failed"
)

func (t target) judge(figure float64) verdict {
	switch {
	case t == target{}:
		return noTarget
	case figure >= t.AtLeast && (t.AtMost == 0 || figure <= t.AtMost):
		return met
	}
	return missed
}

func (t target) String() string {
	text := "-"
	if t.AtLeast > 0 {
		text = fmt.Sprint(">= ", t.AtLeast)
	} else if t.AtMost > 0 {
		text = fmt.Sprint("<= ", t.AtMost)
	}
	if t.Aim > 0 {
		text += fmt.Sprint(", aim ", t.Aim)
	}
	return text
}

// String returns the median, and the range if there is one.
func (s spread) String() string {
	if s.Min == s.Max {
		return rounded(s.Median)
	}
	return fmt.Sprintf("%s (%s-%s)", rounded(s.Median), rounded(s.Min), rounded(s.Max))
}

// rounded writes three digits of a figure.
func rounded(figure float64) string {
	if figure == 0 {
		return "-"
	}
	figure, _ = strconv.ParseFloat(strconv.FormatFloat(figure, 'e', 2, 64), 64) // so that 999.9 counts as thousands
	suffix := ""
	if figure >= 1e6 {
		figure, suffix = figure/1e6, "M"
	} else if figure >= 1e3 {
		figure, suffix = figure/1e3, "k"
	}
	return strconv.FormatFloat(figure, 'f', max(2-int(math.Floor(math.Log10(max(figure, 1)))), 0), 64) + suffix
}

// WriteTable prints the rows, and then their notes.
func (r *Report) WriteTable(w io.Writer) {
	fmt.Fprintf(w, "%s. Rounds: %d. Size: %v. Medians, with the least and the most.\n\n", r.Machine, r.Rounds, r.Size)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ROW\tBACKEND\tRINGBUS\tBASELINE\tUNIT\tRATIO\tTARGET\tVERDICT")
	var notes []string
	noted := map[string][]string{}
	for _, row := range r.Rows {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", row.Row, row.Backend, row.Ringbus, rounded(row.Baseline.Median), row.Unit, row.Ratio, row.Target, row.Verdict)
		if row.Note != "" {
			note := fmt.Sprintf("on %s: %s", row.Backend, row.Note)
			if noted[note] == nil {
				notes = append(notes, note)
			}
			noted[note] = append(noted[note], row.Row)
		}
	}
	_ = table.Flush() // there is nowhere left to report a failure to print
	for _, note := range notes {
		fmt.Fprintf(w, "\n%s %s\n", strings.Join(noted[note], ", "), note)
	}
}

//go:embed plot.svg.tmpl
var plotTemplate string

// The plot's measures, in pixels.
const (
	plotLeft, plotWidth = 400, 420 // of the bars' area
	plotTop, plotFoot   = 60, 50
	barPitch, rowGap    = 18, 10
)

type plot struct {
	Machine        string
	Bottom, Height int
	Ticks          []tick
	Bars           []bar
}

type tick struct {
	X     int
	Label string
}

// bar runs from a ratio of 1 to the median, on a logarithmic scale.
type bar struct {
	Title, Backend, Label string // only a row's first bar has a title
	Y, X, Width           int
	Min, Max, LabelX      int
	Target                int // 0 for none
}

// SavePlot draws the ratios of the rows that compare speeds, in an SVG file.
func (r *Report) SavePlot(path string) error {
	var rows []result
	low, high := -1.0, 1.0 // powers of two
	for _, row := range r.Rows {
		if row.plotted && row.Ratio.Min > 0 {
			rows = append(rows, row)
			low, high = min(low, math.Floor(math.Log2(row.Ratio.Min))), max(high, math.Ceil(math.Log2(max(row.Ratio.Max, row.Target.AtLeast))))
		}
	}
	if len(rows) == 0 {
		return errors.New("there is nothing to plot; measure a rate of the group light, heavy, models, event-time or durable")
	}
	x := func(ratio float64) int { return plotLeft + int(plotWidth*(math.Log2(ratio)-low)/(high-low)) }

	p := plot{Machine: r.Machine.String(), Bottom: plotTop}
	for power := low; power <= high; power++ {
		label := fmt.Sprint(math.Exp2(math.Abs(power)))
		if power < 0 {
			label = "1/" + label
		}
		p.Ticks = append(p.Ticks, tick{x(math.Exp2(power)), label})
	}
	for i, row := range rows {
		b := bar{Backend: string(row.Backend), Label: rounded(row.Ratio.Median), Min: x(row.Ratio.Min), Max: x(row.Ratio.Max)}
		if i == 0 || rows[i-1].Row != row.Row {
			b.Title, p.Bottom = row.Measure, p.Bottom+rowGap
		}
		if row.Target.AtLeast > 0 {
			b.Target = x(row.Target.AtLeast)
		}
		b.Y, b.X = p.Bottom, x(min(row.Ratio.Median, 1))
		b.Width, b.LabelX = x(max(row.Ratio.Median, 1))-b.X, max(b.Max, b.Target, x(1))
		p.Bars, p.Bottom = append(p.Bars, b), p.Bottom+barPitch
	}
	p.Height = p.Bottom + plotFoot
	var svg bytes.Buffer
	if err := template.Must(template.New("plot").Parse(plotTemplate)).Execute(&svg, p); err != nil {
		return err
	}
	return os.WriteFile(path, svg.Bytes(), 0o666)
}
