package child

import (
	"os/exec"
	"testing"
)

func TestAChildInheritsNoCredentials(t *testing.T) {
	t.Setenv("NATS_PASSWORD", "xyzzy")
	t.Setenv("OTHER", "kept")
	var seen string
	c, err := Start(t.Context(), "native", exec.Command("sh", "-c", `echo "\"$NATS_PASSWORD,$OTHER\"" >&3`), &seen)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	if seen != ",kept" {
		t.Errorf("the child sees %q", seen)
	}
}
