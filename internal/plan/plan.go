// Package plan turns a pipeline file into all that a worker needs to run it, or into the list of all
// that is wrong with it. `worker lint` is this package and nothing more.
//
// It reads only the pipeline's own files, and knows a kernel by its signature and the digest of its code.
// A [Plan] does not depend on the order of the file's entries wherever workers must agree: stages and links
// are numbered by name. Durable pipelines store the digests in [Stage], so what goes into those must not change.
package plan

import (
	"time"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/topics"
)

// Plan is a pipeline that has passed every check. It is immutable.
//
// Plans of one [Version] number their stages and links alike, so those numbers may cross the network.
type Plan struct {
	Name        string // safe as a subject token and a metric label, as are stages', topics' and kernels' names
	DeadSubject string
	MaxDrift    time.Duration
	Lease       time.Duration
	Storage     *Storage // nil unless the pipeline is durable

	Stages  []*Stage // a publisher stands before its subscribers, except over a feedback link
	Links   []*Link
	Topics  []Topic  // in the file's order, then those of direct links
	Private []string // the topics that stay between kernels, in that order
	Kept    []string // each field that some output keeps, sorted
	Models  []Model  // publishers first

	Warnings []config.Error // in the file's order

	version func() Version
	digests func() []stageDigests // by stage
}

// Stage is the kernels that run together, in each of its partitions.
type Stage struct {
	Number     int // its index in Plan.Stages
	Name       string
	Partitions int
	Backend    string // cuda, native or go; empty leaves the choice to the worker
	Device     int    // the GPU's number, on cuda
	Causal     bool
	MaxWait    time.Duration
	Timing     Timing

	// Graph has no Code. A caller whose backend needs some sets it on a copy.
	// A ring is Egress if it has a route or a link. One that nothing reads
	// belongs to a port that is not wired; its records are discarded.
	Graph *executor.Graph

	Inputs  []Input
	Outputs []Output
	Routes  [][]Route // for each of Graph.Rings, where its records leave for NATS

	Taps  []TapPoint
	Feeds []Feed // only with [Options.Feeds]

	// The links that end here and those that start here, by number. A feedback link within the stage is in both.
	LinksIn, LinksOut []*Link

	// Behaviour and Wiring are digests. Behaviour is set if the pipeline is durable, and covers all that decides
	// the stage's results for a given log. Wiring covers the layout of the records of LinksIn in a frame.
	Behaviour, Wiring string

	Earlier Earlier // set if the pipeline is durable
}

// Topic is a topic with the ports that it joins, for commands and pages that show a pipeline.
type Topic struct {
	Name    string // FROM:TO for a direct link between two kernels
	Subject string // as written; empty for none

	Publishers, Subscribers []Port
	Lookups                 []Port // those that follow it
}

// Port is one end of a topic.
type Port struct {
	Kernel string
	Port   int // an index into the kernel's Def.Outputs, its Def.Inputs or its Def.Lookups
}

// Storage sizes the stream of a durable pipeline.
type Storage struct {
	Replicas int // 0 if the file states none
	MaxAge   time.Duration
	MaxBytes int64 // 0 if the file states none

	// The subjects that the stream stores besides its own log. No two filters overlap, within a list or across them.
	Results  []string // filters that cover the subjects of outputs and of dead letters
	Captured []string // the subjects of inputs that have no Stream, unless Results covers them
}

// Start says where the reading of a user's stream begins.
type Start string

// The places to start.
const (
	StartAll            Start = "all"
	StartNew            Start = "new"
	StartLastPerSubject Start = "last_per_subject"
)

// Link carries the records of one ring to a stage, each to the partition that owns its key.
// A ring has at most one link to a stage, beside those for feedback and for lookups.
type Link struct {
	Number   int    // its index in Plan.Links
	Topic    string // for error messages: the first by name of the topics that the link carries
	From, To *Stage
	FromRing int          // in From.Graph, where a kernel writes it
	ToRing   int          // in To.Graph, where the inlet writes it
	Record   *schema.Type // of both rings

	Keeps bool // an output downstream keeps fields of the input record, so the link carries those too

	// Requests says that the link leads to a reply topic, so a request whose results take it goes on to To, and is answered there or later.
	Requests bool

	// Broadcast says that the link feeds lookups, so every partition of To gets each record, and handles it on arrival.
	// Partition 0 makes the dead letters, if Reports is set. Otherwise another lookup of the topic does.
	Broadcast, Reports bool

	// Sorted says that From's partitions are among To's time sources. The records of any other link are handled on arrival.
	Sorted bool

	// Feedback says that the link closes a cycle, so it is outside the causal order: waiting on it would deadlock.
	// A record that has crossed such links MaxHops times cannot cross this one.
	Feedback bool
	MaxHops  int
}

// Input is a topic that a stage's ingress reads from NATS.
type Input struct {
	Topic   string // no other input of the stage has it; see [Input.Name]
	Subject *topics.Template
	Format  codec.Format
	Codec   *codec.Input
	Rings   []int // the ring of each of the codec's views

	DeleteRings []int // those of Rings whose record has a ring:"deleted" field; a delete goes to no other

	Stream   string // the user's JetStream stream that holds Subject; empty for none
	Start    Start  // if Stream is set
	MaxBytes int    // of a message's payload; 0 leaves it to the server

	EventTime *EventTime // nil unless the decoder gives each record's time
	NeedsTime bool       // its records can reach a kernel that has a tick or a ttl, or calls c.Now

	KeyInPayload bool // the decoder gives the key; otherwise Subject does
	Keeps        bool // an output, of any stage, copies fields from its records
	Replies      bool // it leads to an output, of any stage, that answers requests; never with a Stream. See [Input.IsRequest].
	OneRecord    bool // a request must hold one record, since the results of several could end up in several partitions
	Returns      bool // it can read an output that has MaxHops, so its messages may state their hops

	// OnePartitionOf lists the stages in each of which the keys in a request's payload must all belong to one partition.
	OnePartitionOf []*Stage

	// Mapping is set if Subject has {partition}, so that the server sends each partition only its own keys.
	// Otherwise every partition gets every message, and keeps its own keys.
	Mapping *Mapping

	// FillsLookups says that kernels of this stage make a lookup's rows of what Stream holds already. See [Stage.LoadsFirst].
	FillsLookups bool

	Lookup *LookupInput // nil unless it feeds lookups, in place of subscribers
}

// Output is a topic that a stage's egress writes to NATS.
type Output struct {
	Topic   string
	Subject *topics.Output // nil if it only replies
	Format  codec.Format
	Stamp   bool
	Batch   int  // the most records in one array; 0 sends each record bare
	Keeps   bool // it copies fields from the input record
	Reply   bool // set on at most one of the outputs that an input feeds

	MaxBytes int // of a message's payload; 0 leaves it to the server

	// MaxHops is set on a feedback topic that an input reads back from NATS. Publishing is
	// then a hop, as over a feedback link, and the message states the count. It has no Batch.
	MaxHops int
}

// Route takes one ring's records to one output. Several rings, of different types, may lead to the same one.
type Route struct {
	Output int // an index into Stage.Outputs
	Codec  *codec.Output
	Record *schema.Type // what Codec writes: the ring's record, less the fields that only pass through a model
}

// Stage returns the stage that has a name, or nil.
func (p *Plan) Stage(name string) *Stage {
	for _, s := range p.Stages {
		if s.Name == name {
			return s
		}
	}
	return nil
}
