package watch

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ringbus/ringbus/internal/testing/eventually"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

// watchFile returns what each reload finds in a file. One that finds "again" asks to be repeated.
func watchFile(t *testing.T, path string) <-chan string {
	files, found := new(Files), make(chan string, 100)
	read := func() (text string) {
		_ = files.Read(func(beforeOpen func(string)) error {
			beforeOpen(path)
			data, err := os.ReadFile(path)
			text = string(data)
			return err
		})
		return text
	}
	read()
	var watching sync.WaitGroup
	watching.Go(func() {
		files.Watch(t.Context(), slog.New(slog.DiscardHandler), func(context.Context) bool {
			text := read()
			found <- text
			return text == "again"
		})
	})
	t.Cleanup(watching.Wait)
	return found
}

func wantNext(t *testing.T, found <-chan string, want string) {
	t.Helper()
	select {
	case got := <-found:
		if got != want {
			t.Fatalf("a reload found %q, want %q", got, want)
		}
	case <-time.After(eventually.Timeout):
		t.Fatalf("no reload found %q", want)
	}
}

func TestEachWayOfSavingIsNoticed(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path := filepath.Join(dir, "p.yaml")
	write(t, path, "first")
	found := watchFile(t, path)

	write(t, path, "in place")
	wantNext(t, found, "in place")

	write(t, path+"~", "by rename")
	must(t, os.Rename(path+"~", path))
	wantNext(t, found, "by rename")

	must(t, os.Remove(path))
	wantNext(t, found, "")
	write(t, filepath.Join(dir, "unrelated"), "text")
	write(t, path, "again")
	wantNext(t, found, "again")
	wantNext(t, found, "again")
}

// Kubernetes links each file through ..data, and renames another link over that.
func TestAConfigMapIsFollowed(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("links need a privilege")
	}
	t.Parallel()
	dir := t.TempDir()
	update := func(text string) {
		write(t, filepath.Join(dir, ".."+text, "p.yaml"), text)
		must(t, os.Symlink(".."+text, filepath.Join(dir, "..data_tmp")))
		must(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	}
	update("one")
	must(t, os.Symlink("..data/p.yaml", filepath.Join(dir, "p.yaml")))
	found, before := watchFile(t, filepath.Join(dir, "p.yaml")), "one"
	for _, text := range []string{"two", "six"} {
		update(text)
		must(t, os.RemoveAll(filepath.Join(dir, ".."+before)))
		wantNext(t, found, text)
		before = text
	}
}

func TestAFileIsNotReadWhileItsWriterHasItOpen(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells")
	}
	t.Parallel()
	path := filepath.Join(t.TempDir(), "rows.csv")
	write(t, path, "old\n")
	found := watchFile(t, path)
	f, err := os.Create(path)
	must(t, err)
	_, err = f.WriteString("half\n")
	must(t, err)
	select {
	case got := <-found:
		t.Fatalf("a reload found %q", got)
	case <-time.After(3 * quietPeriod):
	}
	_, err = f.WriteString("whole\n")
	must(t, err)
	must(t, f.Close())
	wantNext(t, found, "half\nwhole\n")
}

func TestAFileThatChangesAsItIsReadIsRefused(t *testing.T) {
	path, files := filepath.Join(t.TempDir(), "p.yaml"), new(Files)
	must(t, files.Read(func(func(string)) error { return nil }))
	err := files.Read(func(beforeOpen func(string)) error {
		beforeOpen(path)
		write(t, path, "late")
		return nil
	})
	if err == nil || !strings.Contains(err.Error(), "changed while it was being read") {
		t.Errorf("got %v", err)
	}
}
