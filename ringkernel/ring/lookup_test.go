package ring

import "testing"

func TestLookupOf(t *testing.T) {
	type shop struct{ Risk float64 }
	shops := LookupOf(map[string]shop{"a": {1}, "b": {2}})
	if row, found := shops.Get(TextOf("b")); !found || row.Risk != 2 {
		t.Errorf("b gave %v, %t", row, found)
	}
	for _, l := range []Lookup[shop]{shops, {}} {
		if row, found := l.Get(TextOf("c")); found || row != (shop{}) {
			t.Errorf("a miss gave %v, %t", row, found)
		}
	}
}
