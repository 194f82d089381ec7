package rig

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"strconv"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/record/schema"
)

func (e *endpoint) fromJSON(data []byte) ([]byte, error) {
	switch e.format {
	case codec.MsgPack:
		tree, err := parseJSON(data)
		if err != nil {
			return nil, err
		}
		return msgpack.Marshal(withNumbers(tree))
	case codec.JSON:
		return data, nil
	}
	return transcode(data, e.record, codec.JSON, e.format, true)
}

func (e *endpoint) toJSON(data []byte) ([]byte, error) {
	switch e.format {
	case codec.MsgPack:
		var tree any
		if err := msgpack.Unmarshal(data, &tree); err != nil {
			return nil, err
		}
		return json.Marshal(wireValue(reflect.ValueOf(tree), false))
	case codec.JSON:
		return data, nil
	}
	return transcode(data, e.record, e.format, codec.JSON, e.batched)
}

// parseJSON reads one JSON value, and keeps its numbers as text so that none loses a digit.
func parseJSON(data []byte) (tree any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err = decoder.Decode(&tree); err == nil && !json.Valid(data) {
		err = errors.New("more text follows the JSON value")
	}
	return tree, err
}

// withNumbers turns the numbers of a parsed tree into Go's own, in place.
func withNumbers(tree any) any {
	switch tree := tree.(type) {
	case map[string]any:
		for name, member := range tree {
			tree[name] = withNumbers(member)
		}
	case []any:
		for i, item := range tree {
			tree[i] = withNumbers(item)
		}
	case json.Number:
		if n, err := tree.Int64(); err == nil {
			return n
		}
		if n, err := strconv.ParseUint(tree.String(), 10, 64); err == nil {
			return n
		}
		n, _ := tree.Float64() // an overflow gives infinity
		return n
	}
	return tree
}

// transcode rewrites a payload's records with the pipeline's own codecs, which alone know a raw record's layout.
func transcode(data []byte, record *schema.Type, from, to codec.Format, batched bool) ([]byte, error) {
	in, err := codec.NewInput(codec.InputSpec{Format: from, Views: []codec.View{{Type: record}}})
	if err != nil {
		return nil, err
	}
	out, err := codec.NewOutput(codec.OutputSpec{Format: to, Type: record})
	if err != nil {
		return nil, err
	}
	decoder, encoder, batch, slot := in.NewDecoder(), out.NewEncoder(), codec.NewBatch(to), make([]byte, record.Size)
	for decoder.Reset(data); decoder.More(); {
		if refusal := decoder.Next([][]byte{slot}); refusal != nil {
			return nil, refusal
		}
		encoded, refusal := encoder.Append(nil, slot, nil)
		if refusal != nil {
			return nil, refusal
		}
		if !batched {
			return encoded, nil
		}
		batch.Add(encoded)
	}
	return batch.Bytes(), nil
}
