package suggest

import (
	"slices"
	"strings"
	"testing"
)

func TestInstead(t *testing.T) {
	known := []string{"ttl", "tick", "max_keys", "max_batch"}
	for name, want := range map[string]string{
		"tikc":     "did you mean tick?",
		"TTL":      "did you mean ttl?",
		"maxKeys":  "did you mean max_keys?",
		"max_batc": "did you mean max_batch?",
		"use":      "write ttl, tick, max_keys or max_batch",
		"":         "write ttl, tick, max_keys or max_batch",
	} {
		if got := Instead(name, known); got != want {
			t.Errorf("Instead(%q) = %q, want %q", name, got, want)
		}
	}
}

func TestOrIsBounded(t *testing.T) {
	if got, want := Or(slices.Repeat([]string{"a"}, 1000)), strings.Repeat("a, ", maxListed-1)+"a or another"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
