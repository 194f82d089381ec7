package plan

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/compiler/model"
	"github.com/ringbus/ringbus/internal/natsx/names"
	"github.com/ringbus/ringbus/internal/record/protofile"
	"github.com/ringbus/ringbus/internal/record/table"
)

// Bounds on what a pipeline file may ask for.
const (
	maxNameBytes  = 64
	maxKernels    = 256
	maxTopics     = 1024
	maxEdges      = 4096
	maxStages     = 64
	maxPartitions = 256
	maxChannels   = 4096
	maxDevice     = 255
	maxHops       = 255
	maxLinkRecord = 512 << 10
	maxBatch      = 1 << 16
	maxKeys       = 1 << 30
	minHeld       = 1 << 10

	minDuration = time.Millisecond
	minWait     = 10 * time.Millisecond
	minLease    = time.Second
	maxDuration = 100 * 365 * 24 * time.Hour // added to today, it still fits a ring.Time

	defaultMaxDrift = 5 * time.Second
	defaultLease    = 5 * time.Second
	defaultMaxWait  = time.Second
	defaultMaxHops  = 16
	defaultMaxHeld  = 256 << 20
)

// builder checks a pipeline while it makes the plan. It goes on after an error, but skips
// each check that depends on what the error left unknown, so that one mistake gives one message.
type builder struct {
	file *config.Pipeline
	dir  string // of the pipeline file
	opts Options

	topics      []*topic      // in the file's order
	kernels     []*kernelNode // in the file's order until sorted, then publishers first
	stages      []*stageNode  // by name until sorted, then publishers first
	edges       []*edge
	updateEdges []*edge // those that end in lookups
	stageInputs []*stageInput

	lookupInputs []*lookupInput // in the order of their stages

	// wiringBroken says that an error may have lost a binding, so a topic or stage that looks unused is not reported.
	wiringBroken bool
	// linkRefused says that an error lost a direct link, so a kernel with no input is not reported.
	linkRefused bool

	protoFiles   map[string]*protofile.File
	kernelFiles  map[string]*lang.File // by path; nil for a file that failed to load
	tables       map[tableKey]*table.Table
	tableDigests map[*table.Table]string

	models        map[string]*model.Model // by file and settings; nil for one that failed to load
	nearestTables map[string]string       // the description of each table of nearest, by path, if the pipeline is durable

	errs, warnings config.Errors
}

// build returns a plan, which is complete only if there were no errors.
func (b *builder) build() *Plan {
	plan := &Plan{
		Name:        b.file.Name.V,
		DeadSubject: names.DeadLetters(b.file.Name.V),
		MaxDrift:    cmp.Or(b.duration("max_drift", b.file.MaxDrift, minDuration), defaultMaxDrift),
		Lease:       cmp.Or(b.duration("lease", b.file.Lease, minLease), defaultLease),
		Storage:     b.newStorage(),
	}
	if !b.checkTopLevel() || !b.readEntries() {
		return plan
	}
	b.linkModels()
	b.markFeedback()
	b.sortGraphs()
	b.traceInputs()
	b.checkRekeying()
	b.checkPathsMeeting()

	plan.Links, plan.Kept = b.planLinks(), b.keptFields()
	for _, stage := range b.stages {
		plan.Stages = append(plan.Stages, stage.Stage)
		b.assignRings(stage)
		stage.sizeRings()
	}
	b.bindSubjects(plan)
	b.planRequests()
	if plan.Storage != nil {
		b.planStreamSubjects(plan)
	}
	b.planOutputs()
	b.planInputs()
	b.planLookupInputs()
	b.planTiming()
	b.checkKernelOptions()
	b.checkReached()
	for _, t := range b.topics {
		plan.Topics = append(plan.Topics, Topic{Name: t.Name.V, Subject: t.Subject.V, Publishers: portsOf(t.publishers), Subscribers: portsOf(t.subscribers), Lookups: t.lookupPorts()})
	}
	plan.version = sync.OnceValue(func() Version { return b.describe(plan) })
	return plan
}

