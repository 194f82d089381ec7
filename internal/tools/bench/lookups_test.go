package bench

import "testing"

func TestLookupRowsAreMeasured(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	t.Parallel()
	report, err := Run(t.Context(), briefly("lookup", "lookup-load-durable"))
	if err != nil {
		t.Fatal(err)
	}
	if len(report.Rows) != 2 || !report.OK || report.Rows[0].Ratio.Median <= 0 || report.Rows[1].Ratio.Median <= 0 {
		t.Errorf("%+v", report.Rows)
	}
}
