package plant

import "github.com/ringbus/ringbus/ringkernel/ring"

type Score struct {
	Score float64 `json:"score"`
}

type Alert struct {
	Peak float64 `json:"peak"`
}

type peak struct{ Highest float64 }

//ring:kernel
type Rising struct {
	Above  float64 `json:"above"`
	Alerts ring.Out[Alert]
}

func (k *Rising) OnScore(c *ring.Context, s *peak, in *Score) {
	if in.Score > max(s.Highest, k.Above) {
		s.Highest = in.Score
		k.Alerts.Emit(c, Alert{Peak: in.Score})
	}
}
