package control

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/ringbus/ringbus/internal/natsx/names"
)

// A worker sends records and state only under [names.InspectPrefix]. So reading them takes a permission of its own, which
// neither the control subjects nor the inboxes include, and a caller cannot have them published on a subject that others act on.

var errReplySubject = errors.New("the reply subject of this request must begin with")

func (v Verb) showsData() bool { return v == VerbTap || v == VerbState }

func newInspectSubject(pipeline string) string { return names.InspectPrefix(pipeline) + rand.Text() }

func (v Verb) checkReplySubject(pipeline, reply string) error {
	if prefix := names.InspectPrefix(pipeline); v.showsData() && !strings.HasPrefix(reply, prefix) {
		return fmt.Errorf("%w %q, so send it with that as the inbox prefix, and from the workers' account", errReplySubject, prefix)
	}
	return nil
}
