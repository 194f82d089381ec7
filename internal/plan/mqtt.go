package plan

import (
	"slices"
	"strings"

	"github.com/ringbus/ringbus/config"
)

// refuseMQTTFilter refuses a subject with MQTT's wildcards, which NATS takes literally, and reports whether it did.
func (b *builder) refuseMQTTFilter(subject config.Value[string]) bool {
	tokens := strings.Split(strings.ReplaceAll(subject.V, "/", "."), ".")
	first := slices.IndexFunc(tokens, func(token string) bool { return token == "+" || token == "#" })
	if first < 0 {
		return false
	}
	mqtt := tokens[first]
	for i, token := range tokens {
		switch {
		case token == "#" && i == len(tokens)-1:
			tokens[i] = ">"
		case token == "#" || token == "+":
			tokens[i] = "*"
		case token == "" && strings.Contains(subject.V, "/"): // as a NATS server names an empty level of an MQTT topic
			tokens[i] = "/"
		}
	}
	b.errorf(subject.Pos, "%s is a wildcard in MQTT, but in NATS it matches only itself, and the wildcard is %s; write %q", mqtt, tokens[first], strings.Join(tokens, "."))
	return true
}
