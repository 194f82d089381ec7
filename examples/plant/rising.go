package plant

import "github.com/ringbus/ringbus/ringkernel/ring"

type Score struct {
	Score float64 `json:"score"`
}

type Alert struct {
	Peak float64 `json:"peak"`
}

type peak struct{ Highest float64 }

// Rising reports each spike in a sensor's score.
//
//ring:kernel
type Rising struct {
	Above  float64         `json:"above"` // a parameter
	Clear  float64         `json:"clear" ring:"default=0.99"`
	Alerts ring.Out[Alert] // an output port
}

func (k *Rising) OnScore(c *ring.Context, s *peak, in *Score) {
	if in.Score < k.Clear { // the spike is over
		s.Highest = 0
	}
	if in.Score > max(s.Highest, k.Above) {
		s.Highest = in.Score
		k.Alerts.Emit(c, Alert{Peak: in.Score})
	}
}
