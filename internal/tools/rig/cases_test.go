package rig

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/ringbus/ringbus/internal/worker"
)

func TestFilesSavedOnWindowsGiveTheSameResult(t *testing.T) {
	const cases = "pipeline: .\\sub\\p.yaml\ncases:\n  Köln:\n    - publish: {in.Köln: {value: 1}}  \n    - expect:\n        out.Köln: {mean: 2}\n"
	const pipeline = "name: p\ntopics: {in: {subject: 'in.{key}'}, out: {subject: 'out.{key}'}}\nkernels: {k: {use: ewma, subscribes: in, publishes: out}}\n"
	for name, save := range map[string]func(string) (string, error){
		"UTF-8 with a mark": unicode.UTF8BOM.NewEncoder().String,
		"UTF-16":            unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String,
	} {
		dir := t.TempDir()
		must(t, os.Mkdir(filepath.Join(dir, "sub"), 0o700))
		for path, text := range map[string]string{"cases.yaml": cases, "sub/p.yaml": pipeline} {
			saved, err := save(strings.ReplaceAll(text, "\n", "\r\n"))
			must(t, err)
			must(t, os.WriteFile(filepath.Join(dir, path), []byte(saved), 0o600))
		}
		suite, err := LoadSuite(filepath.Join(dir, "cases.yaml"))
		must(t, err)
		failure, err := suite.Run(t.Context(), suite.Cases[0], worker.Auto, nil)
		must(t, err)
		if failure == nil || failure.Line != 6 || !strings.HasSuffix(failure.Message, "mean: got 1, want 2") || suite.Cases[0].Name != "Köln" {
			t.Errorf("%s: case %s gives %v", name, suite.Cases[0].Name, failure)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAVariableThatIsNeverReadIsRefused(t *testing.T) {
	dir := t.TempDir()
	for path, text := range map[string]string{
		"cases.yaml": "pipeline: p.yaml\nvars: {NAME: a, SUBJCT: b}\ncases: {c: [{expect: nothing}]}\n",
		"p.yaml":     "name: ${NAME}\ntopics: {in: {subject: '${SUBJECT:-in}'}, out: {subject: out}}\nkernels: {k: {use: ewma, subscribes: in, publishes: out}}\n",
	} {
		must(t, os.WriteFile(filepath.Join(dir, path), []byte(text), 0o600))
	}
	const want = ":2:17: the pipeline never reads the variable SUBJCT; did you mean SUBJECT?"
	if _, err := LoadSuite(filepath.Join(dir, "cases.yaml")); err == nil || !strings.HasSuffix(err.Error(), want) {
		t.Errorf("got %v, want %s", err, want)
	}
}
