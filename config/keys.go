package config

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

// setting is a key that a map may have, and what reads its value.
type setting struct {
	key  string
	read func(r *reader, e Entry)
}

// into returns the setting that reads a key's value into field.
func into[T any](key string, field *Value[T], read valueReader[T]) setting {
	return setting{key, func(r *reader, e Entry) {
		if value, ok := read(r, key, e.Value); ok {
			*field = Value[T]{value, e.Value.Pos}
		}
	}}
}

// option is a kernel's key whose value stays text.
func option(key string, k *Kernel, read valueReader[[]string]) setting {
	return setting{key, func(r *reader, e Entry) {
		if values, ok := read(r, key, e.Value); ok {
			k.Options = append(k.Options, Option{e.Key, Value[[]string]{values, e.Value.Pos}})
		}
	}}
}

func pipelineSettings(p *Pipeline) []setting {
	return []setting{
		into("name", &p.Name, text),
		{"topics", func(r *reader, e Entry) { p.Topics = each(r, e, r.topic) }},
		{"kernels", func(r *reader, e Entry) { p.Kernels = each(r, e, r.kernel) }},
		{"stages", func(r *reader, e Entry) { p.Stages = each(r, e, r.stage) }},
		into("max_drift", &p.MaxDrift, duration),
		into("max_wait", &p.MaxWait, duration),
		into("max_held", &p.MaxHeld, size),
		into("lease", &p.Lease, duration),
		into("durable", &p.Durable, boolean),
		into("storage", &p.Storage, storage),
	}
}

func storageSettings(s *Storage) []setting {
	return []setting{
		into("replicas", &s.Replicas, integer),
		into("max_age", &s.MaxAge, duration),
		into("max_bytes", &s.MaxBytes, size),
	}
}

func topicSettings(t *Topic) []setting {
	return []setting{
		into("subject", &t.Subject, subject),
		into("key", &t.Key, text),
		into("codec", &t.Codec, text),
		into("proto", &t.Proto, proto),
		into("fields", &t.Fields, pairs),
		into("records", &t.Records, text),
		into("stream", &t.Stream, text),
		into("start", &t.Start, text),
		into("event_time", &t.EventTime, eventTime),
		into("time_format", &t.TimeFormat, timeFormat),
		into("stamp", &t.Stamp, boolean),
		into("batch", &t.Batch, integer),
		into("keep", &t.Keep, names),
		into("reply", &t.Reply, boolean),
		into("feedback", &t.Feedback, boolean),
		into("max_hops", &t.MaxHops, integer),
	}
}

func eventTimeSettings(e *EventTime) []setting {
	return []setting{
		into("field", &e.Field, text),
		into("lateness", &e.Lateness, duration),
		into("idle", &e.Idle, durationOrNever),
		into("late", &e.Late, text),
	}
}

func timeFormatSettings(f *TimeFormat) []setting {
	return []setting{
		into("unit", &f.Unit, text),
		into("zone", &f.Zone, text),
		into("layout", &f.Layout, text),
	}
}

func kernelSettings(k *Kernel) []setting {
	return []setting{
		into("use", &k.Use, text),
		into("subscribes", &k.Subscribes, bindings),
		into("publishes", &k.Publishes, bindings),
		into("stage", &k.Stage, text),
		into("params", &k.Params, entries),
		into("rename", &k.Rename, pairs),
		tables(k),
		into("inputs", &k.Inputs, namedLists(text)),
		into("shapes", &k.Shapes, namedLists(dimension)),
		into("constants", &k.Constants, namedLists(number)),
		into("carry", &k.Carry, pairs),
		into("max_keys", &k.MaxKeys, integer),
		into("ttl", &k.TTL, duration),
		into("tick", &k.Tick, duration),
		option("mode", k, oneText),
		option("max_iterations", k, oneText),
		option("processing", k, oneText),
		option("max_batch", k, oneText),
		option("linger", k, oneText),
		option("queue", k, oneText),
		option("input_queue", k, oneText),
		option("output_queue", k, oneText),
		option("max_input_bytes", k, oneText),
		option("max_output_bytes", k, oneText),
		option("backends", k, texts),
		option("messaging", k, oneText),
		option("domain", k, oneText),
		option("consistency", k, oneText),
		option("timestamps", k, oneText),
		option("barriers", k, texts),
		option("cuda", k, oneText),
	}
}

func stageSettings(s *Stage) []setting {
	return []setting{
		into("partitions", &s.Partitions, integer),
		into("backend", &s.Backend, text),
		into("device", &s.Device, integer),
		into("causal", &s.Causal, boolean),
		into("max_wait", &s.MaxWait, duration),
		into("max_held", &s.MaxHeld, size),
	}
}

