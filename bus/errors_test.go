package bus

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestHeldBackErrorsAreWrittenWhenTheirIntervalEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var text strings.Builder
		l := &errorLog{log: slog.New(slog.NewTextHandler(&text, nil))}
		for _, cause := range []string{"first", "second", "third"} {
			l.report(refused, errors.New(cause))
			l.report(outage, errors.New("down"))
		}
		time.Sleep(3 * errorLogInterval)
		synctest.Wait()
		if got := text.String(); strings.Count(got, "\n") != 3 || !strings.HasSuffix(got, "cause=third times=2\n") {
			t.Errorf("want the first of each kind, and then the rest of the refusals, got:\n%s", got)
		}
	})
}
