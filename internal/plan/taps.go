package plan

import (
	"cmp"
	"slices"

	"github.com/ringbus/ringbus/internal/record/schema"
)

// TapPoint is a ring in which a topic's records can be seen. A record that a kernel publishes is at that kernel's point alone.
// A record of an input is at a point for each form in which kernels read it, and those have one origin and no field in common.
type TapPoint struct {
	Topic  string
	Ring   int
	Kernel string       // that publishes it; empty for an input
	Record *schema.Type // the ring's, with the fields to show under the topic's names

	Deleted   *schema.Field // marks a delete; nil if the ring has none
	Broadcast bool          // every partition has the same records
}

// planTaps gives each stage its tap points.
func (b *builder) planTaps() {
	for _, t := range b.topics {
		for _, bind := range t.publishers {
			record := bind.outputRecord()
			point := TapPoint{Topic: t.Name.V, Ring: bind.ring(), Kernel: bind.kernel.Name.V, Record: record, Deleted: deletedField(record)}
			if t.role == roleOutput {
				point.Record = bind.publishedRecord()
			}
			bind.kernel.stage.Taps = append(bind.kernel.stage.Taps, point)
		}
		var shown []string
		for _, s := range b.stageInputs {
			if s.topic == t {
				s.stage.tapInput(t, s.views, false, &shown)
			}
		}
		for _, in := range b.lookupInputs {
			if in.topic == t {
				var views []view
				for i, row := range in.views() {
					views = append(views, view{row, in.rings[i]})
				}
				in.stage.tapInput(t, views, true, &shown)
			}
		}
	}
}

// tapInput adds the points of one reader of an input, unless earlier readers show all of its fields. It adds those to shown.
func (stage *stageNode) tapInput(t *topic, views []view, broadcast bool, shown *[]string) {
	var points []TapPoint
	names := []string{""} // so that a field with no name is left out, and so that the first reader is always new
	for _, v := range views {
		record := *v.Type
		record.Fields = nil
		for _, f := range v.Type.Fields {
			if f.Name = cmp.Or(v.Rename[f.Name], f.Name); !slices.Contains(names, f.Name) {
				record.Fields, names = append(record.Fields, f), append(names, f.Name)
			}
		}
		points = append(points, TapPoint{Topic: t.Name.V, Ring: v.ring, Record: &record, Deleted: deletedField(stage.Graph.Rings[v.ring].Record), Broadcast: broadcast})
	}
	if slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(*shown, name) }) {
		stage.Taps, *shown = append(stage.Taps, points...), append(*shown, names...)
	}
}
