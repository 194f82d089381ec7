package snapshot

import (
	"fmt"
	"strings"
)

// WhileRunning words the refusal for state that is in use, and so is not stored yet.
func (e *RefusedError) WhileRunning() error {
	return fmt.Errorf("the state does not fit the new code: %s. To make this change, stop the workers, save the state with `worker ctl export`, edit that file, "+
		"and load it with `worker ctl import`", strings.Join(e.Reasons, "; "))
}
