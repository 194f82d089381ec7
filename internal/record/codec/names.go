package codec

import (
	"strings"
	"unicode/utf8"
)

// SameName reports whether a name in a payload or a file stands for a field. Letter case counts only in a name
// of one letter, since senders that save bytes give q and Q different meanings.
func SameName(name, field string) bool {
	return name == field || !isOneLetter(field) && strings.EqualFold(name, field)
}

func isOneLetter(name string) bool { return utf8.RuneCountInString(name) == 1 }

// missingBesideOtherCase says that a field of one letter is missing from an object that has that letter in the other case.
func missingBesideOtherCase(name string) string {
	other := strings.ToLower(name)
	if other == name {
		other = strings.ToUpper(name)
	}
	return "is missing: the record has " + excerpt([]byte(other)) + ", but a name of one letter must match exactly"
}