// each reads the entries under topics, kernels or stages. An error in one entry does not make the pipeline Faulty.
func each[T any](r *reader, e Entry, read func(Entry) T) []T {
	if e.Value.Kind == List {
		r.errorf(e.Value.Pos, "%s is a map from names to settings, not a list; write NAME: in place of each dash", e.Key.V)
		return nil
	}
	all, _ := entries(r, e.Key.V, e.Value)
	defer func(count int) { r.errorCount = count }(r.errorCount)
	var list []T
	for _, entry := range all {
		list = append(list, read(entry))
	}
	return list
}

func (r *reader) topic(e Entry) *Topic {
	t := &Topic{Name: e.Key}
	t.Faulty = !r.isMap(fmt.Sprintf("topic %q", e.Key.V), e.Value, `a map such as {subject: "sensors.{key}"}, or {}`) ||
		!r.settings("a topic", e.Value.Entries, topicSettings(t))
	return t
}

func (r *reader) kernel(e Entry) *Kernel {
	k := &Kernel{Name: e.Key, Faulty: true}
	if e.Value.Kind == Map {
		k.Faulty = !r.settings("a kernel", e.Value.Entries, kernelSettings(k))
	} else {
		r.wrongForm(fmt.Sprintf("kernel %q", e.Key.V), e.Value, "a map with use, subscribes and publishes")
	}
	return k
}

func (r *reader) stage(e Entry) *Stage {
	s := &Stage{Name: e.Key}
	if r.isMap(fmt.Sprintf("stage %q", e.Key.V), e.Value, "a map such as {partitions: 4}") {
		r.settings("a stage", e.Value.Entries, stageSettings(s))
	}
	return s
}

func storage(r *reader, key string, n *Node) (s Storage, ok bool) {
	if ok = r.isMap(key, n, "a map such as {replicas: 3, max_age: 7d}"); ok {
		r.settings("storage", n.Entries, storageSettings(&s))
	}
	return s, ok
}

func eventTime(r *reader, key string, n *Node) (e EventTime, ok bool) {
	field := "at"
	if _, isBool := parseBool(n.Text); n.Kind == Scalar && !isBool && fieldName.MatchString(n.Text) {
		field = n.Text
	}
	if ok = r.isMap(key, n, "a map such as {field: "+field+", lateness: 2s, idle: 1m}"); ok {
		r.settings("event_time", n.Entries, eventTimeSettings(&e))
	}
	return e, ok
}

func timeFormat(r *reader, key string, n *Node) (f TimeFormat, ok bool) {
	if ok = r.isMap(key, n, "a map such as {unit: ms} or {zone: Europe/Berlin}"); ok {
		r.settings("time_format", n.Entries, timeFormatSettings(&f))
	}
	return f, ok
}

var fieldName = regexp.MustCompile(`^[A-Za-z_][\w.]{0,63}$`)

// settings reads the entries of one map, and reports whether all were valid.
func (r *reader) settings(what string, all []Entry, settings []setting) bool {
	before := r.errorCount
	known := keysOf(settings)
	for _, e := range all {
		if i := slices.Index(known, e.Key.V); i >= 0 {
			settings[i].read(r, e)
		} else {
			r.errorf(e.Key.Pos, "%s has no key %q; %s", what, e.Key.V, adviceForKey(e.Key.V, known))
		}
	}
	return r.errorCount == before
}

func adviceForKey(key string, known []string) string {
	switch {
	case key == "stage" && slices.Contains(known, "stages"):
		return "write stages here, or stage under a kernel's name"
	case key == "backend" && slices.Contains(known, "backends"):
		return "write backends for where this kernel may run, or choose for its stage, as in stages: {main: {backend: ...}}"
	case key == "stages" && slices.Contains(known, "stage"):
		return "did you mean stage?"
	case slices.Contains(keysOf(pipelineSettings(&Pipeline{})), key):
		return "it belongs at the top level, with no indentation"
	case slices.Contains(keysOf(storageSettings(&Storage{})), key):
		return "it belongs under storage, as in storage: {" + key + ": ...}"
	case slices.Contains(keysOf(topicSettings(&Topic{})), key):
		return "it belongs to a topic, indented under the topic's name"
	case slices.Contains(keysOf(eventTimeSettings(&EventTime{})), key):
		return "it belongs under an input's event_time, as in event_time: {" + key + ": ...}"
	case slices.Contains(keysOf(timeFormatSettings(&TimeFormat{})), key):
		return "it belongs under a topic's time_format, as in time_format: {" + key + ": ...}"
	case slices.Contains(keysOf(kernelSettings(&Kernel{})), key):
		return "it belongs to a kernel, indented under the kernel's name"
	case slices.Contains(keysOf(stageSettings(&Stage{})), key):
		return "it belongs to a stage, as in stages: {main: {" + key + ": ...}}"
	}
	return suggest.Instead(key, known)
}

func keysOf(settings []setting) []string {
	keys := make([]string, len(settings))
	for i, s := range settings {
		keys[i] = s.key
	}
	return keys
}

// A valueReader reads the value of a key, or reports what the key takes.
type valueReader[T any] func(r *reader, key string, n *Node) (value T, ok bool)

