package main

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/testing/eventually"
)

const wideTables = `
name: wide
topics:
  a: {subject: a}
  b: {subject: b}
  c: {subject: c}
  d: {subject: d}
  e: {subject: e}
  rows: {subject: "rows.{key}"}
  matches: {reply: true}
  best: {reply: true}
  dots: {reply: true}
  live: {reply: true}
kernels:
  search:  {use: search, subscribes: a, publishes: matches, tables: {vectors: t.npy}, params: {k: 1}}
  nearest: {use: nearest, subscribes: b, publishes: best, tables: {vectors: {file: t.csv, header: true}}}
  own:     {use: "./k.go:Dots", subscribes: c, publishes: dots, tables: {text: {file: t.csv, header: true}, binary: t.npy, weights: flat.npy, list: flat.npy}}
  single:  {use: nearest, subscribes: e, publishes: best, tables: {vectors: flat.npy}}
  follows: {use: search, subscribes: d, publishes: live, tables: {vectors: {topic: rows}}, params: {k: 1}}
`

const dotsKernel = `package k

import "github.com/ringbus/ringbus/ringkernel/ring"

type In struct{ Vector [1536]float32 }

type Out struct{ Sum float64 }

//ring:kernel
type Dots struct {
	Text, Binary, Weights, List ring.Table[float32]

	Out ring.Out[Out]
}

func (k *Dots) OnIn(c *ring.Context, in *In) {
	k.Out.Emit(c, Out{k.Text.Dot(1, &in.Vector) + k.Binary.Dot(1, &in.Vector) + k.Weights.Dot(0, &in.Vector) + float64(k.List.At(1535, 0))})
}
`

// Row 1 differs from row 0 only in its last column. The files are as pandas and NumPy write them by default.
// The array of one dimension is a row for Dot and nearest, and otherwise a column.
func TestTablesOf1536Columns(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const columns = 1536
	var names [columns]int
	var rows [2][columns]float64
	for i := range names {
		names[i] = i
	}
	rows[0][0], rows[1][columns-1] = 1, 2
	cells := func(row any) string { return strings.ReplaceAll(strings.Trim(fmt.Sprint(row), "[]"), " ", ",") }
	npy := func(shape string, array any) string {
		header := fmt.Appendf(nil, "\x93NUMPY\x01\x00\x76\x00%-117s\n", "{'descr': '<f8', 'fortran_order': False, 'shape': "+shape+", }")
		file, err := binary.Append(header, binary.LittleEndian, array)
		must(t, err)
		return string(file)
	}
	file := writeFile(t, "p.yaml", wideTables)
	for name, content := range map[string]string{
		"k.go": dotsKernel, "t.npy": npy("(2, 1536)", rows), "flat.npy": npy("(1536,)", rows[1]),
		"t.csv": "," + cells(names) + "\n0," + cells(rows[0]) + "\n1," + cells(rows[1]) + "\n",
	} {
		saveText(t, filepath.Join(filepath.Dir(file), name), content)
	}
	s := serveSecured(t, "")
	start(t, workerCommand(file, "--server", s.url()))
	client := s.client()
	query, err := json.Marshal(map[string]any{"vector": rows[1]})
	must(t, err)
	answer := func(subject string) string {
		m, err := client.Request(subject, query, timeout)
		must(t, err)
		return string(m.Data)
	}
	for subject, want := range map[string]string{"a": `{"indexes":[1],"scores":[1]}`, "b": `{"index":1,"score":1}`, "c": `:14}`, "e": `{"index":0,"score":1}`} {
		if got := answer(subject); !strings.HasSuffix(got, want) {
			t.Errorf("%s gives %s, want %s", subject, got, want)
		}
	}
	must(t, client.Publish("rows.last", query))
	eventually.True(t, "the row is found", func() bool { return answer("d") == `{"indexes":[0],"scores":[1],"keys":["last"]}` })
}

func TestAReloadToAnEmptyBandIsRefused(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const pipeline = `{name: band, topics: {in: {subject: in}, out: {subject: out}},
  kernels: {k: {use: spectrum, subscribes: in, publishes: out, params: {min_hz: 10, max_hz: 20}}}}`
	s, file := serveSecured(t, ""), writeFile(t, "p.yaml", pipeline)
	start(t, workerCommand(file, "--backend", "go", "--server", s.url()))
	saveText(t, file, strings.Replace(pipeline, "10", "30", 1))
	runCtl(t, s.url(), "reload --pipeline band", 1, "min_hz is 30, which is above max_hz, 20")
}
