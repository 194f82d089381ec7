package conformance

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/testing/conformance/testdata/teams"
)

func TestAFaultInATeamNamesItsOwnLine(t *testing.T) {
	SkipIfShort(t)
	outputs := agreeWithGo(t, teamGraph(t, 256, 37), asked(
		teams.Task{Case: teams.Faults, N: 8, A: 6, B: 1}, teams.Task{Case: teams.Faults, N: 8, A: 1, B: 6}))
	for i, culprit := range []string{"in.Terms[i+Size]", "100 / (i - in.A)"} {
		before, _, _ := bytes.Cut(teamsSource, []byte(culprit))
		want := fmt.Sprintf(" at teams.go:%d", 1+bytes.Count(before, []byte("\n")))
		if got := outputs[2*i].Fault; !strings.HasSuffix(got, want) {
			t.Errorf("%s gave %q, want a fault%s", culprit, got, want)
		}
	}
}
