package plan

import (
	"slices"
	"strings"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/compiler/model"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

// kernelNode is one entry under kernels with what the builder has learned about it.
type kernelNode struct {
	*config.Kernel                 // linkDirectly rewrites its Subscribes and Publishes, so that they name only topics
	signature      *lang.Signature // nil if use is wrong
	impl           lang.Implementation
	file           string // the path that the kernel was loaded from; empty if it is compiled in

	model   *model.Entry // set for a model file, search and nearest
	tableID string       // the tableKey of search and nearest, as text

	in, out []*binding
	lookups []*lookupNode
	inEdges []*edge
	stage   *stageNode
	planned executor.Kernel
}

// binding joins one of a kernel's ports to a topic.
type binding struct {
	kernel *kernelNode
	port   int // an index into the kernel's inputs or outputs, or noPort
	topic  *topic
	pos    config.Pos
}

// noPort marks a binding whose port is unknown because of an error. It still shapes the graph.
const noPort = -1

// portSide is a kernel's input ports or its output ports, with the words that messages use for them.
type portSide struct {
	key, direction string
	ports          []string
}

// bindingList is the subscribes or the publishes of a kernel's entry.
type bindingList = config.Value[[]config.Binding]

func (b *builder) newKernel(entry *config.Kernel) *kernelNode {
	b.checkName("kernel", entry.Name)
	b.wiringBroken = b.wiringBroken || entry.Faulty
	k := &kernelNode{Kernel: entry}
	if b.resolve(k); k.signature != nil {
		b.configure(k)
	}
	return k
}

func (k *kernelNode) inputs() portSide {
	s := portSide{key: "subscribes", direction: "input"}
	if k.signature != nil {
		s.ports = namesOf(k.signature.Inputs, func(p lang.Input) string { return p.Name })
	}
	return s
}

func (k *kernelNode) outputs() portSide {
	s := portSide{key: "publishes", direction: "output"}
	if k.signature != nil {
		s.ports = namesOf(k.signature.Outputs, func(p lang.Output) string { return p.Name })
	}
	return s
}

// bind joins a kernel to its topics.
func (b *builder) bind(k *kernelNode) {
	if !slices.ContainsFunc(k.Subscribes.V, hasTopic) && !k.Faulty && !b.linkRefused {
		b.errorf(k.Name.Pos, "kernel %q subscribes to nothing; add subscribes: [TOPIC]", k.Name.V)
		b.wiringBroken = true
	}
	var unfed, unread []string
	k.in, unfed = b.wire(k, k.inputs(), k.Subscribes)
	k.out, unread = b.wire(k, k.outputs(), k.Publishes)
	for _, port := range unfed {
		b.warnf(k.Name.Pos, "input port %s of kernel %q has no topic, so its handler never runs; add one under subscribes, or %[1]s: [] if that is meant", port, k.Name.V)
	}
	if len(unread) > 0 && !k.Faulty && !b.linkRefused {
		b.refuseUnread(k, unread)
	}
	for _, bind := range k.in {
		bind.topic.subscribers = append(bind.topic.subscribers, bind)
	}
	for _, bind := range k.out {
		bind.topic.publishers = append(bind.topic.publishers, bind)
	}
}

func hasTopic(w config.Binding) bool { return w.Topic.Set() }

// refuseUnread refuses the output ports that the file does not mention.
func (b *builder) refuseUnread(k *kernelNode, ports []string) {
	listed := strings.Join(ports, ": [TOPIC], ") + ": [TOPIC]"
	advice := "write publishes: {" + listed + "}"
	if len(k.Publishes.V) > 0 {
		advice = "add " + listed + " under publishes"
	}
	b.errorf(k.Name.Pos, "kernel %q has no topic for output port %s, whose records would be lost; %s, with [] in place of [TOPIC] to discard them",
		k.Name.V, suggest.Or(ports), advice)
}

// configure checks an entry's parameters, tables, options and timers against its kernel's signature.
func (b *builder) configure(k *kernelNode) {
	b.checkModelKeys(k)
	k.planned.Params, k.planned.Tables = b.params(k), b.loadTables(k)
	b.configureLookups(k)
	b.applyStockRules(k)
	k.planned.MaxKeys = b.count("max_keys", k.MaxKeys, maxKeys)
	k.planned.TTL = b.duration("ttl", k.TTL, minDuration)
	k.planned.Tick = b.duration("tick", k.Tick, minDuration)
	b.readOptions(k)
	const stateless = "%s has no effect, because %s keeps no state; remove it"
	if k.signature.State == nil && k.MaxKeys.Set() {
		b.errorf(k.MaxKeys.Pos, stateless, "max_keys", k.signature.Name)
	}
	if k.signature.State == nil && k.TTL.Set() {
		b.errorf(k.TTL.Pos, stateless, "ttl", k.signature.Name)
	}
	switch ticks := k.signature.Ticks; {
	case !ticks && k.Tick.Set():
		b.errorf(k.Tick.Pos, "tick has no effect, because %s has no Tick method; remove it", k.signature.Name)
	case ticks && !k.Tick.Set() && !k.Faulty:
		b.errorf(k.Name.Pos, "kernel %q needs a period, because %s has a Tick method; add one, such as tick: 10s", k.Name.V, k.signature.Name)
	case ticks && 0 < k.TTL.V && k.TTL.V <= k.Tick.V && !b.hasErrorAt(k.TTL.Pos): // if they are equal, a key last seen as a period starts expires as it ends
		b.errorf(k.TTL.Pos, "ttl is not longer than tick, so a key's state could be lost before its Tick runs; write more than %v, or remove ttl", k.Tick.V)
	}
}

// wire resolves a kernel's subscribes or publishes to bindings. It also returns the ports that they leave out, unless one is unknown.
func (b *builder) wire(k *kernelNode, s portSide, written bindingList) (bindings []*binding, omitted []string) {
	omitted = slices.Clone(s.ports)
	for _, w := range written.V {
		port := b.findPort(k, s, w, written.Pos)
		omitted = slices.DeleteFunc(omitted, func(name string) bool { return port == noPort || name == s.ports[port] })
		if !hasTopic(w) {
			continue
		}
		bind := &binding{kernel: k, port: port, topic: b.findTopic(w.Topic, slices.Concat(k.Subscribes.V, k.Publishes.V)...), pos: w.Topic.Pos}
		switch {
		case bind.topic == nil:
			b.wiringBroken = true
		case bind.port != noPort && slices.ContainsFunc(bindings, func(m *binding) bool { return m.port == bind.port && m.topic == bind.topic }):
			b.errorf(bind.pos, "topic %q is listed twice; keep one", w.Topic.V)
		default:
			bindings = append(bindings, bind)
		}
	}
	return bindings, omitted
}

func (b *builder) findPort(k *kernelNode, s portSide, w config.Binding, list config.Pos) int {
	port := slices.Index(s.ports, w.Port.V)
	switch {
	case k.signature == nil:
	case len(s.ports) == 0:
		b.errorf(list, "%s has no %s port; remove %s", k.signature.Name, s.direction, s.key)
	case port >= 0:
		return port
	case w.Port.Set():
		b.errorf(w.Port.Pos, "%s has no %s port %q; %s", k.signature.Name, s.direction, w.Port.V, suggest.Instead(w.Port.V, s.ports))
	case len(s.ports) > 1:
		b.errorf(list, "%s has %d %s ports, so a list is ambiguous; write %s: {%s: TOPIC}",
			k.signature.Name, len(s.ports), s.direction, s.key, strings.Join(s.ports, ": TOPIC, "))
	default:
		return 0
	}
	return noPort
}

// findTopic returns nil after an error. That does not advise a topic which the kernel has listed, since it would be there twice or close a cycle.
func (b *builder) findTopic(name config.Value[string], listed ...config.Binding) *topic {
	names := namesOf(b.topics, func(t *topic) string { return t.Name.V })
	if i := slices.Index(names, name.V); i >= 0 {
		return b.topics[i]
	}
	names = names[:len(b.file.Topics)] // the rest are direct links
	names = slices.DeleteFunc(names, func(name string) bool {
		return slices.ContainsFunc(listed, func(w config.Binding) bool { return w.Topic.V == name })
	})
	advice := "declare it under topics"
	if len(names) > 0 {
		advice += ", or write " + suggest.Or(names)
	}
	if slices.ContainsFunc(b.kernels, func(k *kernelNode) bool { return k.Name.V == name.V }) {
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

// linkDirectly joins the kernels that name each other as kernel:NAME. Each such direct link gets
// a topic of its own, FROM:TO, which no file can name. One end is enough to make the link.
func (b *builder) linkDirectly() {
	for _, k := range b.kernels {
		if k.signature != nil {
			k.Subscribes = orDirective(k.Subscribes, k.signature.Subscribes, k.Use.Pos)
			k.Publishes = orDirective(k.Publishes, k.signature.Publishes, k.Use.Pos)
		}
		k.Subscribes.V = b.nameLinks(k, k.Subscribes.V, func(other *kernelNode) (from, to *kernelNode) { return other, k })
		k.Publishes.V = b.nameLinks(k, k.Publishes.V, func(other *kernelNode) (from, to *kernelNode) { return k, other })
	}
	for _, t := range b.topics[len(b.file.Topics):] {
		if !b.completeLink(t.from, t.from.outputs(), &t.from.Publishes, t.Name, t.to) || !b.completeLink(t.to, t.to.inputs(), &t.to.Subscribes, t.Name, t.from) {
			t.Faulty, b.wiringBroken = true, true
		}
	}
}

// orDirective returns the subscribes or publishes of a kernel's entry or, if the entry has none, the links in the kernel's directive.
func orDirective(written bindingList, kernels []string, use config.Pos) bindingList {
	if written.Set() || len(kernels) == 0 {
		return written
	}
	written.Pos = use
	for _, name := range kernels {
		written.V = append(written.V, config.Binding{Topic: config.Value[string]{V: lang.LinkPrefix + name, Pos: use}})
	}
	return written
}

// nameLinks returns bindings with the link's topic in place of each kernel:NAME, and adds the topics that are new.
func (b *builder) nameLinks(k *kernelNode, bindings []config.Binding, ends func(other *kernelNode) (from, to *kernelNode)) (named []config.Binding) {
	kernels := namesOf(b.kernels, func(k *kernelNode) string { return k.Name.V })
	for _, w := range bindings {
		if name, isLink := strings.CutPrefix(w.Topic.V, lang.LinkPrefix); isLink {
			i := slices.Index(kernels, strings.TrimSpace(name))
			if i < 0 {
				advice := "add that kernel, or list a topic in place of the link"
				if others := slices.DeleteFunc(slices.Clone(kernels), func(other string) bool { return other == k.Name.V }); len(others) > 0 {
					advice = suggest.Instead(name, others)
				}
				b.errorf(w.Topic.Pos, "the link %q names no kernel of this pipeline; %s", w.Topic.V, advice)
				b.wiringBroken, b.linkRefused = true, true
				continue
			}
			from, to := ends(b.kernels[i])
			w.Topic.V = from.Name.V + ":" + to.Name.V
			if !slices.ContainsFunc(b.topics, func(t *topic) bool { return t.from == from && t.to == to }) {
				b.topics = append(b.topics, &topic{Topic: &config.Topic{Name: w.Topic}, from: from, to: to})
			}
		} else if strings.Contains(name, ":") {
			b.errorf(w.Topic.Pos, "%q is neither a topic nor a link; write a topic's name, or %sNAME", name, lang.LinkPrefix)
			b.wiringBroken, b.linkRefused = true, true
			continue
		}
		named = append(named, w)
	}
	return named
}

// completeLink binds one end of a link to its topic, unless the file has done so. It reports whether that end is bound.
func (b *builder) completeLink(k *kernelNode, s portSide, bindings *bindingList, topic config.Value[string], other *kernelNode) bool {
	switch {
	case slices.ContainsFunc(bindings.V, func(w config.Binding) bool { return w.Topic.V == topic.V }):
		return true
	case k.signature == nil || len(s.ports) == 1:
		bindings.V = append(bindings.V, config.Binding{Topic: topic})
		return true
	case len(s.ports) == 0:
		b.errorf(topic.Pos, "kernel %q cannot be linked to, because %s has no %s port; link another kernel, or list a topic in place of the link", k.Name.V, k.signature.Name, s.direction)
	default:
		b.errorf(topic.Pos, "kernel %q has %d %s ports, so it must say which is linked; give it %s: {%s: %s%s}, or another of its ports",
			k.Name.V, len(s.ports), s.direction, s.key, s.ports[0], lang.LinkPrefix, other.Name.V)
	}
	b.linkRefused = true
	return false
}

// feedbackAdvice says how to let a topic close a cycle.
func (t *topic) feedbackAdvice() string {
	if t.from != nil {
		return "declare a topic with feedback: true in place of the link " + t.Name.V
	}
	return `set feedback: true on topic "` + t.Name.V + `"`
}
