package plan

import (
	"slices"
	"strings"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

// unit is one entry under kernels with what has been learned about it.
type unit struct {
	*config.Kernel
	def  *lang.Signature // nil if use is wrong
	impl lang.Implementation
	file string // the path that the kernel was loaded from; empty if it is compiled in

	in, out []*binding
	fed     []*edge
	group   *group
	planned executor.Kernel

	subscribes, publishes bindingList // as written, but with direct links as topics
}

// binding joins one of a unit's ports to a topic.
type binding struct {
	unit  *unit
	port  int // an index into the kernel's inputs or outputs, or noPort
	topic *topic
	pos   config.Pos
}

// noPort marks a binding whose port is unknown because of an error. It still shapes the graph.
const noPort = -1

// side is a kernel's inputs or its outputs.
type side struct {
	key, direction string
	ports          []string
	unwired        string // what follows from a port with no topic
}

// bindingList is one side of a kernel's entry.
type bindingList = config.Value[[]config.Binding]

func (b *builder) newUnit(entry *config.Kernel) *unit {
	b.checkName("kernel", entry.Name)
	b.miswired = b.miswired || entry.Faulty
	u := &unit{Kernel: entry, subscribes: entry.Subscribes, publishes: entry.Publishes}
	if b.resolve(u); u.def != nil {
		b.configure(u)
	}
	return u
}

func (u *unit) inputs() side {
	s := side{key: "subscribes", direction: "input", unwired: "its handler never runs"}
	if u.def != nil {
		s.ports = namesOf(u.def.Inputs, func(p lang.Input) string { return p.Name })
	}
	return s
}

func (u *unit) outputs() side {
	s := side{key: "publishes", direction: "output", unwired: "its records are discarded"}
	if u.def != nil {
		s.ports = namesOf(u.def.Outputs, func(p lang.Output) string { return p.Name })
	}
	return s
}

// bind joins a unit to its topics.
func (b *builder) bind(u *unit) {
	if len(u.subscribes.V) == 0 && !u.Faulty && !b.linkRefused {
		b.errorf(u.Name.Pos, "kernel %q subscribes to nothing; add subscribes: [TOPIC]", u.Name.V)
		b.miswired = true
	}
	u.in, u.out = b.wire(u, u.inputs(), u.subscribes), b.wire(u, u.outputs(), u.publishes)
	for _, l := range u.in {
		l.topic.subscribers = append(l.topic.subscribers, l)
	}
	for _, l := range u.out {
		l.topic.publishers = append(l.topic.publishers, l)
	}
}

// configure checks a unit's settings against its kernel.
func (b *builder) configure(u *unit) {
	u.planned.Params, u.planned.Tables = b.params(u), b.loadTables(u)
	u.planned.MaxKeys = b.count("max_keys", u.MaxKeys, maxKeys)
	u.planned.TTL = b.duration("ttl", u.TTL, minDuration)
	u.planned.Tick = b.duration("tick", u.Tick, minDuration)
	b.readOptions(u)
	const stateless = "%s has no effect, because %s keeps no state; remove it"
	if u.def.State == nil && u.MaxKeys.Set() {
		b.errorf(u.MaxKeys.Pos, stateless, "max_keys", u.def.Name)
	}
	if u.def.State == nil && u.TTL.Set() {
		b.errorf(u.TTL.Pos, stateless, "ttl", u.def.Name)
	}
	switch ticks := u.def.Ticks; {
	case !ticks && u.Tick.Set():
		b.errorf(u.Tick.Pos, "tick has no effect, because %s has no Tick method; remove it", u.def.Name)
	case ticks && !u.Tick.Set() && !u.Faulty:
		b.errorf(u.Name.Pos, "kernel %q needs a period, because %s has a Tick method; add one, such as tick: 10s", u.Name.V, u.def.Name)
	case ticks && 0 < u.TTL.V && u.TTL.V <= u.Tick.V: // if they are equal, a key last seen as a period starts expires as it ends
		b.errorf(u.TTL.Pos, "ttl is not longer than tick, so a key's state could be lost before its Tick runs; write more than %v, or remove ttl", u.Tick.V)
	}
}

// wire resolves the bindings on one side of a unit.
func (b *builder) wire(u *unit, s side, written bindingList) []*binding {
	var bindings []*binding
	for _, w := range written.V {
		l := &binding{unit: u, port: b.findPort(u, s, w, written.Pos), topic: b.findTopic(w.Topic), pos: w.Topic.Pos}
		switch {
		case l.topic == nil:
			b.miswired = true
		case l.port != noPort && slices.ContainsFunc(bindings, func(m *binding) bool { return m.port == l.port && m.topic == l.topic }):
			b.errorf(l.pos, "topic %q is listed twice; keep one", w.Topic.V)
		default:
			bindings = append(bindings, l)
		}
	}
	for i, port := range s.ports {
		if !slices.ContainsFunc(bindings, func(l *binding) bool { return l.port == i }) {
			b.warnf(u.Name.Pos, "%s port %s of kernel %q has no topic, so %s; add one under %s", s.direction, port, u.Name.V, s.unwired, s.key)
		}
	}
	return bindings
}

func (b *builder) findPort(u *unit, s side, w config.Binding, list config.Pos) int {
	port := slices.Index(s.ports, w.Port.V)
	switch {
	case u.def == nil:
	case len(s.ports) == 0:
		b.errorf(list, "%s has no %s port; remove %s", u.def.Name, s.direction, s.key)
	case port >= 0:
		return port
	case w.Port.Set():
		b.errorf(w.Port.Pos, "%s has no %s port %q; %s", u.def.Name, s.direction, w.Port.V, suggest.Instead(w.Port.V, s.ports))
	case len(s.ports) > 1:
		b.errorf(list, "%s has %d %s ports, so a list is ambiguous; write %s: {%s: TOPIC}",
			u.def.Name, len(s.ports), s.direction, s.key, strings.Join(s.ports, ": TOPIC, "))
	default:
		return 0
	}
	return noPort
}

func (b *builder) findTopic(name config.Value[string]) *topic {
	names := namesOf(b.topics, func(t *topic) string { return t.Name.V })
	if i := slices.Index(names, name.V); i >= 0 {
		return b.topics[i]
	}
	names = names[:len(b.file.Topics)] // the rest are direct links
	advice := "declare it under topics, or write " + suggest.Or(names)
	if slices.ContainsFunc(b.units, func(u *unit) bool { return u.Name.V == name.V }) {
		advice = "write " + lang.LinkPrefix + name.V + " for a direct link to that kernel, or declare the topic"
	}
	if closest, ok := suggest.Closest(name.V, names); ok {
		advice = "did you mean " + closest + "?"
	}
	b.errorf(name.Pos, "no topic is named %q; %s", name.V, advice)
	return nil
}

// unknownMember refuses a name that is not among a kernel's parameters, tables or fields.
func (b *builder) unknownMember(owner, what string, name config.Value[string], known []string) {
	advice := "it has none, so remove this"
	if len(known) > 0 {
		advice = suggest.Instead(name.V, known)
	}
	b.errorf(name.Pos, "%s has no %s %q; %s", owner, what, name.V, advice)
}
