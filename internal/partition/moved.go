package partition

import (
	"fmt"

	"github.com/ringbus/ringbus/internal/transport"
	"github.com/ringbus/ringbus/internal/transport/core"
)

// Position is transport.Position.
type Position = transport.Position

// LogSubject, PartitionToken and TickSubject are replaced by package names.
func LogSubject(pipeline, kind, name string) string {
	return "ring." + pipeline + ".log." + kind + "." + name
}
func PartitionToken(stage string, index int) string { return fmt.Sprintf("%s.%d", stage, index) }
func TickSubject(pipeline, stage string, index int) string {
	return LogSubject(pipeline, "tick", PartitionToken(stage, index))
}

func (o *Options) legacy() {
	if o.Journal != nil {
		o.Transport = o.Journal.Transport()
	} else if o.Transport.Source == nil {
		o.Transport = core.New(core.Options{Plan: o.Plan, Stage: o.Stage, Index: o.Index, Bus: o.Bus, Log: o.Log, Incarnation: o.Incarnation, AwaitLease: o.Hold, Now: o.Now})
	}
}
