package durable_test

// The stored pipelines in testdata were made by this code, and must replay under it. So it never changes.

import "github.com/ringbus/ringbus/ringkernel/ring"

type MeterReading struct {
	Litres int64 `json:"litres"`
}

type MeterUse struct {
	Count int64  `json:"count"`
	Total int64  `json:"total"`
	Clock uint64 `json:"clock"`
}

type MeterPeriod struct {
	Readings int64 `json:"readings"`
}

type MeterBill struct {
	Count  int64     `json:"count"`
	Mean   float64   `json:"mean"`
	First  ring.Text `json:"first"`
	Recent [3]int32  `json:"recent"`
}

type meterState struct {
	Use      MeterUse
	Readings int64
}

//ring:kernel
type Meter struct {
	Uses    ring.Out[MeterUse]
	Periods ring.Out[MeterPeriod]
}

func (k *Meter) OnReading(c *ring.Context, s *meterState, in *MeterReading) {
	if in.Litres < 0 {
		c.Fail("the meter ran backwards")
		return
	}
	s.Readings++
	s.Use = MeterUse{Count: s.Use.Count + 1, Total: s.Use.Total + in.Litres, Clock: s.Use.Clock*31 + c.Stamp() + uint64(c.Now())}
	k.Uses.Emit(c, s.Use)
}

func (k *Meter) Tick(c *ring.Context, s *meterState) {
	if s.Readings > 0 {
		k.Periods.Emit(c, MeterPeriod{Readings: s.Readings})
		s.Readings = 0
	}
}

//ring:kernel
type Biller struct {
	Bills ring.Out[MeterBill]
}

func (k *Biller) OnUse(c *ring.Context, s *MeterBill, in *MeterUse) {
	if s.Count == 0 {
		s.First = c.Key()
	}
	s.Recent[s.Count%3] = int32(in.Total)
	s.Count++
	s.Mean += (float64(in.Total) - s.Mean) / float64(s.Count)
	k.Bills.Emit(c, *s)
}
