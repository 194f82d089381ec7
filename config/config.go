// Package config reads the syntax of a pipeline file, and keeps the position of everything in it.
//
// It knows which keys there are and what form their values have. Whether the
// values make a pipeline that can run is for lint to say.
package config

import (
	_ "embed"
	"math"
	"time"
)

// Pipeline is one pipeline file. Lists keep the file's order.
type Pipeline struct {
	Pos      Pos
	Name     Value[string]
	MaxDrift Value[time.Duration]
	MaxWait  Value[time.Duration]
	MaxHeld  Value[int64]
	Lease    Value[time.Duration]
	Durable  Value[bool]
	Storage  Value[Storage]
	Topics   []*Topic
	Kernels  []*Kernel
	Stages   []*Stage

	// Faulty says that a top-level key or value was refused, so something may be missing here.
	Faulty bool
}

// Storage is the map under storage.
type Storage struct {
	Replicas Value[int]
	MaxAge   Value[time.Duration]
	MaxBytes Value[int64]
}

// Topic is one entry under topics.
type Topic struct {
	Name     Value[string]
	Subject  Value[string]
	Key      Value[string]
	Codec    Value[string]
	Fields   Value[[]Pair]
	Records  Value[string]
	Stream   Value[string]
	Start    Value[string]
	Stamp    Value[bool]
	Batch    Value[int]
	Keep     Value[[]Value[string]]
	Reply    Value[bool]
	Feedback Value[bool]
	MaxHops  Value[int]

	EventTime  Value[EventTime]
	TimeFormat Value[TimeFormat]
	Proto      Value[Proto]

	// Faulty says that part of the entry was refused, so something may be missing here.
	Faulty bool
}

// EventTime is the map under a topic's event_time.
type EventTime struct {
	Field    Value[string]
	Lateness Value[time.Duration]
	Idle     Value[time.Duration] // or Never
	Late     Value[string]
}

// TimeFormat is the map under time_format, which says how payloads write times.
type TimeFormat struct {
	Unit   Value[string]
	Zone   Value[string]
	Layout Value[string]
}

// Never is the value of idle: never.
const Never time.Duration = math.MaxInt64

// Kernel is one entry under kernels.
type Kernel struct {
	Name       Value[string]
	Use        Value[string]
	Stage      Value[string]
	Subscribes Value[[]Binding]
	Publishes  Value[[]Binding]
	Params     Value[[]Entry]
	Rename     Value[[]Pair]
	Tables     Value[[]Pair] // those that are written as a file's name
	Lookups    []Lookup      // the other entries under tables
	MaxKeys    Value[int]
	TTL        Value[time.Duration]
	Tick       Value[time.Duration]
	Options    []Option

	// These are for a model file.
	Inputs    Value[[]NamedList[string]]
	Shapes    Value[[]NamedList[int]]
	Constants Value[[]NamedList[float64]]
	Carry     Value[[]Pair]

	// Faulty says that part of the entry was refused, so something may be missing here.
	Faulty bool
}

// Option is one of a kernel's settings that its directive can also make, such as mode or max_batch.
// It stays text, so that one parser reads both. Only a list option has several values.
type Option struct {
	Key    Value[string]
	Values Value[[]string]
}

// Stage is one entry under stages.
type Stage struct {
	Name       Value[string]
	Partitions Value[int]
	Backend    Value[string]
	Device     Value[int]
	Causal     Value[bool]
	MaxWait    Value[time.Duration]
	MaxHeld    Value[int64]
}

// Value is a value and its place in the file. It is zero if the file leaves it out.
type Value[T any] struct {
	V   T
	Pos Pos
}

// Set reports whether the file gives v.
func (v Value[T]) Set() bool { return v.Pos.Line > 0 }

// Pair is one entry in a map from names to text.
type Pair struct{ Key, Value Value[string] }

// NamedList is one entry in a map from names to lists.
type NamedList[T any] struct {
	Key   Value[string]
	Items []T
}

// Binding joins a port to a topic. Port is not set if the file has a list in place of a map.
// Topic is not set if the file gives the port an empty list, to say that it has no topic on purpose.
type Binding struct{ Port, Topic Value[string] }

// Parse reads the pipeline file src, which positions call path. lookupEnv gives the
// variables for ${VAR}, as [os.LookupEnv] does; if it is nil, none is set.
//
// The error is an [Errors] with all that is wrong. If src is YAML at all, what could
// be read comes with it, so that a caller can go on to report more.
func Parse(path string, src []byte, lookupEnv func(name string) (string, bool)) (*Pipeline, error) {
	r := &reader{path: path, lookupEnv: lookupEnv}
	var p *Pipeline
	switch root := r.document(src, "a pipeline needs name, topics and kernels"); {
	case root == nil:
	case root.Kind != Map:
		r.wrongForm("a pipeline file", root, "a map with name, topics and kernels")
	default:
		p = &Pipeline{Pos: root.Pos}
		p.Faulty = !r.settings("a pipeline", root.Entries, pipelineSettings(p))
	}
	return p, r.errs.Err()
}

// ParseNode reads any YAML file as [Parse] reads a pipeline's. The node is nil if src is not YAML.
func ParseNode(path string, src []byte, lookupEnv func(name string) (string, bool)) (*Node, error) {
	r := &reader{path: path, lookupEnv: lookupEnv}
	root := r.document(src, "write some YAML in it")
	return root, r.errs.Err()
}

//go:embed pipeline.schema.json
var schema string

// Schema returns the JSON Schema of a pipeline file, for editors.
func Schema() string { return schema }

// reader turns text into nodes and nodes into a Pipeline, and collects errors on the way.
type reader struct {
	path       string
	lookupEnv  func(string) (string, bool) // nil if no variable is set
	lines      [][]rune
	anchors    map[string]*Node
	errs       Errors
	errorCount int // counts errors, and each use of a Refused node
}