// readEntries checks each topic, kernel and stage by itself, and joins them in a graph. It returns false if the graph is too large.
func (b *builder) readEntries() bool {
	for _, entry := range b.file.Topics {
		b.topics = append(b.topics, b.newTopic(entry))
	}
	for _, entry := range b.file.Kernels {
		b.kernels = append(b.kernels, b.newKernel(entry))
	}
	b.linkDirectly()
	for _, k := range b.kernels {
		b.bind(k)
		b.bindLookups(k)
	}
	for _, t := range b.topics {
		b.checkRole(t)
	}
	b.assignStages()
	b.addUpdateEdges()
	return b.addEdges()
}

// checkTopLevel checks the name and the numbers of entries, and reports whether there is a graph to check.
func (b *builder) checkTopLevel() bool {
	file := b.file
	if file.Name.Set() {
		b.checkName("pipeline", file.Name)
	} else if !file.Faulty {
		b.errorf(file.Pos, "the pipeline has no name; add a line such as name: plant")
	}
	switch {
	case len(file.Kernels) > maxKernels:
		b.errorf(file.Kernels[maxKernels].Name.Pos, "a pipeline has at most %d kernels; split this one in two", maxKernels)
	case len(file.Topics) > maxTopics:
		b.errorf(file.Topics[maxTopics].Name.Pos, "a pipeline has at most %d topics; split this one in two", maxTopics)
	case len(file.Stages) > maxStages:
		b.errorf(file.Stages[maxStages].Name.Pos, tooManyStages, maxStages)
	case len(file.Kernels) > 0 && len(file.Topics) > 0:
		return true
	case file.Faulty:
	case len(file.Topics) == 0:
		b.errorf(file.Pos, `the pipeline has no topics; add some, such as topics: {readings: {subject: "sensors.{key}"}}`)
	default:
		b.errorf(file.Pos, "the pipeline has no kernels; add one, such as kernels: {smooth: {use: ewma, subscribes: [%s], publishes: [TOPIC]}}", file.Topics[0].Name.V)
	}
	return false
}

var safeName = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

// checkName refuses a name that would need escaping in a subject, a stream's name, a metric label or C++.
func (b *builder) checkName(what string, name config.Value[string]) {
	if !safeName.MatchString(name.V) || len(name.V) > maxNameBytes {
		b.errorf(name.Pos, "%q cannot name a %s; write 1 to %d of the letters A to Z and a to z, digits, _ and -", name.V, what, maxNameBytes)
	}
}

// count returns a number that must be from 1 to most, or 0 if it is not set or is wrong.
func (b *builder) count(key string, v config.Value[int], most int) int {
	if v.Set() && (v.V < 1 || v.V > most) {
		b.errorf(v.Pos, "%s cannot be %d; write a number from 1 to %d, or leave it out", key, v.V, most)
		return 0
	}
	return v.V
}

// duration returns a span of time within the bounds, or 0 if it is not set.
func (b *builder) duration(key string, v config.Value[time.Duration], least time.Duration) time.Duration {
	if v.Set() && (v.V < least || v.V > maxDuration) {
		b.errorf(v.Pos, "%s cannot be %v; write a time from %v to %dh", key, v.V, least, maxDuration/time.Hour)
	}
	return v.V
}

// locate returns the path of a file that one in dir names. Either slash separates
// folders, so that a pipeline written on Windows runs elsewhere.
func locate(dir, name string) string {
	name = filepath.FromSlash(strings.ReplaceAll(name, `\`, "/"))
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(dir, name)
}

func (b *builder) errorf(pos config.Pos, format string, args ...any) {
	b.errs = append(b.errs, config.Error{Pos: pos, Message: fmt.Sprintf(format, args...)})
}

func (b *builder) warnf(pos config.Pos, format string, args ...any) {
	b.warnings = append(b.warnings, config.Error{Pos: pos, Message: fmt.Sprintf(format, args...)})
}

func (b *builder) hasErrorAt(pos config.Pos) bool {
	return slices.ContainsFunc(b.errs, func(e config.Error) bool { return e.Pos == pos })
}

// namesOf returns the name of each item.
func namesOf[T any](items []T, name func(T) string) []string {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = name(item)
	}
	return names
}

func toMap(pairs []config.Pair) map[string]string {
	m := map[string]string{}
	for _, p := range pairs {
		m[p.Key.V] = p.Value.V
	}
	return m
}