func (r *reader) wrongForm(key string, n *Node, want string) {
	if n.Kind == Refused {
		r.errorCount++
		return
	}
	r.errorf(n.Pos, "%s takes %s, but has %s", key, want, n)
}

// scalarReader returns the reader of the scalars that parse accepts. form describes those, for errors.
func scalarReader[T any](form string, parse func(string) (T, bool)) valueReader[T] {
	return func(r *reader, key string, n *Node) (T, bool) {
		value, ok := parse(n.Text)
		if ok = ok && n.Kind == Scalar; !ok {
			r.wrongForm(key, n, form)
		}
		return value, ok
	}
}

var (
	text     = scalarReader("text", func(s string) (string, bool) { return s, true })
	oneText  = scalarReader("one value", func(s string) ([]string, bool) { return []string{s}, true })
	boolean  = scalarReader("true or false", parseBool)
	duration = scalarReader(quantity.DurationForm, quantity.ParseDuration)
	size     = scalarReader(quantity.BytesForm, quantity.ParseBytes)

	durationOrNever = scalarReader("never, or "+quantity.DurationForm, parseDurationOrNever)
)

func parseDurationOrNever(s string) (time.Duration, bool) {
	if s == "never" {
		return Never, true
	}
	return quantity.ParseDuration(s)
}

func parseBool(s string) (value, ok bool) {
	value = strings.EqualFold(s, "true")
	return value, value || strings.EqualFold(s, "false")
}

func subject(r *reader, key string, n *Node) (string, bool) {
	if n.Kind == Map {
		r.errorf(n.Pos, `YAML reads this subject as a map; put it in quotes, as in "{key}"`)
		return "", false
	}
	return text(r, key, n)
}

func texts(r *reader, key string, n *Node) ([]string, bool) {
	all, ok := names(r, key, n)
	list := make([]string, len(all))
	for i, name := range all {
		list[i] = name.V
	}
	return list, ok
}

func integer(r *reader, key string, n *Node) (int, bool) {
	digits := strings.ReplaceAll(n.Text, "_", "")
	value, err := strconv.Atoi(digits)
	switch {
	case errors.Is(err, strconv.ErrRange):
		r.errorf(n.Pos, "%s is out of range at %s; write a smaller number", key, n.Text)
	case err != nil:
		r.wrongForm(key, n, "a whole number such as 1000")
	}
	return value, err == nil
}

// isMap reports whether n is a map, and refuses it if not. A key with nothing after it is an empty map.
func (r *reader) isMap(key string, n *Node, want string) bool {
	if n.Kind != Map && n.Kind != Null {
		r.wrongForm(key, n, want)
	}
	return n.Kind == Map || n.Kind == Null
}

func entries(r *reader, key string, n *Node) ([]Entry, bool) {
	if !r.isMap(key, n, "a map such as {name: value}") {
		return nil, false
	}
	return n.Entries, true
}

func pairs(r *reader, key string, n *Node) ([]Pair, bool) {
	all, ok := entries(r, key, n)
	var list []Pair
	for _, e := range all {
		if value, ok := text(r, key+" "+strconv.Quote(e.Key.V), e.Value); ok {
			list = append(list, Pair{e.Key, Value[string]{value, e.Value.Pos}})
		}
	}
	return list, ok
}

// names reads a list of names. One name may stand for a list of one.
func names(r *reader, key string, n *Node) ([]Value[string], bool) {
	items := n.Items
	switch n.Kind {
	case Scalar:
		items = []*Node{n}
	case Map, Refused:
		r.wrongForm(key, n, "a list such as [a, b]")
		return nil, false
	}
	var list []Value[string]
	for _, item := range items {
		if item.Kind != Scalar {
			r.wrongForm("each item of "+key, item, "a name")
			continue
		}
		list = append(list, Value[string]{item.Text, item.Pos})
	}
	return list, true
}

// bindings reads a list of topics, or a map from ports to lists of topics.
func bindings(r *reader, key string, n *Node) ([]Binding, bool) {
	ports := n.Entries
	if n.Kind != Map {
		ports = []Entry{{Value: n}}
	}
	var list []Binding
	for _, port := range ports {
		if n.Kind == Map && port.Value.Kind == List && len(port.Value.Items) == 0 {
			list = append(list, Binding{Port: port.Key})
		}
		topics, _ := names(r, key, joinLinks(port.Value))
		for _, topic := range topics {
			list = append(list, Binding{port.Key, topic})
		}
	}
	return list, true
}

// joinLinks reads the item "kernel: NAME", which its space makes a map, as kernel:NAME.
func joinLinks(n *Node) *Node {
	joined := *n
	joined.Items = slices.Clone(n.Items)
	for i, item := range n.Items {
		if len(item.Entries) == 1 && item.Entries[0].Key.V == "kernel" && item.Entries[0].Value.Kind == Scalar {
			joined.Items[i] = &Node{Pos: item.Pos, Kind: Scalar, Text: "kernel:" + item.Entries[0].Value.Text}
		}
	}
	return &joined
}
