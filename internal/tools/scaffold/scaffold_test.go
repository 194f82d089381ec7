package scaffold

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/mod/modfile"

	"github.com/ringbus/ringbus/internal/plan"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readModule(t *testing.T, dir string) *modfile.File {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(dir, "go.mod"))
	must(t, err)
	mod, err := modfile.Parse("go.mod", text, nil)
	must(t, err)
	return mod
}

func TestAnyFolderNameGivesASoundProject(t *testing.T) {
	for folder, want := range map[string]string{
		"plant": "plant", "My Plant (v2)": "my-plant-v2", "2025": "2025", "null": "null", "-x.": "x", "a/b/c/": "c", `it's "$HOME" {x}`: "it-s-home-x",
		"工場": "pipeline", "v1": "pipeline", "con": "pipeline", "vendor": "pipeline", strings.Repeat("a", 200): strings.Repeat("a", 64),
	} {
		dir := t.TempDir() + "/" + folder
		_, err := Write(dir, "")
		must(t, err)
		p, err := plan.Load(filepath.Join(dir, "pipeline.yaml"), plan.Options{})
		must(t, err)
		if path := readModule(t, dir).Module.Mod.Path; p.Name != want || path != "example.com/"+want || len(p.Warnings) > 0 {
			t.Errorf("%s gives the pipeline %s in the module %s, with warnings %v; want %s", folder, p.Name, path, p.Warnings, want)
		}
	}
}

func TestTheCopyOfRingbusMayLieAnywhere(t *testing.T) {
	clone := filepath.Join(t.TempDir(), "my (own) copy")
	must(t, os.Mkdir(clone, 0o700))
	must(t, os.WriteFile(filepath.Join(clone, "go.mod"), []byte("module "+ringbusPath+"\r\ngo 1.30\r\nrequire example.org/x v1.2.3\r\n"), 0o600))
	must(t, os.WriteFile(filepath.Join(clone, "go.sum"), nil, 0o600))
	t.Chdir(clone)
	_, err := Write("../mine", ".")
	must(t, err)
	if mod := readModule(t, "../mine"); mod.Replace[0].New.Path != clone || mod.Go.Version != "1.30" || len(mod.Require) != 2 {
		t.Errorf("go.mod is:\n%s", modfile.Format(mod.Syntax))
	}
}

func TestWithNoCopyGoModAsksForThisModulesGo(t *testing.T) {
	files, err := moduleFiles("example.com/x", "")
	must(t, err)
	if want := "module example.com/x\n\ngo " + readModule(t, "../../..").Go.Version + "\n"; !strings.HasPrefix(string(files["go.mod"]), want) || len(files) != 1 {
		t.Errorf("got %q, want only a go.mod that starts %q", files, want)
	}
}
