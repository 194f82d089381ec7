package child

import (
	"os/exec"
	"testing"
)

func TestAChildInheritsNoCredentials(t *testing.T) {
	t.Setenv("NATS_PASSWORD", "xyzzy")
	t.Setenv("OTHER", "kept")
	c, err := Start("native", exec.Command("sh", "-c", `echo "\"$NATS_PASSWORD,$OTHER\"" >&3`))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	var seen string
	if err := c.Receive(t.Context(), &seen); err != nil || seen != ",kept" {
		t.Errorf("the child sees %q, %v", seen, err)
	}
}
