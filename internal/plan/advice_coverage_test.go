package plan_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// verb matches one of package fmt.
var verb = regexp.MustCompile(`%(\[\d+\])?[-+#0-9.]*[a-zA-Z]`)

// notFollowed matches the file and text of what only looks like lint's advice, or cannot be followed here.
var notFollowed = regexp.MustCompile(strings.Join([]string{
	`the file is not text|no part of the key is named`,                                                        // no file gets these, since lint has mended or reported the cause
	`; (the most is|a \S+ (has|holds) at most|it has |these are the rest|up to %d more|math has|%s takes %s)`, // facts
	`^(compiled|number|msgpack_decode|proto_(wire|scan|convert)|time_decode)\.go`,                             // for Register, and for senders of records
	`^npy\.go|\.npz|finite numbers`,                                                                           // these take NumPy to follow
}, "|"))

// A message gives its advice after a semicolon, and ", or " stands between alternatives. So the source says what must be followed.
func TestAllAdviceIsFollowedInSomeCase(t *testing.T) {
	var followed [][]remedy
	cases, _ := lintCases(t)
	for _, c := range cases {
		if c.following != "" {
			followed = append(followed, remediesOf(t, c)...)
		}
	}
	for _, c := range generatedCases() {
		messages, _ := messagesOf(c.bad, c.opts)
		followed = append(followed, slices.Repeat([]remedy{{message: messages[0]}}, len(c.followed)))
	}
	for _, c := range fileCases(t) {
		followed = append(followed, slices.Repeat([]remedy{{message: c.refusal(t)}}, c.ways()))
	}
	for text, where := range stringLiterals(t, ".", "../../config", "../../topics", "../record/codec", "../record/table", "../record/textfile", "../compiler/lang") {
		_, advice, advises := strings.Cut(text, "; ")
		if !advises || notFollowed.MatchString(filepath.Base(where.Filename)+": "+text) {
			continue
		}
		parts := verb.Split(text, -1)
		for i := range parts {
			parts[i] = regexp.QuoteMeta(parts[i])
		}
		format, ways := regexp.MustCompile(strings.Join(parts, ".*")), 1+strings.Count(advice, ", or ")
		if !slices.ContainsFunc(followed, func(group []remedy) bool { return len(group) >= ways && format.MatchString(group[0].message.Message) }) {
			t.Errorf("%s: no case in testdata/messages follows this in %d ways: %s", where, ways, text)
		}
	}
}

// stringLiterals returns those of some folders' Go files, but not their tests', each with one of its places.
func stringLiterals(t *testing.T, folders ...string) map[string]token.Position {
	literals, files := map[string]token.Position{}, token.NewFileSet()
	for _, folder := range folders {
		paths, _ := filepath.Glob(filepath.Join(folder, "*.go"))
		if len(paths) == 0 {
			t.Fatalf("%s has no Go files", folder)
		}
		for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
			file, err := parser.ParseFile(files, path, nil, 0)
			if err != nil {
				t.Fatal(err)
			}
			for node := range ast.Preorder(file) {
				if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
					text, _ := strconv.Unquote(literal.Value)
					literals[text] = files.Position(literal.Pos())
				}
			}
		}
	}
	return literals
}
