package main

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/compiler/lang"
	"github.com/ringbus/ringbus/internal/plan"
)

const repository = "../.."

// block is a fenced block of a page.
type block struct {
	language, text string
	file           string // the last one that the sentence before it names
}

var (
	fenced    = regexp.MustCompile("(?ms)^(?:([^\n`][^\n]*|`[^`][^\n]*)\n\n)?```(\\w*)\n(.*?)^```$")
	namedFile = regexp.MustCompile(".*`([\\w/]+\\.(?:go|yaml))`")
)

func blocksOf(t *testing.T, page string) (blocks []block) {
	t.Helper()
	for _, m := range fenced.FindAllStringSubmatch(readText(t, page), -1) {
		b := block{language: m[2], text: m[3]}
		if named := namedFile.FindStringSubmatch(m[1]); named != nil {
			b.file = named[1]
		}
		blocks = append(blocks, b)
	}
	return blocks
}

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func saveText(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

var (
	wholeKernel   = regexp.MustCompile(`(?ms)^package .*^//ring:kernel`)
	wholePipeline = regexp.MustCompile(`(?ms)^name:.*^kernels:`)
	usedFile      = regexp.MustCompile(`use: "?([\w./]+\.go):(\w+)`)
)

// TestEveryKernelAndPipelineInTheManualPassesLint gives a pipeline the kernels
// that it uses from the pages, or else from the examples.
func TestEveryKernelAndPipelineInTheManualPassesLint(t *testing.T) {
	t.Parallel()
	var sources []string
	pipelines := map[string][]string{}
	for _, page := range glob(t, "README.md", "docs/*.md", "examples/*/README.md") {
		for _, b := range blocksOf(t, page) {
			if b.language == "go" && wholeKernel.MatchString(b.text) {
				_, err := lang.Load(page, []byte(b.text))
				must(t, err)
				sources = append(sources, b.text)
			} else if b.language == "yaml" && wholePipeline.MatchString(b.text) {
				pipelines[page] = append(pipelines[page], b.text)
			}
		}
	}
	if len(sources) == 0 || len(pipelines) == 0 {
		t.Fatal("the manual seems to show no kernel or no pipeline")
	}
	for _, path := range glob(t, "examples/*/*.go") {
		sources = append(sources, readText(t, path))
	}
	for page, texts := range pipelines {
		for _, text := range texts {
			if err := lintWith(t, text, sources); err != nil {
				t.Errorf("%s shows a pipeline that lint refuses:\n%v\n%s", page, err, text)
			}
		}
	}
}

func lintWith(t *testing.T, pipeline string, sources []string) error {
	dir := t.TempDir()
	for _, use := range usedFile.FindAllStringSubmatch(pipeline, -1) {
		for _, source := range sources {
			if strings.Contains(source, "\ntype "+use[2]+" struct") {
				saveText(t, filepath.Join(dir, use[1]), source)
				break
			}
		}
	}
	_, err := plan.Parse(filepath.Join(dir, "pipeline.yaml"), []byte(pipeline), plan.Options{})
	return err
}

func glob(t *testing.T, patterns ...string) (paths []string) {
	t.Helper()
	for _, pattern := range patterns {
		matches, err := filepath.Glob(filepath.Join(repository, pattern))
		must(t, err)
		paths = append(paths, matches...)
	}
	return paths
}

var (
	pageLink  = regexp.MustCompile(`\]\(([^):# ]*)(#[^)]*)?\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notAnchor = regexp.MustCompile(`[^\w -]`)
)

func TestEveryLinkInTheManualLeadsSomewhere(t *testing.T) {
	t.Parallel()
	for _, page := range glob(t, "README.md", "docs/*.md", "examples/*/README.md") {
		for _, link := range pageLink.FindAllStringSubmatch(fenced.ReplaceAllString(readText(t, page), "$1"), -1) {
			target := filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page)))
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if link[2] != "" && !slices.Contains(anchorsOf(readText(t, target)), link[2]) {
				t.Errorf("%s: %s has no heading %s", page, target, link[2])
			}
		}
	}
}

func anchorsOf(page string) (anchors []string) {
	for _, m := range heading.FindAllStringSubmatch(page, -1) {
		anchors = append(anchors, "#"+strings.ReplaceAll(notAnchor.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-"))
	}
	return anchors
}
