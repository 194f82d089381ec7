package config

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxBytes is the size of the largest pipeline file.
const MaxBytes = 1 << 20

// maxEntries bounds the keys, dashes and aliases in a file, since the parser's time grows with their square.
const maxEntries = 10_000

// document returns the file's one YAML document, or nil after an error.
func (r *reader) document(src []byte, ifEmpty string) *Node {
	start := r.at(1, 1)
	if len(src) > MaxBytes {
		r.errorf(start, "the file is larger than 1 MiB, the most for one; put large data in a table")
		return nil
	}
	src, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), src)
	if err != nil {
		r.errorf(start, "the file is not text (%v); save it as UTF-8", err)
		return nil
	}
	text := r.prepare(string(src))
	if r.errs != nil {
		return nil
	}
	tokens := lexer.Tokenize(text)
	if !r.checkTokens(tokens) {
		return nil
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		r.syntaxError(err)
		return nil
	}
	for _, doc := range file.Docs {
		if doc.Body != nil && doc.Body.Type() != ast.DirectiveType {
			r.anchors = map[string]*Node{}
			return r.node(doc.Body, start)
		}
	}
	r.errorf(start, "the file is empty; %s", ifEmpty)
	return nil
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// prepare returns the text for the parser, with every character still at its line and column.
// It drops trailing blanks and turns tabs before a comment into spaces, since the parser fails on tabs there.
func (r *reader) prepare(text string) string {
	var prepared strings.Builder
	for i, line := range strings.Split(lineEnds.Replace(text), "\n") {
		line = strings.TrimRight(line, " \t")
		content := strings.TrimLeft(line, " \t")
		indent := line[:len(line)-len(content)]
		runes := []rune(line)
		switch bad, tab := slices.IndexFunc(runes, isForbidden), strings.IndexByte(indent, '\t'); {
		case bad >= 0:
			r.errorf(r.at(i+1, bad+1), "the character %U cannot stand in this file; save it as UTF-8 text", runes[bad])
			return ""
		case strings.HasPrefix(content, "#"):
			line = strings.Repeat(" ", len(indent)) + content
		case tab >= 0:
			r.errorf(r.at(i+1, tab+1), "YAML cannot be indented with tabs; write spaces")
			return ""
		case strings.HasPrefix(content, "\u00a0"):
			r.errorf(r.at(i+1, len(indent)+1), "this line is indented with no-break spaces (U+00A0); write plain spaces")
			return ""
		}
		r.lines = append(r.lines, runes)
		prepared.WriteString(mask(line))
		prepared.WriteByte('\n')
	}
	return prepared.String()
}

func isForbidden(c rune) bool { return c < ' ' && c != '\t' || isMask(c) }

// checkTokens refuses a second document, which the parser would drop silently, and input that would take it too long.
func (r *reader) checkTokens(tokens token.Tokens) bool {
	var (
		depth, entries int
		begun          bool         // the first document has begun
		end            *token.Token // where the first document ends
	)
	for _, t := range tokens {
		switch t.Type {
		case token.CommentType:
			continue
		case token.DocumentHeaderType, token.DocumentEndType:
			if begun && end == nil {
				end = t
			}
			begun = true
			continue
		case token.MappingStartType, token.SequenceStartType:
			depth++
		case token.MappingEndType, token.SequenceEndType:
			depth--
		case token.MappingValueType, token.MappingKeyType, token.SequenceEntryType, token.AnchorType, token.AliasType, token.TagType:
			entries++
		}
		begun = begun || !r.onDirective(t)
		switch {
		case end != nil:
			r.errorf(r.pos(end), "a second YAML document follows; give each its own file")
			return false
		case depth > maxDepth:
			r.errorf(r.pos(t), tooDeep, maxDepth)
			return false
		case entries > maxEntries:
			r.errorf(r.pos(t), "a file has at most %d keys, dashes and aliases; write long lists in brackets, or put them in a table", maxEntries)
			return false
		}
	}
	return true
}

func (r *reader) onDirective(t *token.Token) bool {
	line := r.line(t.Position.Line)
	return len(line) > 0 && line[0] == '%'
}

// hints say what to write instead on a line where the parser gave up.
var hints = []struct {
	line *regexp.Regexp
	text string
}{
	{regexp.MustCompile(`\x{a0}`), "this line has a no-break space (U+00A0), so write a plain space there"},
	{regexp.MustCompile("^```"), "remove the lines of backquotes, which belong to Markdown"},
	{regexp.MustCompile(`subject:\s+([^\s"',]*[^\s"',$])?[{*]`), `put the subject in quotes, as in subject: "sensors.{key}"`},
	{regexp.MustCompile(`\$\{`), "a variable is written ${NAME} or ${NAME:-default}"},
	{regexp.MustCompile(`^\s*\w+(:\S|\s*=)`), "write a colon and a space after the key"},
	{regexp.MustCompile(``), "check the indentation, quotes and brackets on this line and the one before"},
}

func (r *reader) syntaxError(err error) {
	pos, cause := r.at(1, 1), err.Error()
	if located, ok := errors.AsType[yaml.Error](err); ok && located.GetToken() != nil {
		pos, cause = r.pos(located.GetToken()), located.GetMessage()
	}
	for _, hint := range hints {
		if hint.line.MatchString(string(r.line(pos.Line))) {
			r.errorf(pos, "this is not YAML: %s; %s", unmask(cause), hint.text)
			return
		}
	}
}

func (r *reader) at(line, column int) Pos { return Pos{r.path, max(line, 1), max(column, 1)} }

func (r *reader) line(number int) []rune {
	if number < 1 || number > len(r.lines) {
		return nil
	}
	return r.lines[number-1]
}

// pos returns where t begins. The parser's column is too high by the blanks between
// a plain value and a comment, so those are stepped back over.
func (r *reader) pos(t *token.Token) Pos {
	line, text := r.line(t.Position.Line), []rune(unmask(t.Value))
	if t.Next != nil && t.Next.Type == token.CommentType && t.Indicator == token.NotIndicator {
		for i := min(t.Position.Column-1, len(line)-len(text)); i >= 0; i-- {
			if slices.Equal(line[i:i+len(text)], text) {
				return r.at(t.Position.Line, i+1)
			}
		}
	}
	return r.at(t.Position.Line, t.Position.Column)
}
