package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/bus"
)

// A client stands in for the nats command.
func TestTheGuideToModelsGivesTheAnswersThatItShows(t *testing.T) {
	skipIfShort(t)
	c, dir := newCluster(t, bus.ServerOptions{}), t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(guideModels)))
	l, answers := &learner{t: t, dir: dir}, 0
	request := regexp.MustCompile(`(?m)^\$ nats request (\S+) '(.*)' --raw\n(.*)`)
	for _, b := range blocksOf(t, repository+"/docs/guides/models.md") {
		if b.language == "yaml" {
			if l.worker != nil {
				l.worker.stop()
			}
			saveText(t, filepath.Join(dir, b.file), b.text)
			l.worker = launch(t, workerCommand(filepath.Join(dir, b.file), "--backend", "go", "--server", c.url))
			l.worker.awaitOutput(`is ready`)
		}
		if command, shown, _ := strings.Cut(b.text, "\n"); strings.HasPrefix(command, "$ worker lint") {
			l.run(command[2:], shown)
		}
		for _, step := range request.FindAllStringSubmatch(b.text, -1) {
			reply, err := c.client.Request(step[1], []byte(step[2]), timeout)
			must(t, err)
			if answers++; !regexp.MustCompile("^" + patternOf(step[3]) + "$").Match(reply.Data) {
				t.Errorf("got %s, but the page shows\n%s", reply.Data, step[0])
			}
		}
	}
	if answers == 0 {
		t.Error("the guide seems to make no request")
	}
}
