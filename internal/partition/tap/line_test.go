package tap

import (
	"encoding/json"
	"math"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/record/schema"
)

func view(names ...string) point {
	record := &schema.Type{Kind: schema.Struct, Size: 2}
	for _, name := range names {
		record.Fields = append(record.Fields, schema.Field{Name: name, Type: schema.Scalar(schema.Uint8)})
	}
	return newPoint(plan.TapPoint{Topic: "in", Record: record, Deleted: &schema.Field{Offset: 1}})
}

func TestALineIsOneJSONObjectWithinItsBound(t *testing.T) {
	const key = "a\"\n\x1b{"
	for _, c := range []struct {
		views  []point
		record []byte
		want   string
	}{
		{[]point{view()}, []byte{7, 0}, `"payload":{}}`},
		{[]point{view(), view("a"), view(), view("b", "c")}, []byte{7, 0}, `"payload":{"a":7,"b":7,"c":7}}`},
		{[]point{view("a")}, []byte{0, 1}, `"seq":9,"deleted":true}`},
		{[]point{view(strings.Repeat("a", 200))}, []byte{7, 0}, `"error":"its 206 bytes of JSON are too many to show; a line has at most 250"}`},
	} {
		tap := &Tap{MaxLineBytes: 250}
		l := newLine(tap, "main", 3)
		l.begin(&c.views[0], &executor.Result{Key: []byte(key), Now: 1500}, 9)
		for i := range c.views {
			l.addFields(&c.views[i], c.record)
		}
		l.send()
		var got Record
		line := tap.Take(math.MaxInt)
		if err := json.Unmarshal(line, &got); err != nil || got.Key != key || got.Time.UnixNano() != 1500 || got.Partition != 3 || !strings.HasSuffix(string(line), c.want+"\n") {
			t.Errorf("got %s (%v), want %s", line, err, c.want)
		}
	}
}

func TestRecordsThatAreTooLongToShowAreEncodedNoFasterThanOthers(t *testing.T) {
	const recordBytes, records = 10_000, 100
	tap, p := &Tap{MaxBytes: 4 * recordBytes, MaxLineBytes: recordBytes / 2}, view(strings.Repeat("a", recordBytes))
	l := newLine(tap, "main", 0)
	for range records {
		l.begin(&p, &executor.Result{}, 0)
		l.addFields(&p, []byte{7, 0})
		l.send()
		tap.Take(tap.MaxLineBytes)
	}
	if encoded := records - tap.Dropped(); encoded < records/2 || encoded > records/2+4 {
		t.Errorf("%d of %d records were encoded, with room for half a record after each", encoded, records)
	}
}
