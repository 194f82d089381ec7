package bench

import "testing"

func TestProtobufRowsAreMeasured(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	t.Parallel()
	report, err := Run(t.Context(), briefly("codecs"))
	if err != nil {
		t.Fatal(err)
	}
	if len(report.Rows) != 2 || !report.OK {
		t.Errorf("%+v", report.Rows)
	}
}
