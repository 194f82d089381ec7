package gpu_test

import (
	"testing"

	"github.com/ringbus/ringbus/gpu"
	"github.com/ringbus/ringbus/internal/testing/eventually"
)

func TestHealthAndMetricsAnswerWhileAFunctionHangs(t *testing.T) {
	a := accelerator(t)
	probe, values := compiled(t, a, "probe"), make([]int32, 100)
	succeed(t, failure(probe.Run(t.Context(), probing(gpu.InOut(values), 0, 1000))))
	must(gpu.Upload(t.Context(), a.Memory(), values))
	hang(t, a, probe)

	h := a.Health(t.Context())
	if r := h.Readings; h.Device != a.Name() || h.Score == nil || r.MemoryUsedBytes == nil || *r.MemoryUsedBytes == 0 || *r.MemoryUsedBytes > *r.MemoryTotalBytes {
		t.Errorf("its health is %+v", h)
	}
	if r := h.Readings; a.Type() == gpu.CPU && (r.PowerWatts != nil || r.CorrectedErrors != nil || r.Throttling != nil) {
		t.Errorf("the CPU invented %+v", r)
	}
	metrics := a.Metrics(t.Context())
	for name, want := range map[string]float64{
		"runs_total": 1, "failures_total": 0, "upload_bytes_total": 800, "download_bytes_total": 400, "buffers": 2,
		"memory_total_bytes": h.Readings.Metrics()["memory_total_bytes"],
	} {
		if got, present := metrics[name]; !present || got != want {
			t.Errorf("%s is %v in %v", name, got, metrics)
		}
	}
}

func TestAProfileShowsOnlyWhatWasMeasured(t *testing.T) {
	a := accelerator(t)
	probe, empty := compiled(t, a, "probe"), a.Profile()
	expectEqual(t, empty, gpu.Profile{Time: empty.Time})
	for range 20 {
		calls(t, probe)
	}
	p := a.Profile()
	if p.Runs != 20 || p.Function.P50 <= 0 || p.Latency.P50 < p.Function.P50 || p.UploadBytesPerSecond != nil || *p.DownloadBytesPerSecond <= 0 ||
		*p.BusyShare <= 0 || *p.BusyShare >= 1 || p.LatencyTrend == "" || p.Bottleneck == "" || len(p.Advice) == 0 {
		t.Errorf("the profile is %+v", p)
	}
}

func TestTheCPUsUtilisationNeedsTwoReadings(t *testing.T) {
	m := must(gpu.NewMonitor("cpu"))
	defer m.Close()
	expectEqual(t, m.Health(t.Context()).Readings.Utilization, nil)
	eventually.True(t, "there is a figure", func() bool { return m.Health(t.Context()).Readings.Utilization != nil })
}
