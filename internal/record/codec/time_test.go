package codec

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/ringbus/ringbus/ringkernel/ring"
)

// timeFormatOf takes settings like "unit=s|zone=UTC".
func timeFormatOf(settings string) (f TimeFormat) {
	for setting := range strings.FieldsFuncSeq(settings, func(r rune) bool { return r == '|' }) {
		key, value, _ := strings.Cut(setting, "=")
		must(0, f.Set(key, value))
	}
	return f
}

func showTime(v one[ring.Time]) string { return timeIn(bytesOf(&v)).Format(time.RFC3339Nano) }

func TestTimeFormats(t *testing.T) {
	const noUnit, noZone, noMatch = `out_of_range: field "value": "`, `wrong_type: field "value": "`, `wrong_type: field "value" is "`
	for settings, values := range map[string]map[string]string{
		"": {
			`"240131093000"`: noUnit + `240131093000" is no Unix time from 2000 to 2100; declare the unit`, `20240131`: noUnit, `45322.4`: noUnit, `19754`: noUnit,
			`0`: noUnit, `-1714557600`: noUnit, `946684799`: noUnit, `946684799999.5`: noUnit, `4102444801`: noUnit, `20240131093000`: noUnit,
			`946684800`: "2000-01-01T00:00:00Z", `4102444799999999`: "2099-12-31T23:59:59.999999Z",
			`"2024-07-01T09:30:00"`: noZone + `2024-07-01T09:30:00" has no zone`, `"2024-07-01"`: noZone, `"2024-07-01 09:30"`: noZone,
			`"2024-01-31 09:30+01:00"`: "2024-01-31T08:30:00Z", `"2024-01-31T09:30Z"`: "2024-01-31T09:30:00Z",
			`"2024-01-31T09:30.5Z"`: noMatch, `"2024-01-31T09Z"`: noMatch, `"2024-01-31T09:30:Z"`: noMatch, `"2024-00-10T09:30Z"`: noMatch,
		},
		"unit=d":  {`19754`: "2024-02-01T00:00:00Z", `"19754"`: "2024-02-01T00:00:00Z", `19754.4`: "2024-02-01T09:36:00Z", `-0.25`: "1969-12-31T18:00:00Z", `1714557600`: "out_of_range", `1714557600.5`: "out_of_range"},
		"unit=s":  {`0`: "1970-01-01T00:00:00Z", `-1.5`: "1969-12-31T23:59:58.5Z", `1714557600250`: "out_of_range", `"2024-01-31T09:30Z"`: "2024-01-31T09:30:00Z"},
		"unit=ms": {`1500.25`: "1970-01-01T00:00:01.50025Z", `-62135596800`: "1968-01-12T20:06:43.2Z"},
		"unit=us": {`1.5`: "1970-01-01T00:00:00.0000015Z"},
		"unit=ns": {`7.9`: "1970-01-01T00:00:00.000000007Z"},
		"zone=Europe/Berlin": {
			`"2024-07-01T09:30:00"`: "2024-07-01T07:30:00Z", `"2024-01-31 09:30"`: "2024-01-31T08:30:00Z", `"2024-07-01"`: "2024-06-30T22:00:00Z",
			`"2024-07-01T09:30:00Z"`: "2024-07-01T09:30:00Z", `1714557600`: "2024-05-01T10:00:00Z",
			`"2024-03-31T01:59:59.5"`: "2024-03-31T00:59:59.5Z", `"2024-03-31T02:00:00"`: noUnit + `2024-03-31T02:00:00" does not exist in Europe/Berlin`, `"2024-03-31T03:00:00"`: "2024-03-31T01:00:00Z",
			`"2024-10-27T01:59:59"`: "2024-10-26T23:59:59Z", `"2024-10-27T02:00:00"`: noUnit + `2024-10-27T02:00:00" is ambiguous in Europe/Berlin`, `"2024-10-27T03:00:00"`: "2024-10-27T02:00:00Z",
		},
		"zone=America/Havana":                     {`"2024-03-10"`: "2024-03-10T05:00:00Z", `"2024-11-03"`: "2024-11-03T04:00:00Z"}, // its clocks change at midnight
		"zone=-05:30":                             {`"2024-07-01T09:30:00"`: "2024-07-01T15:00:00Z"},
		"layout=%y%m%d%H%M%S|zone=UTC":            {`"240131093000"`: "2024-01-31T09:30:00Z", `240131093000`: "2024-01-31T09:30:00Z", `"690101000000"`: "1969-01-01T00:00:00Z", `"24013109300"`: noMatch, `1714557600`: noMatch},
		"layout=%Y%m%d|zone=+01":                  {`20240131`: "2024-01-30T23:00:00Z", `20240131.0`: "2024-01-30T23:00:00Z", `20240231`: noMatch + `20240231", but must be a time in the layout "%Y%m%d"`, `2024131`: noMatch},
		"layout=%Y%m%d":                           {`20240131`: noZone},
		"layout=%m/%d/%Y %I:%M %p|zone=UTC":       {`"7/1/2024 12:05 am"`: "2024-07-01T00:05:00Z", `"07/01/2024  12:05 PM"`: "2024-07-01T12:05:00Z", `"7/1/2024 13:05 PM"`: noMatch, `"31/1/2024 1:05 PM"`: noMatch, `"7/1/24 1:05 PM"`: noMatch, `1714557600`: "2024-05-01T10:00:00Z"},
		"layout=%Y-%d-%m %R|zone=UTC":             {`"2024-01-02 09:30"`: "2024-02-01T09:30:00Z", `"2024-01-13 09:30"`: noMatch, `"2024-01-13T09:30:00Z"`: "2024-01-13T09:30:00Z"},
		"layout=%a, %d %b %Y %T GMT":              {`"Wed, 31 JAN 2024 09:30:00 GMT"`: "2024-01-31T09:30:00Z", `"Thu, 31 Jan 2024 09:30:00 GMT"`: noMatch},
		"layout=%d/%B/%Y:%T.%f %z|zone=Asia/Baku": {`"31/January/2024:09:30:00.25 -0100"`: "2024-01-31T10:30:00.25Z", `"31/January/2024:09:30:00.25 -0100 x"`: noMatch},
		"layout=%Y-%j|zone=UTC":                   {`"2024-366"`: "2024-12-31T00:00:00Z", `"2023-366"`: noMatch, `"2023-000"`: noMatch},
	} {
		cases := map[string]string{}
		for value, want := range values {
			cases[`{"value":`+value+`}`] = want
		}
		wantRecords(t, InputSpec{Times: timeFormatOf(settings)}, showTime, cases)
	}
}

