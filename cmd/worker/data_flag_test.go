package main

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestDataWithAServerIsAnError(t *testing.T) {
	t.Parallel()
	url, data := serve(t, "127.0.0.1:0").URL(), t.TempDir()
	must(t, os.Mkdir(filepath.Join(data, "jetstream"), 0o700))
	context := writeFile(t, "hub.json", `{"url": "`+url+`"}`)
	file := writeFile(t, "p.yaml", `{name: p, topics: {in: {subject: "in.{key}"}}, kernels: {k: {use: ewma, subscribes: [in], publishes: {out: []}}}}`)
	for _, named := range []struct{ flags, variables []string }{
		{flags: []string{"--server", url}}, {flags: []string{"--context", context}},
		{variables: []string{"NATS_URL=" + url}}, {variables: []string{"NATS_CONTEXT=" + context}},
	} {
		for _, command := range [][]string{{"run", file, "--http", "off"}, {"ctl", "export", "--pipeline", file}} {
			cmd := workerCommand(file)
			cmd.Args, cmd.Env = slices.Concat(cmd.Args[:1], command, []string{"--data", data}, named.flags), append(cmd.Env, named.variables...)
			worker := launch(t, cmd)
			worker.awaitOutput("--data is the embedded server's folder")
			worker.wantExit(1)
		}
	}
}

func TestNoSyncNeedsData(t *testing.T) {
	t.Parallel()
	worker := launch(t, workerCommand("p.yaml", "--no-sync"))
	worker.awaitOutput("add --data DIR")
	worker.wantExit(1)
}
