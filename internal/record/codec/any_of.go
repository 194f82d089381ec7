package codec

import (
	"strconv"
	"strings"
)

// anyOfChecker is a reader that refuses a record which has none of some view's AnyOf fields.
type anyOfChecker struct{ reader }

// anyOfPaths returns the paths of each view's AnyOf fields, or nil if there are none.
func anyOfPaths(uses []fieldUse, views int) (paths [][]string) {
	for _, use := range uses {
		if !use.target.anyOf {
			continue
		}
		if paths == nil {
			paths = make([][]string, views)
		}
		paths[use.target.slot] = append(paths[use.target.slot], strings.Join(use.path, "."))
	}
	return paths
}

func (c *anyOfChecker) next(d *Decoder) *Error {
	clear(d.absences)
	if err := c.reader.next(d); err != nil {
		return err
	}
	for view, paths := range d.in.anyOf {
		if len(paths) > 0 && d.absences[view] == len(paths) {
			return refuse(MissingField, "the record has none of the fields %s", someOf(paths))
		}
	}
	return nil
}

// someOf quotes the first few names, and counts the rest.
func someOf(names []string) string {
	const most = 3
	var quoted []string
	for _, name := range names[:min(len(names), most)] {
		quoted = append(quoted, excerpt([]byte(name)))
	}
	list := strings.Join(quoted, ", ")
	if len(names) > most {
		list += " and " + strconv.Itoa(len(names)-most) + " more"
	}
	return list
}
