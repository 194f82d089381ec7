package provision

import (
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// Check refuses an existing stream whose settings would let the server lose messages that Ringbus still needs.
// The error names each setting, and how to change it.
func Check(c jetstream.StreamConfig) error {
	if c.Storage != jetstream.FileStorage {
		return fmt.Errorf("stream %s is kept in memory, so a restart of its servers would lose it, and NATS cannot move a stream to disk. "+
			"Stop the workers, save any state with worker ctl export, delete the stream (nats stream rm %[1]s), and start again: Ringbus then creates it on disk", c.Name)
	}
	var found, flags []string
	for _, setting := range []struct {
		loses      bool
		name, flag string
	}{
		{c.MaxAge > 0, "max_age", "--max-age=0"},
		{c.Discard == jetstream.DiscardOld && (c.MaxBytes > 0 || c.MaxMsgs > 0), "discard: old", "--discard=new"},
		{c.MaxMsgsPerSubject > 0, "max_msgs_per_subject", "--max-msgs-per-subject=-1"},
	} {
		if setting.loses {
			found, flags = append(found, setting.name), append(flags, setting.flag)
		}
	}
	if len(found) == 0 {
		return nil
	}
	return fmt.Errorf("stream %s has %s, by which the server would delete messages that are still needed; undo that with nats stream edit %[1]s %[3]s. "+
		"Ringbus itself removes what is no longer needed", c.Name, strings.Join(found, " and "), strings.Join(flags, " "))
}
