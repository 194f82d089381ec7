package fraud

import (
	"math"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

type Payment struct {
	Amount   float64   `json:"amount"`
	Merchant ring.Text `json:"merchant,omitempty"`
}

type Merchant struct {
	DisputeRate float64 `json:"dispute_rate"`
}

// Row has a field for each of the model's features, by the names that it was trained with.
type Row struct {
	Amount      float64 `json:"amount"`
	RecentCount int64   `json:"recent_count"`
	DaySum      float64 `json:"day_sum"`
	VersusMean  float64 `json:"versus_mean"`
	DisputeRate float64 `json:"dispute_rate"`
}

type card struct{ Payments ring.Trailing }

// Features describes each payment by its card's earlier ones, and by its merchant.
//
//ring:kernel
type Features struct {
	Merchants ring.Lookup[Merchant]
	Rows      ring.Out[Row]
}

func (k *Features) OnPayment(c *ring.Context, s *card, in *Payment) {
	recent, day := s.Payments.Last(c.Now(), 10*ring.Minute), s.Payments.Last(c.Now(), 24*ring.Hour)
	row := Row{in.Amount, recent.Count, day.Sum, math.NaN(), math.NaN()} // NaN is a missing value, to the model
	if day.Mean > 0 {
		row.VersusMean = in.Amount / day.Mean
	}
	if merchant, found := k.Merchants.Get(in.Merchant); found {
		row.DisputeRate = merchant.DisputeRate
	}
	k.Rows.Emit(c, row)
	s.Payments.Add(c.Now(), 24*ring.Hour, in.Amount)
}
