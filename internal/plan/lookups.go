package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/backend/lookup"
	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/record/table"
)

const maxRows = 1<<30 - 1

// lookupNode is a kernel's lookup that follows a topic.
type lookupNode struct {
	kernel *kernelNode
	index  int // among its kernel's lookups
	entry  config.Lookup
	topic  *topic // nil until it is bound, or if there is no such topic
}

func (l *lookupNode) def() *lang.Lookup         { return &l.kernel.signature.Lookups[l.index] }
func (l *lookupNode) planned() *executor.Lookup { return &l.kernel.planned.Lookups[l.index] }
func (l *lookupNode) rename() map[string]string { return toMap(l.entry.Rename.V) }

// lookupNames returns the names of a kernel's lookups.
func lookupNames(s *lang.Signature) []string {
	return namesOf(s.Lookups, func(l lang.Lookup) string { return l.Name })
}

// configureLookups gives each of a kernel's lookups its entry under tables, and reads those that have files.
func (b *builder) configureLookups(k *kernelNode) {
	names, tables := lookupNames(k.signature), namesOf(k.signature.Tables, func(t lang.Table) string { return t.Name })
	entries, misspelt := slices.Clone(k.Lookups), false
	for _, p := range k.Tables.V {
		if slices.Contains(names, p.Key.V) {
			entries = append(entries, config.Lookup{Name: p.Key, File: p.Value})
		} else {
			misspelt = misspelt || !slices.Contains(tables, p.Key.V)
		}
	}
	if len(names) > 0 {
		k.planned.Lookups = make([]executor.Lookup, len(names))
	}
	for _, entry := range entries {
		switch i := slices.Index(names, entry.Name.V); {
		case i >= 0:
			b.configureLookup(&lookupNode{kernel: k, index: i, entry: entry})
			continue
		case slices.Contains(tables, entry.Name.V) && isTableFile(entry):
			continue
		case slices.Contains(tables, entry.Name.V):
			b.errorf(entry.Name.Pos, "%s of %s is a table and no ring.Lookup, so it takes only file and header; write %[1]s: FILE, with a .npy or CSV file", entry.Name.V, k.signature.Name)
		default:
			b.unknownMember(k.signature.Name, "lookup", entry.Name, names)
		}
		misspelt = true
	}
	for _, name := range names {
		if !slices.ContainsFunc(entries, func(e config.Lookup) bool { return e.Name.V == name }) && !misspelt && !k.Faulty {
			b.errorf(k.Name.Pos, "%s needs the lookup %s; add tables: {%[2]s: {topic: TOPIC}}, or tables: {%[2]s: FILE} with a CSV or JSON Lines file", k.signature.Name, name)
			misspelt = true
		}
	}
	b.wiringBroken = b.wiringBroken || misspelt
}

func (b *builder) configureLookup(l *lookupNode) {
	l.planned().MaxRows = b.count("max_rows", l.entry.MaxRows, maxRows)
	if header := l.entry.Header; header.Set() && (!header.V || !l.entry.File.Set()) {
		b.errorf(header.Pos, "header is for a table's file, and a lookup always finds its columns by name; remove it")
	}
	if format := l.entry.TimeFormat; format.Set() && l.entry.Topic.Set() {
		b.errorf(format.Pos, "lookup %s reads times as topic %q does; move time_format to that topic", l.entry.Name.V, l.entry.Topic.V)
	}
	switch e := l.entry; {
	case e.Topic.Set() && e.File.Set():
		b.errorf(e.File.Pos, "lookup %s has both a topic and a file; keep one", e.Name.V)
		b.wiringBroken = true
	case e.Topic.Set() && e.Key.Set():
		b.errorf(e.Key.Pos, "key names a file's column, and lookup %s has the keys of topic %q; remove it, or move it to that topic", e.Name.V, e.Topic.V)
		fallthrough
	case e.Topic.Set():
		if !b.checkRenamed("lookup "+e.Name.V, "field", l.def().Row.WireNames(), e.Rename.V) {
			l.entry.Rename.V, b.wiringBroken = nil, true
		}
		l.kernel.lookups = append(l.kernel.lookups, l)
		if _, err := l.kernel.planned.LookupShape(l.index); err != nil {
			b.errorf(cmp.Or(e.MaxRows.Pos, e.Name.Pos), "%v", err)
		}
	case e.File.Set() && slices.ContainsFunc(b.topics, func(t *topic) bool { return t.Name.V == e.File.V }):
		b.errorf(e.File.Pos, "%q is a topic, and not a file; write %s: {topic: %[1]s}", e.File.V, e.Name.V)
		b.wiringBroken = true
	case e.File.Set() && e.Rename.Set():
		b.errorf(e.Rename.Pos, "rename is for a topic's fields, and lookup %s has a file; remove it, and name the columns as the row's fields", e.Name.V)
	case e.File.Set():
		b.loadLookup(l)
	case !l.kernel.Faulty:
		b.errorf(e.Name.Pos, "lookup %s does not say where its rows come from; add topic: TOPIC or file: FILE", e.Name.V)
		b.wiringBroken = true
	}
}

