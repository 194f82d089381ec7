package durable

import (
	"sync"

	"github.com/ringbus/ringbus/internal/natsx/streamreader"
	"github.com/ringbus/ringbus/internal/transport"
)

// Stats gives as the lag what the partition has yet to read in the log, and what it has yet to copy there from users' streams.
func (s *logSource) Stats() transport.Stats {
	lag, known := s.entries.unread.Read()
	imports := s.journal.store.imports
	for in, st := range imports.all {
		if st == s.journal.claim.Stage && s.journal.claim.Index == 0 {
			uncopied, counted := imports.uncopied.of(in.Topic).Read()
			lag, known = lag+uncopied, known && counted
		}
	}
	return transport.Stats{Lag: lag, LagUnknown: !known}
}

// importGauges holds a gauge for each imported topic. The zero value is ready to use.
type importGauges struct{ byTopic sync.Map }

func (g *importGauges) of(topic string) *streamreader.Gauge {
	gauge, _ := g.byTopic.LoadOrStore(topic, new(streamreader.Gauge))
	return gauge.(*streamreader.Gauge)
}
