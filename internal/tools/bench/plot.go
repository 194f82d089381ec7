package bench

import (
	_ "embed" // for the template
	"errors"
	"fmt"
	"html/template"
	"io"
	"math"
)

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

// WritePlot draws the ratios of the rows that compare speeds, as SVG.
func (r *Report) WritePlot(w io.Writer) error {
	var rows []result
	low, high := -1.0, 1.0 // powers of two
	for _, row := range r.Rows {
		if row.plotted && row.Ratio.Min > 0 {
			rows = append(rows, row)
			low, high = min(low, math.Floor(math.Log2(row.Ratio.Min))), max(high, math.Ceil(math.Log2(max(row.Ratio.Max, row.Target.AtLeast))))
		}
	}
	if len(rows) == 0 {
		return errors.New("there is nothing to plot; measure a rate of the group light, heavy or durable")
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
	return template.Must(template.New("plot").Parse(plotTemplate)).Execute(w, p)
}
