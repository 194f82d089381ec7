package lang

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ringbus/ringbus/internal/text/quantity"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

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
