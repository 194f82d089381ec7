package plan_test

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/plan"
)

// fileCase is one line of testdata/advice_files.txtar, whose comment gives the format.
type fileCase struct {
	words string
	texts []string
	files map[string]string
}

var (
	alternatives = regexp.MustCompile(`«[^»]*»`)
	placeholder  = regexp.MustCompile(`\$\d`)
	repetition   = regexp.MustCompile(`\{(\d+)\*([^}]*)\}`)
	inclusion    = regexp.MustCompile(`\{<[^}]*\}`)
	escapes      = strings.NewReplacer(`\n`, "\n", `\r`, "\r", `\0`, "\x00")
)

func fileCases(t *testing.T) (cases []fileCase) {
	t.Helper()
	archive, err := txtar.ParseFile("testdata/advice_files.txtar")
	if err != nil {
		t.Fatal(err)
	}
	files := map[string]string{}
	for _, f := range archive.Files {
		if f.Name != "cases" {
			files[f.Name] = strings.TrimSuffix(string(f.Data), "\n")
			continue
		}
		for line := range strings.Lines(strings.TrimSpace(string(f.Data))) {
			parts := strings.Split(line, "¦")
			cases = append(cases, fileCase{strings.TrimSpace(parts[0]), parts[1:], maps.Clone(files)})
		}
	}
	return cases
}

// ways returns in how many ways the case follows its advice.
func (c fileCase) ways() int {
	return strings.Count(alternatives.FindString(strings.Join(c.texts, "")), "→")
}

// text returns what stands for a placeholder, before any advice is followed (way 0) or after.
func (c fileCase) text(t *testing.T, index, way int) string {
	if index >= len(c.texts) {
		return ""
	}
	text := alternatives.ReplaceAllStringFunc(strings.TrimSpace(c.texts[index]), func(all string) string {
		return strings.Trim(strings.Split(strings.Trim(all, "«»"), "→")[way], " ")
	})
	text = repetition.ReplaceAllStringFunc(escapes.Replace(text), func(all string) string {
		parts := repetition.FindStringSubmatch(all)
		count, _ := strconv.Atoi(parts[1]) // it is digits
		return strings.Repeat(parts[2], count)
	})
	return inclusion.ReplaceAllStringFunc(text, func(all string) string {
		content, err := os.ReadFile(strings.Trim(all, "{<}"))
		if err != nil {
			t.Fatal(err)
		}
		return string(content)
	})
}

func (c fileCase) lint(t *testing.T, way int) (_ config.Errors, passed bool) {
	files := fstest.MapFS{}
	for name, template := range c.files {
		files["testdata/"+name] = &fstest.MapFile{Data: []byte(placeholder.ReplaceAllStringFunc(template, func(number string) string {
			return c.text(t, int(number[1]-'1'), way)
		}))}
	}
	return messagesOf(string(files["testdata/p.yaml"].Data), plan.Options{FS: files})
}

// refusal returns the message that the case follows.
func (c fileCase) refusal(t *testing.T) config.Error {
	t.Helper()
	messages, _ := c.lint(t, 0)
	i := slices.IndexFunc(messages, func(m config.Error) bool { return strings.Contains(m.Message, c.words) })
	if i < 0 {
		t.Errorf("lint says %.500s, want %q", fmt.Sprint(messages), c.words)
		return config.Error{}
	}
	return messages[i]
}

func TestFollowingAdviceForOtherFiles(t *testing.T) {
	for _, c := range fileCases(t) {
		refusal := c.refusal(t)
		for way := 1; way <= c.ways(); way++ {
			if messages, passed := c.lint(t, way); !passed || len(messages) > 0 {
				t.Errorf("after following %q in way %d, lint says %.500s", refusal.Message, way, fmt.Sprint(messages))
			}
		}
	}
}
