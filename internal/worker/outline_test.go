package worker

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// outlineFrom reads stages such as "a 2 in=in.{key}:k1,k2": a name, the partitions, and each input's topic, subject and readers.
func outlineFrom(stages string) (o outline) {
	for stage := range strings.SplitSeq(stages, "; ") {
		words := strings.Fields(stage)
		s := stageOutline{Name: words[0], Partitions: int(words[1][0] - '0')}
		for _, word := range words[2:] {
			topic, rest, _ := strings.Cut(word, "=")
			subject, readers, _ := strings.Cut(rest, ":")
			s.Inputs = append(s.Inputs, inputOutline{Topic: topic, Subject: subject, Readers: strings.Split(readers, ",")})
		}
		o.Stages = append(o.Stages, s)
	}
	return o
}

func TestEachSubscriptionPassesToOneStageOrIsRefused(t *testing.T) {
	for name, c := range map[string]struct{ old, next, want string }{
		"no change":            {"a 2 in=x.{key}:k", "a 2 in=x.{key}:k", "[a.in>a.in]"},
		"all renamed":          {"a 2 in=x.{key}:k", "b 2 src=x.{id}:l", "[a.in>b.src]"},
		"a wider subject":      {"a 2 in=x.y.{key}:k", "a 2 in=x.*.{key}:k", "[a.in>a.in]"},
		"another subject":      {"a 2 in=x.{key}:k", "a 2 in=y.{key}:k", "[]"},
		"a new reader":         {"b 1 in=x.{key}:k", "a 3 in=x.{key}:l; b 1 in=x.{key}:k", "[b.in>b.in]"},
		"stages swap kernels":  {"a 1 in=x.{key}:k; b 1 in=x.{key}:l", "a 1 in=x.{key}:l; b 1 in=x.{key}:k", "[a.in>b.in b.in>a.in]"},
		"topics that overlap":  {"a 1 one=x.{key}:k two=*.{key}:k", "a 1 two=*.{key}:k one=x.{key}:k", "[a.one>a.one a.two>a.two]"},
		"links alone":          {"a 1 in=x.{key}:k; b 2", "a 1 in=x.{key}:k; b 3", "[a.in>a.in]"},
		"more partitions":      {"a 1 in=x.{key}:k", "a 2 in=x.{key}:k", "worker ctl partitions"},
		"a larger stage":       {"a 1 in=x.{key}:k", "b 2 in=x.{key}:k", "keys would change partitions"},
		"another key":          {"a 2 in=x.{key}.*:k", "a 2 in=x.*.{key}:k", "messages would change partitions"},
		"another key, but one": {"a 1 in=x.{key}.*:k", "a 1 in=x.*.{key}:k", "[a.in>a.in]"},
		"readers part":         {"a 1 in=x.{key}:k,l", "a 1 in=x.{key}:k; b 1 in=x.{key}:l", "missed or handled twice"},
		"readers join":         {"a 1 in=x.{key}:k; b 1 in=x.{key}:l", "a 1 in=x.{key}:k,l", "missed or handled twice"},
	} {
		heirs, err := outlineFrom(c.next).succeed(outlineFrom(c.old))
		var pairs []string
		for from, to := range heirs {
			pairs = append(pairs, fmt.Sprintf("%s.%s>%s.%s", from.stage, from.topic, to.stage, to.topic))
		}
		slices.Sort(pairs)
		got := fmt.Sprint(pairs)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
