package config

import (
	"slices"
	"strconv"
)

// Lookup is an entry under a kernel's tables that is written as a map. It names a topic or a file.
type Lookup struct {
	Name    Value[string]
	Topic   Value[string]
	File    Value[string]
	Key     Value[string] // the file's column
	Header  Value[bool]   // whether the first line of a table's CSV file is a header
	MaxRows Value[int]
	Rename  Value[[]Pair] // from a row's field to the topic's

	TimeFormat Value[TimeFormat] // of the file
}

func lookupSettings(l *Lookup) []setting {
	return []setting{
		into("topic", &l.Topic, text),
		into("file", &l.File, text),
		into("key", &l.Key, text),
		into("header", &l.Header, boolean),
		into("max_rows", &l.MaxRows, integer),
		into("rename", &l.Rename, pairs),
		into("time_format", &l.TimeFormat, timeFormat),
	}
}

// tables reads the entries that are maps into k.Lookups, and the others into k.Tables.
func tables(k *Kernel) setting {
	return into("tables", &k.Tables, func(r *reader, key string, n *Node) ([]Pair, bool) {
		files := *n
		files.Entries = slices.DeleteFunc(slices.Clone(n.Entries), func(e Entry) bool { return e.Value.Kind == Map })
		for _, e := range n.Entries {
			if e.Value.Kind == Map {
				l := Lookup{Name: e.Key}
				r.settings("lookup "+strconv.Quote(e.Key.V), e.Value.Entries, lookupSettings(&l))
				k.Lookups = append(k.Lookups, l)
			}
		}
		return pairs(r, key, &files)
	})
}
