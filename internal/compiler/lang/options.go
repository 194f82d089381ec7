package lang

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ringbus/ringbus/internal/text/quantity"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

// Options say how a kernel runs. None changes its results. The zero value is the default of each.
type Options struct {
	Mode          Mode
	MaxIterations int // in Event mode, the most rounds of one launch; 0 is no limit

	Processing Processing
	MaxBatch   int           // the most messages in a round
	Linger     time.Duration // how long Batch processing waits for a full round

	InputQueue, OutputQueue       int // the least slots of the rings that it reads and writes
	MaxInputBytes, MaxOutputBytes int // of a message on the wire

	Backends   []string // where it may run; empty for anywhere
	Messaging  Messaging
	Domain     string // the preset that supplied the options that were not set
	Sequential bool   // full fences in place of release and acquire
	Timestamps bool
	Barriers   []string
	CUDA       string // the file of a hand-written device handler
}

// Mode says whether a kernel stays resident on its device.
type Mode uint32

// The modes.
const (
	Persistent Mode = iota
	Event           // launched only when there is input
)

// Processing says how many messages a kernel takes in one round.
type Processing uint32

// The ways to make a round.
const (
	Adaptive   Processing = iota // all that are ready
	Continuous                   // one message
	Batch                        // a full round, or what has come within Linger
)

// Messaging says in which memory a kernel's rings to other kernels are placed.
type Messaging uint32

// The places for a ring.
const (
	MessagingAuto Messaging = iota
	MessagingDevice
	MessagingHost
)

const (
	defaultDomain = "general"
	defaultLinger = time.Millisecond
)

// presets holds the options that each domain sets.
var presets = map[string]Settings{
	defaultDomain: {},
	"actor":       {"max_batch": {"64"}, "queue": {"1024"}},
	"graph":       {"max_batch": {"4096"}, "queue": {"65536"}},
	"spatial":     {"processing": {"batch"}, "max_batch": {"4096"}, "linger": {"2ms"}, "queue": {"8192"}},
}

// Domains returns the names of the presets, sorted.
func Domains() []string { return slices.Sorted(maps.Keys(presets)) }

// Conflict is an option that cannot work beside the others.
type Conflict struct{ Key, Message string }

// requirements lists each option that works only with certain values of another.
var requirements = []struct {
	key, other string
	met        func(Options) bool
	message    string
}{
	{"max_iterations", "mode", func(o Options) bool { return o.Mode == Event },
		"max_iterations has no effect, because a persistent kernel never leaves its device; set mode to event, or remove it"},
	{"linger", "processing", func(o Options) bool { return o.Processing == Batch },
		"linger has no effect, because only batch processing waits; set processing to batch, or remove it"},
	{"max_batch", "processing", func(o Options) bool { return o.Processing != Continuous || o.MaxBatch == 1 },
		"max_batch has no effect, because continuous processing takes one message a round; remove one of the two"},
	{"cuda", "backends", func(o Options) bool { return o.CUDA == "" || o.Allows("cuda") },
		"cuda has no effect, because backends leaves cuda out; add it there, or remove the file"},
}

// Allows reports whether the kernel may run on a backend.
func (o Options) Allows(backend string) bool {
	return len(o.Backends) == 0 || slices.Contains(o.Backends, backend)
}

// Resolve merges layers of settings, each of which overrides those before it. The domain's preset comes before them all.
//
// An option is dropped silently if a later layer takes away what it requires, since no layer can unset an earlier one's keys.
// Any other option that cannot work is returned as a conflict.
func Resolve(layers ...Settings) (Options, []Conflict) {
	domain := defaultDomain
	for _, layer := range layers {
		if named := layer["domain"]; named != nil {
			domain = named[0]
		}
	}
	all, rank := Settings{}, map[string]int{}
	for i, layer := range append([]Settings{presets[domain]}, layers...) {
		for key, values := range layer.withQueueExpanded() {
			all[key], rank[key] = values, i
		}
	}
	var conflicts []Conflict
	for _, need := range requirements {
		if all[need.key] == nil || need.met(all.options()) {
			continue
		}
		if delete(all, need.key); rank[need.key] > 0 && rank[need.key] >= rank[need.other] {
			conflicts = append(conflicts, Conflict{need.key, need.message})
		}
	}
	o := all.options()
	o.Domain = domain
	switch o.Processing {
	case Continuous:
		o.MaxBatch = 1
	case Batch:
		o.Linger = cmp.Or(o.Linger, defaultLinger)
	}
	return o, conflicts
}

// withQueueExpanded returns s with queue also set as input_queue and output_queue, unless s has those.
func (s Settings) withQueueExpanded() Settings {
	out := Settings{}
	if queue := s["queue"]; queue != nil {
		out["input_queue"], out["output_queue"] = queue, queue
	}
	maps.Copy(out, s)
	return out
}

func (s Settings) options() (o Options) {
	for key, values := range s {
		if err := o.read(key, values); err != nil {
			panic(fmt.Sprintf("lang: a setting did not come through Set: %v", err))
		}
	}
	return o
}

// The bounds of options.
const (
	maxIterations = 1 << 30
	maxRound      = 1 << 16
	maxQueue      = 1 << 24
	maxPayload    = 64 << 20 // the most that a NATS server allows
	maxBarriers   = 16
	minLinger     = 10 * time.Microsecond
	maxLinger     = time.Second
)

// Backends are the places where a kernel can run.
var Backends = []string{"cuda", "native", "go"}

