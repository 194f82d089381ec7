package main

import (
	"os/exec"
	"strings"
	"testing"
)

func TestDemoNeedsNothing(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	cmd := exec.Command("worker", "demo")
	cmd.Env, cmd.Dir = []string{"PATH="}, t.TempDir()
	demo := launch(t, cmd)
	demo.wantExit(0)
	for _, want := range []string{
		`on the go backend`,
		`(?s)alert +pump.*alert +boiler.*dead letter +sensors.motor.*alert +turbine.*alert +pump`,
		`boiler +[▁-▇]*█[▁-▇]* +18\d\.\d\d °C`,
		`4 of 4 found, 0 false alarms`,
		`[1-9][\d,]+ in, [1-9][\d,]* out, 1 dead, 0 dropped`,
	} {
		demo.awaitOutput(want)
	}
	if strings.Contains(demo.printed.String(), "\x1b") {
		t.Error("escape codes were written to a pipe")
	}
}
