package resident

import (
	"os/exec"
	"testing"
)

func TestAChildInheritsNoLogin(t *testing.T) {
	t.Setenv("NATS_PASSWORD", "xyzzy")
	t.Setenv("OTHER", "kept")
	c, err := startChild("native", exec.Command("sh", "-c", `echo "\"$NATS_PASSWORD,$OTHER\"" >&3`))
	if err != nil {
		t.Fatal(err)
	}
	defer c.wait()
	var seen string
	if err := c.receive(t.Context(), &seen); err != nil || seen != ",kept" {
		t.Errorf("the child sees %q, %v", seen, err)
	}
}
