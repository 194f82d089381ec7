package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/text/quantity"
)

// maxPartText is the longest value that a version holds as it is.
const maxPartText = 80

// describe makes the version of a plan that is whole. Defaults count as if they were written.
func (b *builder) describe(p *Plan) Version {
	v := Version{"name": p.Name, "max_drift": p.MaxDrift.String(), "lease": p.Lease.String()}
	for _, s := range p.Stages {
		part := v.under("stage", s.Name)
		part("partitions", strconv.Itoa(s.Partitions))
		part("causal", strconv.FormatBool(s.Causal))
		part("max_wait", s.MaxWait.String())
	}
	for _, t := range b.topics {
		t.describe(v.under("topic", t.Name.V))
	}
	for _, u := range b.units {
		b.describeUnit(u, v.under("kernel", u.Name.V))
	}
	if s := p.Storage; s != nil {
		v["durable"] = "true"
		v["storage: replicas"], v["storage: max_age"] = strconv.Itoa(s.Replicas), quantity.FormatDuration(s.MaxAge)
		if s.MaxBytes > 0 {
			v["storage: max_bytes"] = quantity.FormatBytes(s.MaxBytes)
		}
	}
	return v
}

// describeUnit gives the parts of a kernel. Like those of a topic, they go into [Stage.Behaviour], so their wording is stored.
func (b *builder) describeUnit(u *unit, part func(part, value string)) {
	u.describe(part)
	part("code", fmt.Sprintf("%s, threads=%d", u.impl.Digest(), u.def.Threads))
	for i, t := range u.planned.Tables {
		if b.tableDigests[t] == "" {
			b.tableDigests[t] = fmt.Sprintf("%d by %d, %s", t.Rows, t.Cols, digest(t.Cells))
		}
		part("table "+u.def.Tables[i].Name, b.tableDigests[t])
	}
}

// under returns what sets the parts of one entry. It leaves out those that are empty.
func (v Version) under(sort, name string) func(part, value string) {
	return func(part, value string) {
		if len(value) > maxPartText {
			value = digest([]byte(value))
		}
		if value != "" {
			v[sort+" "+name+": "+part] = value
		}
	}
}

func (t *topic) describe(part func(part, value string)) {
	part("subject", cmp.Or(t.Subject.V, "none"))
	part("key", t.Key.V)
	part("stream", t.Stream.V)
	part("start", string(t.start()))
	part("fields", describePairs(t.Fields.V))
	part("keep", strings.Join(t.kept(), ", "))
	if t.role != inner {
		part("codec", t.format.String())
	}
	if t.role == output {
		part("stamp", strconv.FormatBool(t.Stamp.V || !t.Stamp.Set()))
		part("batch", strconv.Itoa(t.Batch.V))
		part("reply", strconv.FormatBool(t.Reply.V))
	}
	if t.Feedback.V {
		part("feedback", fmt.Sprintf("up to %d hops", t.maxHops))
	}
}

// describe leaves out the options on which no result depends.
func (u *unit) describe(part func(part, value string)) {
	part("stage", u.group.Name)
	part("subscribes", describeBindings(u.in, func(port int) string { return u.def.Inputs[port].Name }))
	part("publishes", describeBindings(u.out, func(port int) string { return u.def.Outputs[port].Name }))
	part("rename", describePairs(u.Rename.V))
	if u.def.State != nil {
		part("max_keys", strconv.Itoa(u.planned.KeyBound()))
	}
	if u.TTL.Set() {
		part("ttl", u.TTL.V.String())
	}
	if u.Tick.Set() {
		part("tick", u.Tick.V.String())
	}
	for _, limit := range []byteLimit{inputLimit, outputLimit} {
		if bytes := limit.of(u); bytes > 0 {
			part(limit.key, strconv.Itoa(bytes))
		}
	}
	if u.planned.CUDASource != "" {
		part("cuda", digest([]byte(u.planned.CUDASource)))
	}
	for _, p := range u.def.Params {
		part("parameter "+p.Name, describeValue(&p.Field, u.planned.Params))
	}
}

// describeValue spells a field of the struct record. Text may be a secret, so it stands as a digest.
func describeValue(f *schema.Field, record []byte) string {
	value := record[f.Offset:][:f.Type.Size]
	switch {
	case f.Count != nil:
		return describeValue(f.Count, record) + " values, " + digest(value)
	case f.Type.Kind == schema.Array || f.Type.Kind == schema.Struct || f.Type.Kind == schema.Text:
		return digest(value)
	}
	return schema.Format(f.Type, value)
}

func describeBindings(bindings []*binding, portName func(int) string) string {
	all := namesOf(bindings, func(l *binding) string { return l.topic.Name.V + " on " + portName(l.port) })
	slices.Sort(all)
	return strings.Join(all, ", ")
}

func describePairs(pairs []config.Pair) string {
	m := toMap(pairs)
	return strings.Join(namesOf(slices.Sorted(maps.Keys(m)), func(key string) string { return fmt.Sprintf("%q from %q", key, m[key]) }), ", ")
}
