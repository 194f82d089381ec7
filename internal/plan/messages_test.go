package plan_test

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/plan"
)

var update = flag.Bool("update", false, "rewrite the expected messages")

// lintCase is a pipeline, what lint says of it and, perhaps, the ways of following lint's advice. Each is a file of an archive.
type lintCase struct {
	name           string
	pipeline, says *txtar.File
	following      string
}

// lintCases returns the cases, and the archives that hold them, by path.
func lintCases(tb testing.TB) (cases []lintCase, archives map[string]*txtar.Archive) {
	tb.Helper()
	paths, err := filepath.Glob("testdata/messages/*.txtar")
	if err != nil || len(paths) == 0 {
		tb.Fatalf("found %d files of cases: %v", len(paths), err)
	}
	archives = map[string]*txtar.Archive{}
	for _, path := range paths {
		if archives[path], err = txtar.ParseFile(path); err != nil {
			tb.Fatal(err)
		}
		for i := range archives[path].Files {
			switch f := &archives[path].Files[i]; f.Name {
			case "says":
				cases[len(cases)-1].says = f
			case "following":
				cases[len(cases)-1].following = string(f.Data)
			default:
				cases = append(cases, lintCase{name: filepath.Base(path) + "/" + f.Name, pipeline: f})
			}
		}
	}
	return cases, archives
}

func TestMessages(t *testing.T) {
	cases, archives := lintCases(t)
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			got := lint(t, c.pipeline.Data)
			if *update {
				c.says.Data = []byte(got)
			}
			if diff := cmp.Diff(string(c.says.Data), got); diff != "" {
				t.Errorf("messages (-want +got):\n%s", diff)
			}
		})
	}
	if !*update {
		return
	}
	for path, archive := range archives {
		if err := os.WriteFile(path, txtar.Format(archive), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func lint(t *testing.T, src []byte) string {
	var text strings.Builder
	p, err := plan.Parse("testdata/p.yaml", src, plan.Options{})
	if errs, ok := errors.AsType[config.Errors](err); ok {
		text.WriteString(errs.Error() + "\n")
	} else if err != nil {
		t.Fatalf("the error has no position: %v", err)
	} else {
		for _, w := range p.Warnings {
			text.WriteString("warning: " + w.Error() + "\n")
		}
		text.WriteString("ok\n")
	}
	return strings.ReplaceAll(filepath.ToSlash(text.String()), "testdata/", "")
}

// FuzzParse checks that any file gives a whole plan, or errors of one line each with a position.
func FuzzParse(f *testing.F) {
	cases, _ := lintCases(f)
	for _, c := range cases {
		f.Add(c.pipeline.Data)
	}
	f.Fuzz(func(t *testing.T, src []byte) {
		p, err := plan.Parse("testdata/p.yaml", src, plan.Options{})
		if err == nil {
			checkWhole(t, p)
			return
		}
		errs, _ := errors.AsType[config.Errors](err)
		if len(errs) == 0 {
			t.Fatalf("the error has no position: %v", err)
		}
		for _, e := range errs {
			if e.Line < 1 || e.Column < 1 || strings.ContainsAny(e.Error(), "\n\r\x1b") || strings.Contains(e.Message, "%!") && !strings.Contains(string(src), "%") {
				t.Errorf("malformed error %q", e)
			}
		}
	})
}
