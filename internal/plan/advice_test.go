package plan_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/plan"
)

// A case's file "following" has a line for each way of following each of its messages:
//
//	6:12 did you mean ewma? | emwa => ewma
//
// That is the message's line and perhaps its column, some of its words, and the edits that they ask for. An edit replaces the first
// such text on the message's line, or else the only one in the file. In the new text \n starts a line. With no old text it is added
// at the file's end, and $NAME=VALUE sets a variable. A warning that asks for no change to the file has no edits.
type remedy struct {
	message config.Error
	words   string
	edits   []string
}

// messagesOf returns a pipeline's errors or, if it has none, its warnings.
func messagesOf(src string, opts plan.Options) (_ config.Errors, passed bool) {
	p, err := plan.Parse("testdata/p.yaml", []byte(src), opts)
	if err != nil {
		errs, _ := errors.AsType[config.Errors](err)
		return errs, false
	}
	return p.Warnings, true
}

// remediesOf returns a case's remedies, grouped by message. Every message must have one.
func remediesOf(t *testing.T, c lintCase) [][]remedy {
	t.Helper()
	messages, _ := messagesOf(string(c.pipeline.Data), plan.Options{})
	groups := make([][]remedy, len(messages))
	for line := range strings.Lines(c.following) {
		parts := strings.Split(strings.TrimSuffix(line, "\n"), " | ")
		at, words, _ := strings.Cut(parts[0], " ")
		meant := func(m config.Error) bool {
			return strings.HasPrefix(fmt.Sprintf("%d:%d:", m.Line, m.Column), at+":") && strings.Contains(m.Message, words)
		}
		i := slices.IndexFunc(messages, meant)
		if i < 0 || slices.ContainsFunc(messages[i+1:], meant) {
			t.Fatalf("%s: %q is not the place and words of exactly one of:\n%v", c.name, parts[0], messages)
		}
		groups[i] = append(groups[i], remedy{messages[i], words, parts[1:]})
	}
	for i, group := range groups {
		if len(group) == 0 {
			t.Fatalf("%s: nothing follows %v", c.name, messages[i])
		}
	}
	return groups
}

// apply returns a pipeline after the edits of some remedies, and the variables that they set.
func apply(src string, remedies []remedy) (_ string, env map[string]string, _ error) {
	lines, env := strings.Split(src, "\n"), map[string]string{}
	for _, r := range remedies {
		for _, edit := range r.edits {
			before, after, replaces := strings.Cut(edit, "=>")
			before, after = strings.TrimSuffix(before, " "), strings.ReplaceAll(strings.TrimPrefix(after, " "), `\n`, "\n")
			at := min(r.message.Line, len(lines)) - 1
			switch {
			case !replaces:
				name, value, _ := strings.Cut(strings.TrimPrefix(edit, "$"), "=")
				env[name] = value
				continue
			case before == "":
				lines = append(lines, after)
				continue
			case strings.Contains(lines[at], before):
			case strings.Count(strings.Join(lines, "\n"), before) == 1:
				at = slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, before) })
			default:
				return "", nil, fmt.Errorf("%q is neither on line %d nor once in the file", before, at+1)
			}
			lines[at] = strings.Replace(lines[at], before, after, 1)
		}
	}
	return strings.Join(lines, "\n"), env, nil
}

// Each way of following a message is tried together with the first way of following each other message of its file.
func TestFollowingAdviceGivesAFileThatPasses(t *testing.T) {
	cases, _ := lintCases(t)
	for _, c := range cases {
		if c.following == "" {
			continue
		}
		t.Run(c.name, func(t *testing.T) {
			groups := remediesOf(t, c)
			var firsts []remedy
			for _, group := range groups {
				firsts = append(firsts, group[0])
			}
			wantPasses(t, c, firsts, "the first advice of each message")
			for i, group := range groups {
				for _, r := range group[1:] {
					wantPasses(t, c, slices.Concat(firsts[:i], []remedy{r}, firsts[i+1:]), fmt.Sprintf("%q on line %d", r.words, r.message.Line))
				}
			}
		})
	}
}

// wantPasses allows no warning either, but one that was followed without an edit.
func wantPasses(t *testing.T, c lintCase, remedies []remedy, followed string) {
	t.Helper()
	src, env, err := apply(string(c.pipeline.Data), remedies)
	if err != nil {
		t.Fatalf("following %s: %v", followed, err)
	}
	messages, passed := messagesOf(src, plan.Options{LookupEnv: func(name string) (string, bool) {
		value, set := env[name]
		return value, set
	}})
	messages = slices.DeleteFunc(messages, func(m config.Error) bool {
		return slices.ContainsFunc(remedies, func(r remedy) bool { return len(r.edits) == 0 && r.message == m })
	})
	if !passed || len(messages) > 0 {
		t.Errorf("following %s gives\n%s\nof which lint says\n%v", followed, src, messages)
	}
}
