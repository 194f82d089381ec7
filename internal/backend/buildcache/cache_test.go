package buildcache

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

func open(t *testing.T, o Options) *Cache {
	t.Helper()
	c, err := New(o)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// expect loads an entry of 1,000 bytes, and checks whether the cache had it.
func expect(t *testing.T, c *Cache, cached bool, key ...string) Entry {
	t.Helper()
	want, built := []byte(strings.Repeat(strings.Join(key, "+"), 1000)[:1000]), false
	e, err := c.Load(t.Context(), key, func(string) ([]byte, error) {
		built = true
		return want, nil
	})
	if err != nil || !bytes.Equal(e.Data, want) || e.Cached != cached || built == cached {
		t.Errorf("%v gave %.9q, %v; cached %v, built %v", key, e.Data, err, e.Cached, built)
	}
	return e
}

func stats(t *testing.T, c *Cache) Stats {
	t.Helper()
	s, err := c.Stats()
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func age(t *testing.T, path string, hours int) {
	t.Helper()
	if err := os.Chtimes(path, time.Time{}, time.Now().Add(-time.Duration(hours)*time.Hour)); err != nil {
		t.Fatal(err)
	}
}

func TestAKeyIsBuiltOnceAndThenFoundInMemoryOrOnDisk(t *testing.T) {
	c := open(t, Options{Dir: t.TempDir()})
	first := expect(t, c, false, "a", "bc")
	expect(t, c, false, "ab", "c")
	expect(t, open(t, c.Options), true, "a", "bc")
	if err := os.Remove(first.Path); err != nil {
		t.Fatal(err)
	}
	if e := expect(t, c, true, "a", "bc"); e.Path != "" {
		t.Errorf("a file that is gone is said to be at %s", e.Path)
	}
	if s := stats(t, c); s.Hits != 2 || s.Misses != 2 || s.Entries != 1 || s.Bytes != 1032 || s.MemoryBytes != 2000 {
		t.Errorf("the cache has %+v", s)
	}
}

func TestADamagedFileIsBuiltAgain(t *testing.T) {
	o := Options{Dir: t.TempDir()}
	path := expect(t, open(t, o), false, "a").Path
	for _, damaged := range [][]byte{nil, make([]byte, 1032)} {
		if err := errors.Join(os.WriteFile(path, damaged, 0o600), os.WriteFile(filepath.Join(o.Dir, countersFile), damaged, 0o600)); err != nil {
			t.Fatal(err)
		}
		expect(t, open(t, o), false, "a")
		expect(t, open(t, o), true, "a")
	}
}

func TestAFolderThatIsGoneOrCannotBeWrittenFailsNoBuild(t *testing.T) {
	c := open(t, Options{Dir: t.TempDir()})
	if err := os.RemoveAll(c.Dir); err != nil {
		t.Fatal(err)
	}
	expect(t, c, false, "a")
	expect(t, open(t, c.Options), true, "a")

	// A file in the folder's place stops even root.
	if err := errors.Join(os.RemoveAll(c.path("")), os.WriteFile(c.path(""), nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	expect(t, c, false, "b")
	if e := expect(t, c, true, "b"); e.Path != "" {
		t.Errorf("what was never stored is said to be at %s", e.Path)
	}
}

func TestAFailedBuildLeavesNothing(t *testing.T) {
	c, broken := open(t, Options{Dir: t.TempDir()}), errors.New("broken")
	_, err := c.Load(t.Context(), []string{"a"}, func(folder string) ([]byte, error) {
		return []byte("half"), errors.Join(os.WriteFile(filepath.Join(folder, "half"), nil, 0o600), broken)
	})
	if left, _ := os.ReadDir(c.path("")); !errors.Is(err, broken) || len(left) > 0 {
		t.Errorf("got %v, and %v is left", err, left)
	}
	expect(t, c, false, "a")
}

func TestWhatWasUsedLongestAgoGoes(t *testing.T) {
	c := open(t, Options{Dir: t.TempDir(), MaxBytes: 2100, MaxMemoryBytes: 2100})
	age(t, expect(t, c, false, "a").Path, 2)
	age(t, expect(t, c, false, "b").Path, 1)
	expect(t, c, true, "a")
	expect(t, c, false, "c")
	if s := stats(t, c); s.Bytes != 2064 || s.MemoryBytes != 2000 {
		t.Errorf("the cache has %+v", s)
	}
	expect(t, open(t, c.Options), true, "a")
	expect(t, c, false, "b")

	small := open(t, Options{Dir: t.TempDir(), MaxBytes: 10, MaxMemoryBytes: 10})
	expect(t, small, false, "a")
	expect(t, small, false, "a")
}

func TestClearSparesRunningBuildsAndOthersFiles(t *testing.T) {
	c := open(t, Options{Dir: t.TempDir()})
	expect(t, c, false, "a")
	for name, hours := range map[string]int{"build-running": 4, "build-abandoned": 25, "mine": 25} {
		if err := os.Mkdir(c.path(name), 0o700); err != nil {
			t.Fatal(err)
		}
		age(t, c.path(name), hours)
	}
	if err := c.Clear(); err != nil || stats(t, c) != (Stats{}) {
		t.Errorf("got %v, and the cache has %+v", err, stats(t, c))
	}
	if left, _ := filepath.Glob(c.path("*")); !slices.Equal(left, []string{c.path("build-running"), c.path("mine")}) {
		t.Errorf("%v is left", left)
	}
	expect(t, c, false, "a")
}

func TestProcessesBuildOnceBetweenThem(t *testing.T) {
	const processes, goroutines = 3, 3
	var all sync.WaitGroup
	defer all.Wait()
	if dir := os.Getenv("SHARED_CACHE"); dir != "" {
		for range goroutines {
			all.Go(func() {
				e, err := open(t, Options{Dir: dir}).Load(t.Context(), nil, func(string) ([]byte, error) {
					time.Sleep(100 * time.Millisecond) // for the others to arrive, though they need not
					return []byte("built"), nil
				})
				if err != nil || string(e.Data) != "built" {
					t.Errorf("got %q, %v", e.Data, err)
				}
			})
		}
		return
	}
	c := open(t, Options{Dir: t.TempDir()})
	for range processes {
		all.Go(func() {
			cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
			cmd.Env = append(os.Environ(), "SHARED_CACHE="+c.Dir)
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Errorf("%v: %s", err, out)
			}
		})
	}
	all.Wait()
	if s := stats(t, c); s.Misses != 1 || s.Hits != processes*goroutines-1 || s.CompileTime < 100*time.Millisecond {
		t.Errorf("the cache has %+v", s)
	}
}

func TestAWaitForAnothersBuildCanBeGivenUp(t *testing.T) {
	c := open(t, Options{Dir: t.TempDir()})
	_, err := c.Load(t.Context(), nil, func(string) ([]byte, error) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		_, err := c.Load(ctx, nil, func(string) ([]byte, error) { return nil, errors.New("built twice") })
		return nil, err
	})
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
}
