package plan

import (
	"slices"
	"strings"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/text/suggest"
)

// directLink joins two kernels with no topic in the file. It gets one of its own, which no file can name.
type directLink struct {
	from, to *unit
	pos      config.Pos // of its first mention
}

func (l directLink) topic() string { return l.from.Name.V + ":" + l.to.Name.V }

// linkDirectly turns each kernel:NAME into a topic that both kernels are bound to. One end is enough to make the link.
func (b *builder) linkDirectly() {
	var links []directLink
	for _, u := range b.units {
		if u.def != nil {
			u.subscribes, u.publishes = orDirective(u.subscribes, u.def.Subscribes, u.Use.Pos), orDirective(u.publishes, u.def.Publishes, u.Use.Pos)
		}
		u.subscribes.V = b.nameLinks(u.subscribes.V, &links, func(other *unit) directLink { return directLink{from: other, to: u} })
		u.publishes.V = b.nameLinks(u.publishes.V, &links, func(other *unit) directLink { return directLink{from: u, to: other} })
	}
	for _, l := range links {
		name := config.Value[string]{V: l.topic(), Pos: l.pos}
		t := &topic{Topic: &config.Topic{Name: name}, direct: true}
		b.topics = append(b.topics, t)
		if !b.completeLink(l.from, l.from.outputs(), &l.from.publishes, name, l.to) || !b.completeLink(l.to, l.to.inputs(), &l.to.subscribes, name, l.from) {
			t.Faulty, b.miswired = true, true
		}
	}
}

// orDirective returns what the file says of one side of a kernel, or else the links of its directive.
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

// nameLinks returns bindings with a topic in place of each kernel, and adds the links that are new.
func (b *builder) nameLinks(bindings []config.Binding, links *[]directLink, linkWith func(other *unit) directLink) (named []config.Binding) {
	kernels := namesOf(b.units, func(u *unit) string { return u.Name.V })
	for _, w := range bindings {
		if name, isLink := strings.CutPrefix(w.Topic.V, lang.LinkPrefix); isLink {
			i := slices.Index(kernels, strings.TrimSpace(name))
			if i < 0 {
				b.errorf(w.Topic.Pos, "the link %q names no kernel of this pipeline; %s", w.Topic.V, suggest.Instead(name, kernels))
				b.miswired, b.linkRefused = true, true
				continue
			}
			l := linkWith(b.units[i])
			l.pos, w.Topic.V = w.Topic.Pos, l.topic()
			if !slices.ContainsFunc(*links, func(known directLink) bool { return known.from == l.from && known.to == l.to }) {
				*links = append(*links, l)
			}
		} else if strings.Contains(name, ":") {
			b.errorf(w.Topic.Pos, "%q is neither a topic nor a link; write a topic's name, or %sNAME", name, lang.LinkPrefix)
			b.miswired, b.linkRefused = true, true
			continue
		}
		named = append(named, w)
	}
	return named
}

// completeLink binds one end of a link to its topic, unless the file has done so. It reports whether that end is bound.
func (b *builder) completeLink(u *unit, s side, bindings *bindingList, topic config.Value[string], other *unit) bool {
	switch {
	case slices.ContainsFunc(bindings.V, func(w config.Binding) bool { return w.Topic.V == topic.V }):
		return true
	case u.def == nil || len(s.ports) == 1:
		bindings.V = append(bindings.V, config.Binding{Topic: topic})
		return true
	case len(s.ports) == 0:
		b.errorf(topic.Pos, "kernel %q cannot be linked to, because %s has no %s port; remove the link", u.Name.V, u.def.Name, s.direction)
	default:
		b.errorf(topic.Pos, "kernel %q has %d %s ports, so it must say which is linked; give it %s: {%s: %s%s}, or another of its ports",
			u.Name.V, len(s.ports), s.direction, s.key, s.ports[0], lang.LinkPrefix, other.Name.V)
	}
	b.linkRefused = true
	return false
}

// feedbackAdvice says how to let a topic close a cycle.
func (t *topic) feedbackAdvice() string {
	if t.direct {
		return "declare a topic with feedback: true in place of the link " + t.Name.V
	}
	return `set feedback: true on topic "` + t.Name.V + `"`
}
