// Package inputfile reads a CSV or JSON Lines file as the JSON payloads of a topic, for `worker run --input`.
package inputfile

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/record/textfile"
	"github.com/ringbus/ringbus/internal/text/nocopy"
)

// Spec says how to read a file as the payloads of a topic.
type Spec struct {
	Fields  []codec.Field // that the topic's readers use; they give the columns of a CSV file their types
	Labels  []string      // the fields or columns, in any letter case, whose text each record comes with
	Records string        // the topic's, if its payloads are envelopes
	Live    bool          // the file may pause, so nothing may wait for more than a record

	Add func(*Record) // is called for each record, in the file's order
}

// Record is one record of a file. It is valid until Add returns.
type Record struct {
	Line    int      // where it starts, from 1
	Payload []byte   // JSON
	Labels  []string // one for each of Spec.Labels; empty if the record has none
	Err     error    // why it cannot be read, as a dead letter's code and cause; only Line is then sure to be set
}

// Read reads a CSV or JSON Lines file of any length, in memory that its longest record bounds.
// The path's extension says which it is, or else the first line does. An error says that no more of the file can be read.
func Read(file io.Reader, path string, spec Spec) (err error) {
	path, packed := strings.CutSuffix(strings.ToLower(path), ".gz")
	if packed {
		if file, err = gzip.NewReader(file); err != nil {
			return fmt.Errorf("it is not gzip, as its name says: %w", err)
		}
	}
	text := bufio.NewReaderSize(textfile.Decode(file), textfile.SampleBytes)
	sample := peekStart(text, spec.Live)
	first, _, _ := strings.Cut(strings.TrimSpace(sample), "\n")
	if first == "" && len(sample) < textfile.SampleBytes {
		_, err := io.Copy(io.Discard, text) // for the error, if that is why there is nothing
		return err
	}
	if isBinary(first) {
		return errors.New(`it is not text in UTF-8; save a workbook as "CSV UTF-8", and unpack a compressed file unless it is gzip and named .gz`)
	}
	isJSON := first == "" || first[0] == '{' || first[0] == '[' || first[0] != '"' && json.Valid([]byte(first))
	switch extension := filepath.Ext(path); {
	case extension == ".csv" || extension == ".tsv" || !isJSON && extension != ".jsonl" && extension != ".ndjson" && extension != ".json":
		return readCSVRecords(text, sample, spec)
	case spansLines(first, strings.TrimSpace(sample)):
		return errors.New("its JSON spans lines; write one object on each line, as jq -c '.[]' does with an array and jq -c . with objects")
	}
	if err := checkNotPrinted(first, spec.Fields); err != nil {
		return err
	}
	return readJSONRecords(text, spec)
}

// peekStart returns the start of a file. Of a live one it waits only for the first line that is not blank or a comment.
func peekStart(text *bufio.Reader, live bool) string {
	for want := 1; live && want < textfile.SampleBytes; want = text.Buffered() + 1 {
		_, err := text.Peek(want) // an error comes back in Read
		start, _ := text.Peek(text.Buffered())
		for line := range strings.Lines(string(start)) {
			if trimmed := strings.TrimSpace(line); err != nil || strings.HasSuffix(line, "\n") && trimmed != "" && !textfile.IsComment(trimmed) {
				return string(start)
			}
		}
		if err != nil {
			return ""
		}
	}
	start, _ := text.Peek(textfile.SampleBytes)
	return string(start)
}