func TestEventTimeFollowsTheTimeFormat(t *testing.T) {
	for settings, at := range map[string]string{"unit=s": "7", "layout=%y%m%d%H%M%S|zone=UTC": "240131093007"} {
		spec := InputSpec{Time: "at", Times: timeFormatOf(settings)}
		payload := `{"value":1,"at":` + at + `} {"value":1,"at":-62135596800}`
		for _, got := range []string{timesOf(t, spec, typeOf[reading](), payload), timesOf(t, spec, typeOf[stamped[ring.Time]](), payload), timesOf(t, spec, typeOf[stamped[int64]](), payload)} {
			if got != "@07, missing_field at" {
				t.Errorf("%s gave %s", settings, got)
			}
		}
	}
}

func TestGosZeroTimeIsAbsent(t *testing.T) {
	type optional struct {
		Value ring.Time `json:"value" ring:"default=1970-01-01T00:00:01Z"`
	}
	var zero time.Time
	for _, value := range []any{zero, "0001-01-01T00:00:00Z", "0001-01-01T00:00:00", "0000-12-31T19:00:00-05:00", zero.Unix(), zero.UnixMilli(), zero.UnixMicro(), zero.UnixNano()} {
		packed := pack(dict{"value": value})
		text, _ := msgpackToJSON(nil, []byte(packed), 0)
		wantValue(t, asMsgPack, packed, optional{1e9})
		wantValue(t, asJSON, string(text), optional{1e9})
		wantError[one[ring.Time]](t, asMsgPack, packed, `missing_field: field "value" is Go's zero time`)
	}
}

