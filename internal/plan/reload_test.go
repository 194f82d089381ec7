package plan_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/plan"
)

func TestAReloadTouchesOnlyTheStagesThatChange(t *testing.T) {
	base := planWith(t)
	for name, c := range map[string]struct {
		edit        []string
		first, late plan.Extent
	}{
		"a comment":                   {edit: []string{"topics:", "# a note\ntopics:"}},
		"a comment on a line of code": {edit: []string{"k.Gain})", "k.Gain}) // so"}},
		"code on other lines":         {edit: []string{"func (k", "// OnValue scales.\nfunc (k"}, first: plan.NewCode},
		"a parameter":                 {edit: []string{"gain: 2", "gain: 3"}, first: plan.NewData},
		"a table":                     {edit: []string{"3,4\n", "3,4\n5,6\n"}, first: plan.NewData},
		"code":                        {edit: []string{"* k.Gain", "+ k.Gain"}, first: plan.NewCode},
		"an option":                   {edit: []string{"use: ewma", "use: ewma, max_batch: 8"}, late: plan.NewCode},
		"a bound":                     {edit: []string{"use: ewma", "use: ewma, max_keys: 10"}, late: plan.NewCode},
		"an encoding":                 {edit: []string{`"out.{key}"`, `"out.{key}", stamp: false`}, late: plan.NewCode},
		"a new kernel":                {edit: []string{"stages:", "  more: {use: ewma, stage: late, subscribes: mid, publishes: out}\nstages:"}, first: plan.NewCode, late: plan.NewCode},
		"an inner name":               {edit: []string{"mean:", "average:"}, first: plan.NewCode, late: plan.NewCode},
	} {
		if got, err := base.Reload(planWith(t, c.edit...)); err != nil || !slices.Equal(got, []plan.Extent{c.first, c.late}) {
			t.Errorf("%s: got %v and %v, want %v and %v", name, got, err, c.first, c.late)
		}
	}
}

func TestAReloadNamesWhatItCannotChange(t *testing.T) {
	base := planWith(t)
	for want, edit := range map[string][]string{
		"topic out: subject changes from out.{key} to other.{key}": {"out.{key}", "other.{key}"},
		"stage late: partitions changes from 2 to 3":               {"partitions: 2", "partitions: 3"},
		"durable is now true":                                      {"topics:", "durable: true\ntopics:"},
		"name changes from p to q":                                 {"name: p", "name: q"},
		"stage late: the layout of the records from other stages":  {"type Reading struct {", "type Reading struct {\n	More int64"},
		"stage late: what its time waits for is now":               {"use: ewma", "use: ewma, ttl: 1h"},
	} {
		if _, err := base.Reload(planWith(t, edit...)); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "--replace") {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