// The values of options that name a choice, in the order of their constants.
var (
	modes         = []string{"persistent", "event"}
	processings   = []string{"adaptive", "continuous", "batch"}
	messagings    = []string{"auto", "device", "host"}
	consistencies = []string{"release_acquire", "sequential"}
)

func (m Mode) String() string       { return modes[m] }
func (p Processing) String() string { return processings[p] }
func (m Messaging) String() string  { return messagings[m] }

// Consistency returns the value of the option of that name.
func (o Options) Consistency() string {
	if o.Sequential {
		return consistencies[1]
	}
	return consistencies[0]
}

// Settings is the options that one directive, pipeline entry or preset sets, as text. Only a list option has several values.
type Settings map[string][]string

// optionReader sets one option from its text. Its error says what to write instead.
type optionReader func(o *Options, text string) error

var optionReaders = map[string]optionReader{
	"mode":             func(o *Options, text string) error { return choose(&o.Mode, text, modes) },
	"max_iterations":   func(o *Options, text string) error { return count(&o.MaxIterations, text, maxIterations) },
	"processing":       func(o *Options, text string) error { return choose(&o.Processing, text, processings) },
	"max_batch":        func(o *Options, text string) error { return count(&o.MaxBatch, text, maxRound) },
	"linger":           readLinger,
	"queue":            func(_ *Options, text string) error { return count(new(int), text, maxQueue) }, // see [Settings.withQueueExpanded]
	"input_queue":      func(o *Options, text string) error { return count(&o.InputQueue, text, maxQueue) },
	"output_queue":     func(o *Options, text string) error { return count(&o.OutputQueue, text, maxQueue) },
	"max_input_bytes":  func(o *Options, text string) error { return payloadSize(&o.MaxInputBytes, text) },
	"max_output_bytes": func(o *Options, text string) error { return payloadSize(&o.MaxOutputBytes, text) },
	"backends":         readBackend,
	"messaging":        readMessaging,
	"domain":           readDomain,
	"consistency":      readConsistency,
	"timestamps":       readTimestamps,
	"barriers":         readBarrier,
	"cuda":             func(o *Options, text string) error { o.CUDA = text; return nil },
}

func isList(key string) bool { return key == "backends" || key == "barriers" }

// Set adds an option, whose key must be known. It refuses a value that is wrong whatever the other options are.
func (s Settings) Set(key string, values ...string) error {
	if err := new(Options).read(key, values); err != nil {
		return err
	}
	s[key] = values
	return nil
}

func (o *Options) read(key string, values []string) error {
	for _, text := range values {
		if err := optionReaders[key](o, text); err != nil {
			return fmt.Errorf("%s cannot be %s; %w", key, quoteUnlessNumber(text), err)
		}
	}
	return nil
}

func quoteUnlessNumber(text string) string {
	if _, err := strconv.Atoi(text); err == nil {
		return text
	}
	return strconv.Quote(text)
}

func choose[T ~uint32](field *T, text string, choices []string) error {
	i := slices.Index(choices, text)
	if i < 0 {
		return errors.New(suggest.Instead(text, choices))
	}
	*field = T(i)
	return nil
}

func count(field *int, text string, most int) (err error) {
	if *field, err = strconv.Atoi(strings.ReplaceAll(text, "_", "")); err != nil || *field < 1 || *field > most {
		return fmt.Errorf("write a number from 1 to %d, or leave it out", most)
	}
	return nil
}

func payloadSize(field *int, text string) error {
	size, ok := quantity.ParseBytes(text)
	if !ok || size < 1 || size > maxPayload {
		return fmt.Errorf("write a size from 1 to %s, such as 4096 or 64KiB", quantity.FormatBytes(maxPayload))
	}
	*field = int(size)
	return nil
}

func readLinger(o *Options, text string) error {
	var ok bool
	if o.Linger, ok = quantity.ParseDuration(text); !ok || o.Linger < minLinger || o.Linger > maxLinger {
		return fmt.Errorf("write a time from %dus to %v, such as 2ms", minLinger.Microseconds(), maxLinger)
	}
	return nil
}

func readBackend(o *Options, text string) error {
	o.Backends = appendNew(o.Backends, text)
	return choose(new(uint32), text, Backends)
}

func readMessaging(o *Options, text string) error {
	if text == "p2p" || text == "nccl" {
		return errors.New("rings between GPUs are not supported, so give each GPU a stage of its own, with device: N")
	}
	return choose(&o.Messaging, text, messagings)
}

func readDomain(o *Options, text string) error {
	o.Domain = text
	return choose(new(uint32), text, Domains())
}

func readConsistency(o *Options, text string) error {
	o.Sequential = text == consistencies[1]
	return choose(new(uint32), text, consistencies)
}

func readTimestamps(o *Options, text string) error {
	if o.Timestamps = strings.EqualFold(text, "true"); !o.Timestamps && !strings.EqualFold(text, "false") {
		return errors.New("write true or false")
	}
	return nil
}

var barrierName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]{0,63}$`)

func readBarrier(o *Options, text string) error {
	if !barrierName.MatchString(text) {
		return errors.New("name a barrier with 1 to 64 of the letters A to Z and a to z, digits, _ and -, but no - in front")
	}
	if o.Barriers = appendNew(o.Barriers, text); len(o.Barriers) > maxBarriers {
		return fmt.Errorf("a kernel has at most %d", maxBarriers)
	}
	return nil
}

func appendNew(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
