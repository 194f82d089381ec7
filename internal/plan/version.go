package plan

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/internal/record/table"
	"github.com/ringbus/ringbus/internal/text/quantity"
)

// Version is what workers must agree on to share a pipeline. It maps the name of each
// part, such as "kernel score: parameter window", to a short value or a digest.
// It survives encoding/json.
type Version map[string]string

// Version describes the pipeline. Comments, formatting, the order of entries, file
// paths, backends and devices do not count. The first call reads every table through.
func (p *Plan) Version() Version { return p.version() }

// Digest is 16 hex digits that stand for all of v.
func (v Version) Digest() string { return digest(fmt.Appendf(nil, "%q", map[string]string(v))) }

// OfTopic returns the parts that describe one topic.
func (v Version) OfTopic(name string) Version {
	parts := maps.Clone(v)
	maps.DeleteFunc(parts, func(part, _ string) bool { return !strings.HasPrefix(part, "topic "+name+": ") })
	return parts
}

// Differences returns a sentence for each part in which v and other differ.
// It calls v "here" and other "there".
func (v Version) Differences(other Version) []string {
	both := Version{}
	maps.Copy(both, other)
	maps.Copy(both, v)
	var found []string
	for _, part := range slices.Sorted(maps.Keys(both)) {
		here, isHere := v[part]
		switch there, isThere := other[part]; {
		case !isThere:
			found = append(found, fmt.Sprintf("%s is %s here, and absent there", part, here))
		case !isHere:
			found = append(found, fmt.Sprintf("%s is absent here, and %s there", part, there))
		case here != there:
			found = append(found, fmt.Sprintf("%s is %s here, and %s there", part, here, there))
		}
	}
	return found
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:8])
}

// maxPartText is the longest value that a [Version] holds as text. A longer one is replaced by its digest.
const maxPartText = 80

// describe makes the [Version] of a complete plan. Defaults count as if they were written.
func (b *builder) describe(p *Plan) Version {
	v := Version{"name": p.Name, "max_drift": p.MaxDrift.String(), "lease": p.Lease.String()}
	for _, s := range p.Stages {
		part := v.under("stage", s.Name)
		part("partitions", strconv.Itoa(s.Partitions))
		part("causal", strconv.FormatBool(s.Causal))
		part("max_wait", s.MaxWait.String())
		if t := s.Timing; t.Event || t.Sorts() && t.MaxHeld != defaultMaxHeld { // a pipeline from before max_held keeps its version
			part("max_held", quantity.FormatBytes(t.MaxHeld))
		}
	}
	for _, t := range b.topics {
		t.describe(v.under("topic", t.Name.V))
	}
	for _, k := range b.kernels {
		b.describeKernel(k, v.under("kernel", k.Name.V))
	}
	if s := p.Storage; s != nil {
		v["durable"] = "true"
		v["storage: replicas"], v["storage: max_age"] = strconv.Itoa(max(s.Replicas, 1)), quantity.FormatDuration(s.MaxAge)
		if s.MaxBytes > 0 {
			v["storage: max_bytes"] = quantity.FormatBytes(s.MaxBytes)
		}
	}
	return v
}

// describeKernel calls part for each setting of a kernel that can change a result.
// These parts, like a topic's, also go into the stored digest [Stage.Behaviour], so their names and values must not be reworded.
func (b *builder) describeKernel(k *kernelNode, part func(part, value string)) {
	part("stage", k.stage.Name)
	part("subscribes", describeBindings(k.in, k.inputs()))
	part("publishes", describeBindings(k.out, k.outputs()))
	part("rename", describePairs(k.Rename.V))
	if k.signature.State != nil {
		part("max_keys", strconv.Itoa(k.planned.KeyBound()))
	}
	if k.TTL.Set() {
		part("ttl", k.TTL.V.String())
	}
	if k.Tick.Set() {
		part("tick", k.Tick.V.String())
	}
	for _, limit := range []byteLimit{inputLimit, outputLimit} {
		if bytes := limit.of(k); bytes > 0 {
			part(limit.key, strconv.Itoa(bytes))
		}
	}
	if k.planned.CUDASource != "" {
		part("cuda", digest([]byte(k.planned.CUDASource)))
	}
	for _, p := range k.signature.Params {
		part("parameter "+p.Name, describeValue(&p.Field, k.planned.Params))
	}
	part("code", fmt.Sprintf("%s, threads=%d", k.impl.Digest(), k.signature.Threads))
	for i, t := range k.planned.Tables {
		if b.tableDigests[t] == "" {
			b.tableDigests[t] = describeTable(t)
		}
		part("table "+k.signature.Tables[i].Name, b.tableDigests[t])
	}
	k.describeLookups(part)
	if k.model != nil {
		part("fields", digest([]byte(k.model.Declarations())))
	}
}

func describeTable(t *table.Table) string {
	return fmt.Sprintf("%d by %d, %s", t.Rows, t.Cols, digest(t.Cells))
}

// under returns a function that adds a part of one stage, topic or kernel to v, unless its value is empty.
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
	part("records", t.Records.V)
	part("keep", strings.Join(t.kept(), ", "))
	part("proto", t.protoVersion)
	part("time_format", t.describeTimeFormat())
	t.describeEventTime(part)
	if t.role != roleInner {
		part("codec", t.format.String())
	}
	if t.role == roleOutput {
		part("stamp", strconv.FormatBool(t.Stamp.V || !t.Stamp.Set()))
		part("batch", strconv.Itoa(t.Batch.V))
		part("reply", strconv.FormatBool(t.Reply.V))
	}
	if t.Feedback.V {
		part("feedback", fmt.Sprintf("up to %d hops", t.maxHops))
	}
}

func (t *topic) describeEventTime(part func(part, value string)) {
	if !t.EventTime.Set() {
		return
	}
	e := t.EventTime.V
	part("event_time field", e.Field.V)
	part("event_time lateness", e.Lateness.V.String())
	part("event_time late", cmp.Or(e.Late.V, lateDead))
	if e.Idle.V == config.Never {
		part("event_time idle", "never")
	} else if e.Idle.Set() {
		part("event_time idle", e.Idle.V.String())
	}
}

// describeValue formats one field of the struct record. Text may be a secret, so it is replaced by its digest.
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

func describeBindings(bindings []*binding, side portSide) string {
	all := namesOf(bindings, func(bind *binding) string { return bind.topic.Name.V + " on " + side.ports[bind.port] })
	slices.Sort(all)
	return strings.Join(all, ", ")
}

func describePairs(pairs []config.Pair) string {
	m := toMap(pairs)
	return strings.Join(namesOf(slices.Sorted(maps.Keys(m)), func(key string) string { return fmt.Sprintf("%q from %q", key, m[key]) }), ", ")
}
