package main

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// A client stands in for the nats command.
func TestTheGuideToFindingAWrongResultWorksAsWritten(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	l := newLearner(t)
	l.enter("go install ./cmd/worker", "")
	l.run("worker new ../boiler", "")
	l.enter("cd ../boiler", "")
	pub := regexp.MustCompile(`nats pub (\S+) '(.*)'`)
	for _, b := range blocksOf(t, repository+"/docs/guides/debugging.md") {
		command, shown, _ := strings.Cut(strings.TrimPrefix(b.text, "$ "), "\n")
		switch {
		case strings.HasPrefix(command, "worker ctl tap"):
			l.subscriber = l.open(command, shown)
		case pub.MatchString(command):
			client := connect(t, l.worker.awaitOutput(`NATS +(\S+)`))
			for _, words := range pub.FindAllStringSubmatch(b.text, -1) {
				must(t, client.Publish(words[1], []byte(words[2])))
			}
		case strings.HasPrefix(command, "cat "):
			text, _, _ := strings.Cut(shown, "$ ")
			saveText(t, filepath.Join(l.dir, strings.TrimPrefix(command, "cat ")), text)
			fallthrough
		default:
			l.follow(b)
		}
	}
}
