package codec

import (
	"strings"

	"github.com/ringbus/ringbus/internal/text/nocopy"
)

var boolWords = [...]string{"false", "true", "off", "on", "0", "1"}

// ParseBool reads the words that stand for a bool in a payload, in any letter case.
func ParseBool(word string) (v, ok bool) {
	for i, known := range boolWords {
		if len(word) == len(known) && strings.EqualFold(word, known) {
			return i%2 == 1, true
		}
	}
	return false, false
}

// bareBool reads a word at b[i] that is a bool with no quotes, as MQTT devices send one. Its end is -1 if there is none.
func bareBool(b []byte, i int) (v bool, end int) {
	for end = i; peek(b, end)|0x20-'a' < 26; {
		end++
	}
	v, ok := ParseBool(nocopy.String(b[i:end]))
	if !ok {
		return false, -1
	}
	return v, end
}
