package worker

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ringbus/ringbus/gpu"
)

// ScrapeDevice returns the metrics of a device that this machine need not have.
func ScrapeDevice(t *testing.T, health gpu.Health) []byte {
	registry, answer := prometheus.NewRegistry(), httptest.NewRecorder()
	prometheus.WrapRegistererWith(prometheus.Labels{"pipeline": "any"}, registry).MustRegister(
		prometheus.CollectorFunc(func(to chan<- prometheus.Metric) { collectDevice(health, to) }))
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
	return answer.Body.Bytes()
}
