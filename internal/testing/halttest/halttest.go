// Package halttest reads halts' messages as an operator does.
package halttest

import (
	"regexp"

	"github.com/ringbus/ringbus/internal/state/halt"
)

var flagPattern = regexp.MustCompile(`--accept-(?:loss|replay) ([a-z0-9-]+)`)

// NamedIn returns the halts whose flags a message prints.
func NamedIn(message string) (named halt.Accepted) {
	for _, flag := range flagPattern.FindAllStringSubmatch(message, -1) {
		_ = named.Set(flag[1]) // other words may follow the flag's name
	}
	return named
}
