package fraud

import (
	"math"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

type Payment struct {
	Amount float64 `json:"amount"`
}

// Row has a field for each of the model's features, by the names that it was trained with.
type Row struct {
	Amount      float64 `json:"amount"`
	RecentCount int64   `json:"recent_count"`
	DaySum      float64 `json:"day_sum"`
	VersusMean  float64 `json:"versus_mean"`
}

type card struct{ Payments ring.Trailing }

// Features describes each payment by its card's earlier ones.
//
//ring:kernel
type Features struct{ Rows ring.Out[Row] }

func (k *Features) OnPayment(c *ring.Context, s *card, in *Payment) {
	recent, day := s.Payments.Last(c.Now(), 10*ring.Minute), s.Payments.Last(c.Now(), 24*ring.Hour)
	versusMean := math.NaN() // a missing value, to the model
	if day.Mean > 0 {
		versusMean = in.Amount / day.Mean
	}
	k.Rows.Emit(c, Row{in.Amount, recent.Count, day.Sum, versusMean})
	s.Payments.Add(c.Now(), 24*ring.Hour, in.Amount)
}
