package ringbus

import (
	"strings"
	"testing"
)

func TestTheOptionsThatAcceptHaltsTakeIDs(t *testing.T) {
	opts, err := Options{AcceptLoss: []string{"log-0123abcd-7", "stream-0123abcd"}, AcceptReplay: []string{"code-0123abcd-9"}}.internal()
	if err != nil || opts.AcceptLoss.String() != "log-0123abcd-7,stream-0123abcd" || opts.AcceptReplay.String() != "code-0123abcd-9" {
		t.Errorf("got %v, %v and %v", opts.AcceptLoss, opts.AcceptReplay, err)
	}
	if _, err := (Options{AcceptReplay: []string{"true"}}).internal(); err == nil || !strings.Contains(err.Error(), `AcceptReplay cannot hold "true"`) {
		t.Errorf("got %v", err)
	}
}
