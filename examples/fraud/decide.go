package fraud

import "github.com/ringbus/ringbus/ringkernel/ring"

type Score struct {
	Prediction float64 `json:"prediction"`

	// The model gives no such fields, so they pass through from the Row.
	Amount float64 `json:"amount"`
	DaySum float64 `json:"day_sum"`
}

type Decision struct {
	Approved bool    `json:"approved"`
	Risk     float64 `json:"risk"`
	Total    float64 `json:"total"` // of the card's payments in the last day, with this one
}

// Decide declines a payment whose expected loss is too high.
//
//ring:kernel
type Decide struct {
	MaxLoss   float64 `json:"max_loss" ring:"min=0"`
	Decisions ring.Out[Decision]
}

func (k *Decide) OnScore(c *ring.Context, in *Score) {
	k.Decisions.Emit(c, Decision{Approved: in.Prediction*in.Amount <= k.MaxLoss, Risk: in.Prediction, Total: in.DaySum + in.Amount})
}