// loadLookup reads a lookup's file.
func (b *builder) loadLookup(l *lookupNode) {
	path, rows := locate(b.dir, l.entry.File.V), &lookup.Rows{RowBytes: l.def().Row.Size}
	file, err := b.opts.open(path)
	if err == nil {
		defer func() { _ = file.Close() }()
		err = table.ReadLookup(file, path, table.LookupSpec{Row: l.def().Row, Key: l.entry.Key.V, Times: b.timeFormat(l.entry.TimeFormat.V), MaxRows: l.planned().RowBound(), Add: rows.Add})
	}
	if err == nil {
		l.planned().File, err = lookup.Build(rows)
	}
	if err != nil {
		b.errorf(l.entry.File.Pos, "lookup %s: %v", l.def().Name, err)
	}
}

// bindLookups joins a kernel's lookups to their topics.
func (b *builder) bindLookups(k *kernelNode) {
	if k.signature == nil && len(k.Lookups) > 0 {
		b.wiringBroken = true
	}
	for _, l := range k.lookups {
		if l.topic = b.findTopic(l.entry.Topic); l.topic == nil {
			b.wiringBroken = true
		} else {
			l.topic.lookups = append(l.topic.lookups, l)
		}
	}
}

// checkLookupTopic refuses the settings of an input that its lookups cannot follow, or that would have no effect.
func (b *builder) checkLookupTopic(t *topic) {
	if len(t.lookups) == 0 {
		return
	}
	only := len(t.subscribers) == 0 && !b.wiringBroken
	if only && t.EventTime.Set() {
		b.errorf(t.EventTime.Pos, "event_time has no effect, because only lookups follow topic %q, and they take each record on arrival; remove it", t.Name.V)
	}
	if only && t.start() == StartNew {
		b.errorf(t.Start.Pos, "start: new has no effect, because only lookups follow topic %q, and they load what its stream holds; remove start", t.Name.V)
	}
	if only && t.Key.Set() && t.Key.V == "" {
		b.errorf(t.Key.Pos, emptyKey)
	}
	if t.Key.Set() && t.readsBucket() {
		b.errorf(t.Key.Pos, "a delete removes a row of lookup %s, but has no payload to take a key from; remove key, and name the key in the subject, as in $KV.BUCKET.{key}", t.lookups[0].def().Name)
	}
	if only && t.template != nil && t.template.Partitioned() && !t.Stream.Set() {
		b.errorf(t.Subject.Pos, "{partition} has no effect, because only lookups follow topic %q, and every partition needs every row; remove that token", t.Name.V)
	}
}

// describeLookups calls part for each of a kernel's lookups. One with a file is described as a table is.
func (k *kernelNode) describeLookups(part func(part, value string)) {
	for i, l := range k.planned.Lookups {
		if l.File != nil {
			part("table "+k.signature.Lookups[i].Name, fmt.Sprintf("%d rows, %s", l.File.Len(), digest(l.File.Memory())))
		}
	}
	for _, l := range k.lookups {
		part("lookup "+l.def().Name, fmt.Sprintf("topic %s, max_rows %d", l.topic.Name.V, l.planned().RowBound()))
		if len(l.entry.Rename.V) > 0 {
			part("lookup "+l.def().Name+": rename", describePairs(l.entry.Rename.V))
		}
	}
}

func (t *topic) lookupPorts() (list []Port) {
	for _, l := range t.lookups {
		list = append(list, Port{Kernel: l.kernel.Name.V, Port: l.index})
	}
	return list
}
