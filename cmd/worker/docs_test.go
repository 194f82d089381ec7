package main

import (
	"cmp"
	"io/fs"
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

// guideModels holds the files that the Python scripts of docs/guides/models.md save.
const guideModels = "testdata/guide"

// block is a fenced block of a page.
type block struct {
	language, text string
	file           string // the last file name in the line of text before the block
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
	for _, page := range pages(t) {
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
	must(t, os.CopyFS(dir, os.DirFS(guideModels)))
	saveText(t, filepath.Join(dir, "fraud.json"), readText(t, repository+"/examples/fraud/fraud.json"))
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

// pages returns the path of every Markdown file that a user reads.
func pages(t *testing.T) []string {
	t.Helper()
	return glob(t, "*.md", "docs/*.md", "docs/*/*.md", "examples/*.md", "examples/*/*.md")
}

// proseOf returns a page without its fenced blocks.
func proseOf(t *testing.T, page string) string {
	t.Helper()
	return fenced.ReplaceAllString(readText(t, page), "$1")
}

var (
	relativeLink = regexp.MustCompile(`\]\(([^):# ]*)(#[^)]*)?\)`)
	heading      = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notAnchor    = regexp.MustCompile(`[^\w -]`)
	manualPath   = regexp.MustCompile(`\b(docs/[\w/-]+\.\w+)(#[\w-]+)?`)
	sourcePath   = regexp.MustCompile("[` ](?:\\./)?((?:cmd|deploy|examples|gpu|internal|ringkernel|scripts)/[\\w/.-]*\\w)")
)

// wantTarget reports a file that does not exist, or that has no heading for the anchor, which may be empty.
func wantTarget(t *testing.T, citedIn, target, anchor string) {
	t.Helper()
	if _, err := os.Stat(target); err != nil {
		t.Errorf("%s: %v", citedIn, err)
	} else if anchor != "" && !slices.Contains(anchorsOf(proseOf(t, target)), anchor) {
		t.Errorf("%s: %s has no heading %s", citedIn, target, anchor)
	}
}

// anchorsOf returns the anchors that GitHub gives to a page's headings.
func anchorsOf(prose string) (anchors []string) {
	for _, m := range heading.FindAllStringSubmatch(prose, -1) {
		anchors = append(anchors, "#"+strings.ReplaceAll(notAnchor.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-"))
	}
	return anchors
}

func TestEveryLinkInTheManualLeadsSomewhere(t *testing.T) {
	t.Parallel()
	for _, page := range pages(t) {
		for _, link := range relativeLink.FindAllStringSubmatch(proseOf(t, page), -1) {
			wantTarget(t, page, filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page))), link[2])
		}
	}
}

func TestTheReadmeListsEveryPageOfTheManual(t *testing.T) {
	t.Parallel()
	_, contents, _ := strings.Cut(readText(t, filepath.Join(repository, "README.md")), "## Manual")
	for _, page := range glob(t, "docs/*.md", "docs/*/*.md") {
		if !strings.Contains(contents, "]("+manualPath.FindString(filepath.ToSlash(page))+")") {
			t.Errorf("the README's table of pages leaves out %s", page)
		}
	}
}

func TestEverySourcePathInTheManualExists(t *testing.T) {
	t.Parallel()
	for _, page := range pages(t) {
		if filepath.Base(page) == "CHANGELOG.md" { // it names packages that were removed
			continue
		}
		for _, cited := range sourcePath.FindAllStringSubmatch(readText(t, page), -1) {
			wantTarget(t, page, filepath.Join(repository, cited[1]), "")
		}
	}
}

// Comments, error messages and scripts cite pages by their paths from the repository's root.
func TestEveryPageThatTheSourceCitesExists(t *testing.T) {
	t.Parallel()
	skipped := []string{".git", "build"}
	must(t, fs.WalkDir(os.DirFS(repository), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains(skipped, name):
			return fs.SkipDir
		case entry.Type().IsRegular() && filepath.Ext(name) != ".md":
			for _, cited := range manualPath.FindAllStringSubmatch(readText(t, filepath.Join(repository, name)), -1) {
				wantTarget(t, name, filepath.Join(repository, cited[1]), cited[2])
			}
		}
		return nil
	}))
}