func readJSONRecords(text io.Reader, spec Spec) error {
	labels, err := newJSONLabels(spec.Labels, "")
	if err == nil && spec.Records != "" {
		labels.inRecords, err = newJSONLabels(spec.Labels, spec.Records)
	}
	if err != nil {
		return err
	}
	lines := bufio.NewScanner(text)
	lines.Buffer(make([]byte, textfile.SampleBytes), textfile.MaxLineBytes)
	r := &Record{Labels: make([]string, len(spec.Labels))}
	for lines.Scan() {
		r.Line++
		line := bytes.TrimSpace(lines.Bytes())
		switch {
		case len(line) == 0:
		case len(spec.Labels) == 0 || labels.findPlain(line, r.Labels):
			r.Payload, r.Err = line, nil
			spec.Add(r)
		default:
			labels.split(line, r, spec.Add)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than %d MiB; write one record on each line", r.Line+1, textfile.MaxLineBytes>>20)
	}
	return lines.Err()
}

// jsonLabels finds the labels in JSON records.
type jsonLabels struct {
	decoder *codec.Decoder
	names   []string
	tokens  [][]byte // each name in quotes
	kept    [][]int  // for each name, which of the decoder's kept fields may hold it

	inRecords *jsonLabels // finds those that an envelope lacks; nil if there are no envelopes
}

func newJSONLabels(names []string, records string) (*jsonLabels, error) {
	l := &jsonLabels{names: names}
	spec := codec.InputSpec{Records: records}
	for _, name := range names {
		spellings := []string{name}
		if len(name) == 1 { // a decoder matches those exactly
			spellings = append(spellings, strings.ToLower(name), strings.ToUpper(name))
		}
		var kept []int
		for _, spelling := range spellings {
			if !slices.Contains(spec.Keep, spelling) {
				spec.Keep = append(spec.Keep, spelling)
			}
			kept = append(kept, slices.Index(spec.Keep, spelling))
		}
		l.kept, l.tokens = append(l.kept, kept), append(l.tokens, []byte(`"`+name+`"`))
	}
	in, err := codec.NewInput(spec)
	if err != nil {
		return nil, err
	}
	l.decoder = in.NewDecoder()
	return l, nil
}

// findPlain saves parsing the commonest line twice: one flat object with no escapes, which names each label exactly, once,
// and gives it a string. The topic's decoder still checks the syntax.
func (l *jsonLabels) findPlain(line []byte, labels []string) bool {
	if line[0] != '{' || bytes.IndexByte(line[1:], '{') >= 0 || bytes.IndexByte(line, '\\') >= 0 {
		return false
	}
	for i, token := range l.tokens {
		_, rest, _ := bytes.Cut(line, token)
		rest, named := bytes.CutPrefix(rest, []byte(":"))
		rest, quoted := bytes.CutPrefix(bytes.TrimPrefix(rest, []byte(" ")), []byte(`"`))
		end := bytes.IndexByte(rest, '"')
		if !named || !quoted || end <= 0 || bytes.Contains(rest, token[1:]) {
			return false
		}
		labels[i] = nocopy.String(rest[:end])
	}
	return true
}

// split adds each record of a line by itself, since each has labels of its own.
func (l *jsonLabels) split(line []byte, r *Record, add func(*Record)) {
	for l.decoder.Reset(line); l.decoder.More(); {
		r.Err = nil
		if err := l.decoder.Next(nil); err != nil {
			r.Err = err
		}
		r.Payload = l.decoder.Envelope().Wrap(l.decoder.Record())
		for i := 0; r.Err == nil && i < len(l.names); i++ {
			var value []byte
			for j := 0; value == nil && j < len(l.kept[i]); j++ {
				value = l.decoder.KeptValue(l.kept[i][j])
			}
			r.Labels[i], r.Err = labelOf(value, l.names[i])
		}
		if r.Err == nil && l.inRecords != nil && slices.Contains(r.Labels, "") {
			l.inRecords.split(r.Payload, r, add)
		} else {
			add(r)
		}
	}
}

// labelOf returns the text of a JSON string, or a number or a bool as it is written.
func labelOf(value []byte, name string) (string, error) {
	switch {
	case len(value) == 0 || value[0] == 'n':
		return "", nil
	case value[0] == '{' || value[0] == '[':
		return "", fmt.Errorf("%s: field %q is %.40s, but must be a string or a number", codec.WrongType, name, value)
	case value[0] != '"':
		return nocopy.String(value), nil
	case bytes.IndexByte(value, '\\') < 0:
		return nocopy.String(value[1 : len(value)-1]), nil
	}
	var text string
	err := json.Unmarshal(value, &text)
	return text, err
}
