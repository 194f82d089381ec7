package durable

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/plan"
	"github.com/ringbus/ringbus/internal/state/saved"
)

const (
	manifestKey    = saved.ManifestKey // in the object store's metadata
	partitionToken = "{partition}"
)

// manifest lists the stages whose commits the stream must hold. It is a stored format.
type manifest struct {
	Version int                    `json:"v"`
	Stream  string                 `json:"stream"` // the ID of the stream whose sequences the snapshots' bases are
	Stages  map[string]stageLayout `json:"stages"`
}

// importedTopics returns the topics whose import commits the stream must hold.
func (m manifest) importedTopics(pipeline string) (topics []string) {
	for _, layout := range m.Stages {
		topics = append(topics, layout.importedTopics(pipeline)...)
	}
	return topics
}

// stageLayout says what a stage reads from the log.
type stageLayout struct {
	Inputs []string `json:"inputs,omitempty"` // filters, which may hold partitionToken
	Wiring string   `json:"wiring"`           // the plan's digest of the frames that the stage reads
	Routes int      `json:"routes,omitempty"` // the most partitions that the stage has had; not part of its shape

	// Requests says that the pipeline takes requests, or once did. The stage then reads each input both under its own subject
	// and as an [Intake] stores it, so an input can gain or lose its reply while messages wait. It is not part of the shape.
	Requests bool `json:"requests,omitempty"`
}

// importedTopics returns the topics that the stage reads from users' streams.
func (l stageLayout) importedTopics(pipeline string) (topics []string) {
	for _, filter := range l.Inputs {
		if rest, ok := strings.CutPrefix(filter, names.ImportRoot(pipeline)); ok {
			topics = append(topics, strings.TrimSuffix(rest, ".>"))
		}
	}
	return topics
}

// layoutOf returns a planned stage's layout, without Routes.
func layoutOf(pipeline string, st *plan.Stage) stageLayout {
	l := stageLayout{Wiring: st.Wiring}
	for i := range st.Inputs {
		// The token in which two partitions' filters differ is the partition's.
		tokens := strings.Split(storedFilter(pipeline, &st.Inputs[i], 0), ".")
		for at, other := range strings.Split(storedFilter(pipeline, &st.Inputs[i], 1), ".") {
			if other != tokens[at] {
				tokens[at] = partitionToken
			}
		}
		l.Inputs = append(l.Inputs, strings.Join(tokens, "."))
	}
	slices.Sort(l.Inputs)
	l.Inputs = slices.Compact(l.Inputs)
	return l
}

// shapeOf returns the digest of a planned stage's layout, which its commits carry.
func shapeOf(pipeline string, st *plan.Stage) string {
	l := layoutOf(pipeline, st)
	sum := sha256.Sum256([]byte(strings.Join(append([]string{l.Wiring}, l.Inputs...), " ")))
	return hex.EncodeToString(sum[:8])
}

func isRouted(filter string) bool { return strings.Contains(filter, partitionToken) }

func forPartition(filter string, index int) string {
	return strings.Replace(filter, partitionToken, strconv.Itoa(index), 1)
}

func anyPartition(filter string) string { return strings.Replace(filter, partitionToken, "*", 1) }

// only returns the layout with just some of its inputs.
func (l stageLayout) only(inputs ...string) stageLayout {
	l.Inputs = inputs
	return l
}

// readBy returns the filters of a partition's inputs and frames, in a stage of so many partitions.
// Partition 0 reads the routes of retired partitions too.
func (l stageLayout) readBy(pipeline string, p Partition, partitions int) []string {
	var filters []string
	for _, filter := range l.Inputs {
		filters = append(filters, forPartition(filter, p.Index))
	}
	if p.Index == 0 {
		filters = append(filters, l.routesFrom(partitions)...)
	}
	if l.Requests {
		for _, filter := range filters {
			if !strings.HasPrefix(filter, names.LogPrefix(pipeline)) {
				filters = append(filters, names.RequestPrefix(pipeline)+filter)
			}
		}
	}
	return plan.Cover(append(filters, names.Frame(pipeline, p.Stage, p.Index)))
}

