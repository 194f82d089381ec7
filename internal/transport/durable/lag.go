package durable

import (
	"sync"

	"github.com/ringbus/ringbus/internal/natsx/streamreader"
)

// importGauges holds a gauge for each imported topic. The zero value is ready to use.
type importGauges struct{ byTopic sync.Map }

func (g *importGauges) of(topic string) *streamreader.Gauge {
	gauge, _ := g.byTopic.LoadOrStore(topic, new(streamreader.Gauge))
	return gauge.(*streamreader.Gauge)
}
