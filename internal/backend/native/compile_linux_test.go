package native

import (
	"os/exec"
	"testing"

	"github.com/ringbus/ringbus/internal/backend/buildcache"
)

func TestAStageRunsWithTheCacheOnOrOff(t *testing.T) {
	if testing.Short() {
		t.Skip("it compiles with an empty cache")
	}
	for setting, want := range map[string]buildcache.Counters{"on": {Hits: 1, Misses: 1}, "Off": {Misses: 2}} {
		t.Setenv("RINGBUS_CACHE_DIR", t.TempDir())
		t.Setenv("RINGBUS_CACHE", setting+"\r") // as a file from Windows leaves it
		for range 2 {
			program, err := compile(t.Context(), `extern "C" int puts(const char*); int main() { puts("ran"); }`, nil)
			if err != nil {
				t.Fatal(err)
			}
			if out, err := exec.Command(program).Output(); string(out) != "ran\n" {
				t.Errorf("%s printed %q, %v", program, out, err)
			}
		}
		cache, err := buildcache.Default()
		if err != nil {
			t.Fatal(err)
		}
		if s, err := cache.Stats(); err != nil || s.Hits != want.Hits || s.Misses != want.Misses || s.Entries != int(want.Hits) {
			t.Errorf("when %q, the cache has %+v, %v", setting, s, err)
		}
	}
}