// exclusiveFilters returns the filters of what is sent to one partition in particular: its frames and its own routes.
func (l stageLayout) exclusiveFilters(pipeline string, p Partition) []string {
	routed := slices.DeleteFunc(slices.Clone(l.Inputs), func(filter string) bool { return !isRouted(filter) })
	return l.only(routed...).readBy(pipeline, p, 0)
}

// routesFrom returns the filters of the routed inputs, for every route from first on.
func (l stageLayout) routesFrom(first int) (filters []string) {
	for _, filter := range l.Inputs {
		for index := first; index < l.Routes && isRouted(filter); index++ {
			filters = append(filters, forPartition(filter, index))
		}
	}
	return filters
}

// storedFilter returns what one partition reads of the log for an input.
func storedFilter(pipeline string, in *plan.Input, index int) string {
	if in.Stream != "" {
		return names.ImportPrefix(pipeline, in.Topic) + ">"
	}
	return in.Filter(index)
}

// routing says which subjects the stream takes under a plan, and which of them each partition reads. It does no I/O.
//
// A route is one value of {partition} in an input's subject. One partition alone reads it, so the stream may take only
// routes that some partition reads. It goes on taking those of retired partitions, since the server's mapping changes
// later than the number of partitions does. Partition 0 reads them, and makes dead letters of the keys that are not its own.
type routing struct {
	plan       *plan.Plan
	layouts    map[string]stageLayout // by stage
	partitions int                    // of all stages together
}

func newRouting(p *plan.Plan, stored manifest) *routing {
	r := &routing{plan: p, layouts: map[string]stageLayout{}}
	requests := len(p.Requests()) > 0
	for _, l := range stored.Stages {
		requests = requests || l.Requests
	}
	for _, st := range p.Stages {
		l := layoutOf(p.Name, st)
		l.Routes, l.Requests = max(st.Partitions, stored.Stages[st.Name].Routes), requests
		r.layouts[st.Name] = l
		r.partitions += st.Partitions
	}
	return r
}

// filters returns the filters of all that a partition reads: inputs, frames, and what tells it the time.
func (r *routing) filters(st *plan.Stage, index int) []string {
	filters := r.layouts[st.Name].readBy(r.plan.Name, Partition{st.Name, index}, st.Partitions)
	for _, source := range st.Timing.Sources {
		if source.Sender != nil && source.Partition == 0 {
			filters = append(filters, names.WatermarkFilter(r.plan.Name, source.Sender.Name))
		}
	}
	for _, heard := range st.Timing.Hears {
		filters = append(filters, names.StoredAnnouncements(r.plan.Name, heard.Name))
	}
	if takesWatermarkRequests(st) {
		filters = append(filters, names.WatermarkRequest(r.plan.Name, st.Name))
	}
	return plan.Cover(append(filters, names.Tick(r.plan.Name, st.Name, index)))
}

// inputSubjects returns the subjects on which the stream takes inputs, and requestSubjects those on which an [Intake] does.
func (r *routing) inputSubjects() []string   { return r.withRoutes(r.plan.Storage.Captured) }
func (r *routing) requestSubjects() []string { return r.withRoutes(r.plan.Requests()) }

// withRoutes returns the filters of some inputs, with each route in the place of a wildcard.
func (r *routing) withRoutes(filters []string) (subjects []string) {
	for _, filter := range filters {
		var read []string
		for _, st := range r.plan.Stages {
			for i := range st.Inputs {
				for index := range r.layouts[st.Name].Routes {
					if in := &st.Inputs[i]; in.Stream == "" && in.Subject.Filter() == filter {
						read = append(read, in.Filter(index))
					} else if in.Stream == "" && plan.Matches(filter, in.Subject.Filter()) {
						read = append(read, filter)
					}
				}
			}
		}
		slices.Sort(read)
		subjects = append(subjects, plan.Cover(slices.Compact(read))...)
	}
	return subjects
}