func TestTimesAreWrittenInTheirFormat(t *testing.T) {
	record := one[[2]ring.Time]{[2]ring.Time{1719826200_250_999_999, -1}}
	for settings, want := range map[string]string{
		"unit=ms": `[1719826200250,-1]`, "unit=d": `[19905,-1]`,
		"zone=Europe/Berlin":                         `["2024-07-01T11:30:00.250999999+02:00","1970-01-01T00:59:59.999999999+01:00"]`,
		`layout=%-d "%b" %Y %T,%f 100%%|zone=+01:00`: `["1 \"Jul\" 2024 10:30:00,250999 100%","1 \"Jan\" 1970 00:59:59,999999 100%"]`,
		"layout=%FT%TZ|zone=Asia/Tokyo":              `["2024-07-01T09:30:00Z","1969-12-31T23:59:59Z"]`,
	} {
		spec := OutputSpec{Times: timeFormatOf(settings)}
		text := encode(t, encoderOf[one[[2]ring.Time]](spec), &record, nil)
		spec.Format = MsgPack
		unpacked, _ := msgpackToJSON(nil, encode(t, encoderOf[one[[2]ring.Time]](spec), &record, nil), 0)
		if want = `{"value":` + want + `}`; string(text) != want || string(unpacked) != want {
			t.Errorf("%s gave %s and %s, want %s", settings, text, unpacked, want)
		}
	}
}

// Whatever is written is read back as the same time or, in an hour that is repeated, refused.
func TestLocalTimesComeBack(t *testing.T) {
	random := rand.New(rand.NewPCG(17, 1))
	for _, zone := range []string{"Europe/Berlin", "America/Sao_Paulo", "Australia/Lord_Howe", "Pacific/Apia", "Africa/Casablanca"} {
		f := timeFormatOf("layout=%A %e %B %Y %-I:%M:%S.%f %p|zone=" + zone)
		e, d := encoderOf[one[ring.Time]](OutputSpec{Times: f}), decoderOf[one[ring.Time]](InputSpec{Times: f})
		for range 2000 {
			change, _ := time.Unix(1e9+random.Int64N(2e9), 0).In(f.zone).ZoneBounds()
			when := change.Add(time.Duration(random.Int64N(6*3600e6)-3*3600e6) * time.Microsecond)
			_, before := change.Add(-1).Zone()
			_, after := change.Zone()
			back := time.Duration(before-after) * time.Second
			repeated, want := !when.Before(change.Add(-back)) && when.Before(change.Add(back)), one[ring.Time]{ring.Time(when.UnixNano())}
			if got := drain[one[ring.Time]](d, encode(t, e, &want, nil))[0]; (got.err != nil) != repeated || !repeated && got.value != want {
				t.Fatalf("%v gave %s, %v", when, showTime(got.value), got.err)
			}
		}
	}
}

func TestFormattedTimesAllocateNothing(t *testing.T) {
	for _, settings := range []string{"unit=d", "zone=Europe/Berlin", "layout=%Y%m%d|zone=Europe/Berlin", "layout=%d %b %Y %T %z"} {
		for _, format := range Carriers() {
			f, record := timeFormatOf(settings), one[ring.Time]{1719826200e9}
			e, d := encoderOf[one[ring.Time]](OutputSpec{Format: format, Times: f}), decoderOf[one[ring.Time]](InputSpec{Format: format, Times: f})
			var buf []byte
			slots := [][]byte{bytesOf(&record)}
			if n := testing.AllocsPerRun(10, func() {
				buf, _ = e.Append(buf[:0], slots[0], nil)
				if d.Reset(buf); d.Next(slots) != nil {
					t.Fatalf("%q was refused", buf)
				}
			}); n != 0 {
				t.Errorf("%s in %s: %v allocations", settings, format, n)
			}
		}
	}
}

func TestAMessagePackFloatIsATimeWithItsPlainDigits(t *testing.T) {
	wantError[one[ring.Time]](t, asMsgPack, pack(dict{"value": 45322.4}), `out_of_range: field "value": "45322.4" is no Unix time`)
	spec := InputSpec{Format: MsgPack, Times: timeFormatOf("layout=%y%m%d%H%M%S.%f|zone=UTC")}
	wantValue(t, spec, pack(dict{"value": 240131093000.5}), one[ring.Time]{1706693400_500_000_000})
}
