package admin

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/state/snapshot"
)

func BenchmarkAMillionLines(b *testing.B) {
	p := planOf(b, "Mean float64; N int64", "")
	k := snapshot.Empty(p.Stages[0].Graph).Kernel("k")
	for i := range 1_000_000 {
		binary.LittleEndian.PutUint64(k.Add(fmt.Append(nil, "sensor-", i), snapshot.Never).State(), math.Float64bits(float64(i)/7))
	}
	for b.Loop() {
		began := time.Now()
		text := linesOf(k)
		written := time.Now()
		f, err := ReadFile(p, "f", strings.NewReader(text))
		must(b, err)
		b.ReportMetric(written.Sub(began).Seconds(), "write-s")
		b.ReportMetric(time.Since(written).Seconds(), "read-s")
		if !bytes.Equal(f.kernels["k"].State.Entries, k.State.Entries) {
			b.Fatal("the state has changed")
		}
	}
}
