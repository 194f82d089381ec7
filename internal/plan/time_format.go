package plan

import (
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// timeFormat compiles the time_format of a topic or of a lookup's file.
func (b *builder) timeFormat(entry config.TimeFormat) (f codec.TimeFormat) {
	set := func(key string, v config.Value[string]) {
		if !v.Set() {
			return
		}
		if err := f.Set(key, v.V); err != nil {
			b.errorf(v.Pos, "%v", err)
		}
	}
	set("unit", entry.Unit)
	set("zone", entry.Zone)
	set("layout", entry.Layout)
	return f
}

// checkTimeFormat checks the time_format of an input or an output against the topic's role and records.
func (b *builder) checkTimeFormat(t *topic) {
	e := t.TimeFormat.V
	switch {
	case !t.TimeFormat.Set() || t.Faulty || b.wiringBroken:
	case t.format == codec.Raw && (t.role == roleOutput || e.Zone.Set() || e.Layout.Set()):
		b.errorf(t.TimeFormat.Pos, "a raw payload holds times as nanoseconds, so time_format can only give the unit of an input's integer event time; remove it")
	case t.role == roleOutput && e.Unit.Set() && e.Layout.Set():
		b.errorf(e.Unit.Pos, "output %q can write its times as numbers or as text, and not both; remove unit, or remove layout", t.Name.V)
	case !t.mayHaveTimes():
		b.warnf(t.TimeFormat.Pos, "time_format has no effect, because topic %q has no event_time and no field of type ring.Time, and kept fields are copied as they are; remove it", t.Name.V)
	case t.role == roleInput && t.times.LacksZone() && !e.Zone.Set():
		b.warnf(e.Layout.Pos, "times in this layout have no zone, so each will be a dead letter; add the sender's, such as zone: UTC")
	}
}

// mayHaveTimes reports false if no time is read from the topic's payloads, or written to them.
func (t *topic) mayHaveTimes() bool {
	if t.role == roleOutput {
		return t.format == codec.Protobuf && t.Keep.Set() || // a kept value may become a Timestamp
			slices.ContainsFunc(t.publishers, func(p *binding) bool { return p.port == noPort || hasTime(p.publishedRecord()) })
	}
	return t.EventTime.Set() ||
		slices.ContainsFunc(t.subscribers, func(s *binding) bool { return s.port == noPort || s.kernel.model != nil || hasTime(s.inputRecord()) }) ||
		slices.ContainsFunc(t.lookups, func(l *lookupNode) bool { return hasTime(l.def().Row) })
}

func hasTime(t *schema.Type) bool {
	return t.Kind == schema.Time || t.Elem != nil && hasTime(t.Elem) ||
		slices.ContainsFunc(t.WireFields(), func(f *schema.Field) bool { return hasTime(f.Type) })
}

// describeTimeFormat returns "" for a topic that declares nothing.
func (t *topic) describeTimeFormat() string {
	e := t.TimeFormat.V
	if e.Unit.V+e.Zone.V+e.Layout.V == "" {
		return ""
	}
	return fmt.Sprintf("unit %q, zone %q, layout %q", e.Unit.V, e.Zone.V, e.Layout.V)
}
