package transport

import (
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/ringkernel/ring"
)

// KeylessPartition is the partition that takes whatever has no readable key.
const KeylessPartition = 0

// Takes reports whether a message on one of a stage's inputs may hold anything for one partition.
//
// Unless the server routes an input, every partition of the stage gets every message. All decide
// by the message's bytes alone, so exactly one handles, counts and answers each record.
func Takes(stage *plan.Stage, partition, input int, subject string) bool {
	in := &stage.Inputs[input]
	if stage.Partitions == 1 || in.KeyInPayload || in.Mapping != nil {
		return true
	}
	var buffer [ring.MaxText]byte
	key, err := in.Subject.AppendKey(buffer[:0], subject)
	if err != nil {
		return partition == KeylessPartition
	}
	return partition == stage.PartitionOf(key)
}
