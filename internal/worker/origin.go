package worker

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
)

// origin returns what [lease.Options.Origin] asks for, or nil for a worker that replaces none.
// A supervisor restarts a worker on the same host, with the same arguments and the same files.
func (w *Worker) origin() func() string {
	if !w.opts.Replace {
		return nil
	}
	return func() string {
		host, _ := os.Hostname() // the rest is still of use
		var edition string
		if w.opts.Edition != nil {
			edition = w.opts.Edition()
		}
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", w.Version(), host, os.Args, edition))
		return hex.EncodeToString(sum[:8])
	}
}
