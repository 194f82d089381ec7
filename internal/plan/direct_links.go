package plan

import (
	"slices"
	"strings"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

// linkDirectly joins the kernels that name each other as kernel:NAME. Each such direct link gets
// a topic of its own, FROM:TO, which no file can name. One end is enough to make the link.
func (b *builder) linkDirectly() {
	for _, k := range b.kernels {
		if k.signature != nil {
			k.Subscribes = orDirective(k.Subscribes, k.signature.Subscribes, k.Use.Pos)
			k.Publishes = orDirective(k.Publishes, k.signature.Publishes, k.Use.Pos)
		}
		k.Subscribes.V = b.nameLinks(k.Subscribes.V, func(other *kernelNode) (from, to *kernelNode) { return other, k })
		k.Publishes.V = b.nameLinks(k.Publishes.V, func(other *kernelNode) (from, to *kernelNode) { return k, other })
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
func (b *builder) nameLinks(bindings []config.Binding, ends func(other *kernelNode) (from, to *kernelNode)) (named []config.Binding) {
	kernels := namesOf(b.kernels, func(k *kernelNode) string { return k.Name.V })
	for _, w := range bindings {
		if name, isLink := strings.CutPrefix(w.Topic.V, lang.LinkPrefix); isLink {
			i := slices.Index(kernels, strings.TrimSpace(name))
			if i < 0 {
				b.errorf(w.Topic.Pos, "the link %q names no kernel of this pipeline; %s", w.Topic.V, suggest.Instead(name, kernels))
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
		b.errorf(topic.Pos, "kernel %q cannot be linked to, because %s has no %s port; remove the link", k.Name.V, k.signature.Name, s.direction)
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
