package lang

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const header = "package p\n\nimport \"" + RingPath + "\"\n\n"

func read(t testing.TB, path string) []byte {
	t.Helper()
	src, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return src
}

func load(t testing.TB, src string) *File {
	t.Helper()
	file, err := Load("k.go", []byte(src))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func glob(t testing.TB, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	if err != nil || len(paths) == 0 {
		t.Fatalf("%s matches %d files: %v", pattern, len(paths), err)
	}
	return paths
}

func TestRefusals(t *testing.T) {
	for _, path := range glob(t, "testdata/refused/*.kernel") {
		t.Run(filepath.Base(path), func(t *testing.T) {
			src := read(t, path)
			_, err := Load("k.go", src)
			var list Errors
			if !errors.As(err, &list) {
				t.Fatalf("got %v, want a list of errors", err)
			}
			lines := strings.Split(string(src), "\n")
			var got strings.Builder
			for _, e := range list {
				fmt.Fprintf(&got, "%v\n\t> %s\n", e, strings.Join(strings.Fields(lines[e.Pos.Line-1]), " "))
			}
			golden(t, strings.TrimSuffix(path, ".kernel")+".golden", got.String())
		})
	}
}

func TestTheWholeLanguageIsAccepted(t *testing.T) {
	k := load(t, string(read(t, "testdata/accepted.kernel"))).Kernel("K")
	if len(k.Inputs) != 3 || k.Threads != 32 || k.State.Size != 0 {
		t.Errorf("got %+v", k)
	}
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	crlf := func(src []byte) []byte { return bytes.ReplaceAll(src, []byte("\n"), []byte("\r\n")) }
	for name, save := range map[string]func([]byte) []byte{
		"CRLF":             crlf,
		"BOM":              func(src []byte) []byte { return append([]byte("\ufeff"), crlf(src)...) },
		"trailing spaces":  func(src []byte) []byte { return bytes.ReplaceAll(src, []byte("\n"), []byte(" \t\n")) },
		"no final newline": bytes.TrimSpace,
		"UTF-16": func(src []byte) []byte {
			wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(crlf(src))
			return wide
		},
	} {
		t.Run(name, func(t *testing.T) {
			want, got := load(t, string(fixture)).Kernel("Book"), load(t, string(save(fixture))).Kernel("Book")
			if got.Doc != want.Doc || got.Threads != want.Threads || fmt.Sprint(got.Params) != fmt.Sprint(want.Params) {
				t.Errorf("got %+v\nwant %+v", got, want)
			}
			refused := read(t, "testdata/refused/races.kernel")
			_, wantErr := Load("k.go", refused)
			if _, err := Load("k.go", save(refused)); err == nil || err.Error() != wantErr.Error() {
				t.Errorf("got %v\nwant %v", err, wantErr)
			}
		})
	}
}

func TestBoundsOnInputAndMessages(t *testing.T) {
	_, err := Load("k.go", make([]byte, MaxSourceBytes+1))
	if err == nil || !strings.HasPrefix(err.Error(), "k.go: the file is 1048577 bytes long") {
		t.Errorf("a long file gave %v", err)
	}
	_, err = Load("k.go", []byte("package p\n"+strings.Repeat("var _ int = 0.5\n", 200)))
	var list Errors
	if !errors.As(err, &list) || len(list) != maxErrors+1 || !strings.Contains(list[maxErrors].Message, "too many errors") {
		t.Errorf("200 mistakes gave %d messages", len(list))
	}
}

// Each function calls the one below twice, so a check that followed every call would never end.
func TestADeepTreeOfCalls(t *testing.T) {
	var src strings.Builder
	src.WriteString(header + `type In struct{ A, B [4]int }
//ring:kernel
type K struct{ Out ring.Out[In] }
func (k *K) OnIn(c *ring.Context, in *In) { k.f80(c, &in.A, &in.B) }
func (k *K) f0(c *ring.Context, a, b *[4]int) { k.Out.Emit(c, In{}); c.For(3, func(i int) { a[i] = b[i+1] }) }
`)
	for i := range 80 {
		fmt.Fprintf(&src, "func (k *K) f%d(c *ring.Context, a, b *[4]int) { k.f%d(c, a, b); k.f%[2]d(c, b, a) }\n", i+1, i)
	}
	_, err := Load("k.go", []byte(src.String()))
	if err == nil || !strings.Contains(err.Error(), "more than 65536 times") || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v", err)
	}
}

func FuzzLoad(f *testing.F) {
	for _, path := range append(glob(f, "testdata/refused/*.kernel"), "testdata/accepted.kernel", "fixture_test.go") {
		f.Add(read(f, path))
	}
	f.Fuzz(func(t *testing.T, src []byte) {
		file, err := Load("k.go", src)
		if (file == nil) == (err == nil) || file != nil && len(file.Kernels) == 0 {
			t.Errorf("got %v and %v", file, err)
		}
	})
}
