package fraud

import "github.com/ringbus/ringbus/ringkernel/ring"

type Score struct {
	Prediction float64 `json:"prediction"`
	Amount     float64 `json:"amount"` // the model gives no such field, so it passes through from the Row
}

type Decision struct {
	Approved bool    `json:"approved"`
	Risk     float64 `json:"risk"`
}

// Decide declines a payment whose expected loss is too high.
//
//ring:kernel
type Decide struct {
	MaxLoss   float64 `json:"max_loss" ring:"min=0"`
	Decisions ring.Out[Decision]
}

func (k *Decide) OnScore(c *ring.Context, in *Score) {
	k.Decisions.Emit(c, Decision{Approved: in.Prediction*in.Amount <= k.MaxLoss, Risk: in.Prediction})
}
