package main

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/ringbus/ringbus/internal/testing/modeltest"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"worker": main, "nats-server": natsServerMain})
}

func TestScripts(t *testing.T) {
	t.Parallel()
	examples, err := filepath.Abs("../../examples")
	must(t, err)
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		UpdateScripts:       os.Getenv("UPDATE") != "",
		Setup: func(env *testscript.Env) error {
			return errors.Join(os.CopyFS(filepath.Join(env.WorkDir, "examples"), os.DirFS(examples)), os.CopyFS(filepath.Join(env.WorkDir, "models"), modeltest.Files))
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// onejson checks that the last command printed exactly one JSON value.
			"onejson": func(ts *testscript.TestScript, _ bool, _ []string) {
				if !json.Valid([]byte(ts.ReadFile("stdout"))) {
					ts.Fatalf("stdout is not one JSON value")
				}
			},
			// nopath leaves the PATH with only the folder that holds the worker.
			"nopath": func(ts *testscript.TestScript, _ bool, _ []string) {
				ts.Setenv("PATH", filepath.SplitList(ts.Getenv("PATH"))[0])
			},
		},
	})
}
