package table

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/record/textfile"
)

// readJSONLines decodes each line as a topic's payload is decoded.
func (f *lookupFile) readJSONLines(file io.Reader) (err error) {
	lines := bufio.NewScanner(textfile.Decode(file))
	lines.Buffer(nil, textfile.MaxLineBytes)
	var decoder *codec.Decoder
	slots, line := [][]byte{make([]byte, f.Row.Size)}, 1
	for ; lines.Scan(); line++ {
		text := bytes.TrimSpace(lines.Bytes())
		if len(text) == 0 {
			continue
		}
		if err := textfile.CheckText(string(text), line); err != nil {
			return err
		}
		if text[0] != '{' || text[len(text)-1] != '}' {
			return fmt.Errorf("line %d is not a JSON object; write one on each line, as jq -c '.[]' does with an array", line)
		}
		if decoder == nil {
			if decoder, err = f.newDecoder(text, line); err != nil {
				return err
			}
		}
		for decoder.Reset(text); decoder.More(); {
			if err := decoder.Next(slots); err != nil {
				return fmt.Errorf("line %d: %s", line, err.Cause())
			}
			if err := f.add(decoder.Key(), slots[0], line); err != nil {
				return err
			}
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("line %d: %w", line, err)
	}
	if decoder == nil { // as a failed export leaves it, which a reload must not take for a table
		return errors.New("the file is empty; write one object on each line")
	}
	return nil
}

// newDecoder takes the members of the first object for the file's columns.
func (f *lookupFile) newDecoder(first []byte, line int) (*codec.Decoder, error) {
	var columns []string
	members := json.NewDecoder(bytes.NewReader(first))
	_, err := members.Token() // the brace
	for err == nil && members.More() {
		var name json.Token
		if name, err = members.Token(); err == nil {
			columns, err = append(columns, fmt.Sprint(name)), members.Decode(new(json.RawMessage))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("line %d is not JSON: %w", line, err)
	}
	key, err := f.keyColumn(columns, line)
	if err != nil {
		return nil, err
	}
	in, err := codec.NewInput(codec.InputSpec{Views: []codec.View{{Type: f.Row}}, Key: columns[key], Times: f.Times})
	if err != nil {
		return nil, fmt.Errorf("line %d: %w", line, err)
	}
	return in.NewDecoder(), nil
}
