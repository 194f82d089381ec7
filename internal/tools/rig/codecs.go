package rig

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/record/schema"
	"github.com/ringbus/ringbus/ringkernel/ring"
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
	case codec.Protobuf:
		return e.proto.FromJSON(data)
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
	case codec.Protobuf:
		return e.proto.JSON(data)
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
		if !batched && !decoder.Batched() {
			return encoded, nil
		}
		batch.Add(encoded)
	}
	return batch.Bytes(), nil
}

// Marshal and Unmarshal convert Go values as encoding/json does, but for what a kernel's messages
// put on the wire otherwise: ring.Text, ring.Time, arrays with a `ring:"len="` count, and fields with a `ring:"present="` mark.

// Marshal returns a value as JSON. Fields that are tagged omitempty are left out only if omit is set.
func Marshal(value any, omit bool) ([]byte, error) {
	data, err := json.Marshal(wireValue(reflect.ValueOf(value), omit))
	if hidden, ok := errors.AsType[hiddenFieldsError](err); ok {
		return nil, hidden
	}
	return data, err
}

// hiddenFieldsError refuses a struct that would be written as {}, and so match any message.
type hiddenFieldsError struct{ of reflect.Type }

func (e hiddenFieldsError) Error() string {
	return fmt.Sprintf("%s has no exported field, so none would be sent or compared; start their names with capitals", e.of)
}

func (e hiddenFieldsError) MarshalJSON() ([]byte, error) { return nil, e }

func hidesAllFields(v reflect.Value) bool { return v.NumField() > 0 && len(wireFields(v)) == 0 }

// wireValue returns a value that encoding/json writes in v's wire form.
func wireValue(v reflect.Value, omit bool) any {
	if !v.IsValid() {
		return nil
	}
	switch value := v.Interface().(type) {
	case ring.Text:
		return value.String()
	case ring.Time:
		return time.Unix(0, int64(value)).UTC()
	case json.Marshaler, encoding.TextMarshaler, []byte:
		return value
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return wireValue(v.Elem(), omit)
	case reflect.Float32, reflect.Float64:
		if math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0) {
			return nil
		}
	case reflect.Array, reflect.Slice:
		return wireItems(v, v.Len(), omit)
	case reflect.Map:
		members := map[string]any{}
		for name, member := range v.Seq2() {
			members[fmt.Sprint(name)] = wireValue(member, omit)
		}
		return members
	case reflect.Struct:
		if hidesAllFields(v) {
			return hiddenFieldsError{v.Type()}
		}
		return wireMembers(v, omit)
	}
	return v.Interface()
}

func wireItems(v reflect.Value, length int, omit bool) []any {
	items := make([]any, length)
	for i := range items {
		items[i] = wireValue(v.Index(i), omit)
	}
	return items
}

func wireMembers(v reflect.Value, omit bool) map[string]any {
	members := map[string]any{}
	for _, f := range wireFields(v) {
		switch {
		case f.present.IsValid() && f.present.IsZero():
		case omit && f.optional && f.value.IsZero() && !f.present.IsValid():
		case f.count.IsValid():
			length := int(f.count.Convert(reflect.TypeFor[int]()).Int())
			members[f.name] = wireItems(f.value, min(max(length, 0), f.value.Len()), omit)
		default:
			members[f.name] = wireValue(f.value, omit)
		}
	}
	return members
}

// field is a member of a struct that is on the wire.
type field struct {
	name         string
	value, count reflect.Value
	present      reflect.Value
	optional     bool
}

func wireFields(v reflect.Value) (fields []field) {
	visible, companions := reflect.VisibleFields(v.Type()), map[string]reflect.Value{} // by their ring options
	visible = slices.DeleteFunc(visible, func(f reflect.StructField) bool {
		for option := range strings.SplitSeq(f.Tag.Get("ring"), ",") {
			if strings.HasPrefix(option, "len=") || strings.HasPrefix(option, "present=") {
				companions[option] = v.FieldByIndex(f.Index)
				return true
			}
		}
		return !f.IsExported() || f.Anonymous || f.Tag.Get("json") == "-"
	})
	for _, f := range visible {
		name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
		if value, err := v.FieldByIndexErr(f.Index); err == nil { // else behind a nil embedded pointer
			present := companions["present="+f.Name]
			fields = append(fields, field{cmp.Or(name, f.Name), value, companions["len="+f.Name], present, present.IsValid() || strings.Contains(options, "omit")})
		}
	}
	return fields
}

// Unmarshal reads JSON as a T. A null, which is how NaN and infinity leave a pipeline, makes a float NaN.
func Unmarshal[T any](data []byte) (value T, err error) {
	err = fill(reflect.ValueOf(&value).Elem(), data)
	return value, err
}

func fill(v reflect.Value, data json.RawMessage) error {
	switch target := v.Addr().Interface().(type) {
	case *ring.Text:
		text, err := Unmarshal[string](data)
		if len(text) > ring.MaxText {
			return fmt.Errorf("%q is too long for a ring.Text", text)
		}
		*target = ring.TextOf(text)
		return err
	case *ring.Time:
		when, err := Unmarshal[time.Time](data)
		*target = ring.Time(when.UnixNano())
		return err
	case json.Unmarshaler, encoding.TextUnmarshaler:
		return json.Unmarshal(data, target)
	}
	switch {
	case v.CanFloat() && string(data) == "null":
		v.SetFloat(math.NaN())
		return nil
	case v.Kind() == reflect.Array, v.Kind() == reflect.Slice:
		return fillItems(v, reflect.Value{}, data)
	case v.Kind() == reflect.Struct:
		return fillFields(v, data)
	}
	return json.Unmarshal(data, v.Addr().Interface())
}

func fillItems(v, count reflect.Value, data json.RawMessage) error {
	var items []json.RawMessage
	if err := json.Unmarshal(data, &items); err != nil {
		return err
	}
	if v.Kind() == reflect.Slice {
		v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	}
	if len(items) > v.Len() {
		return fmt.Errorf("%d values do not fit a %s", len(items), v.Type())
	}
	if count.CanSet() {
		count.Set(reflect.ValueOf(len(items)).Convert(count.Type()))
	}
	for i, item := range items {
		if err := fill(v.Index(i), item); err != nil {
			return err
		}
	}
	return nil
}

// fillFields refuses a message that lacks a field, or a misspelt tag would read as zero.
func fillFields(v reflect.Value, data json.RawMessage) error {
	if hidesAllFields(v) {
		return hiddenFieldsError{v.Type()}
	}
	var members map[string]json.RawMessage
	if err := json.Unmarshal(data, &members); err != nil {
		return err
	}
	for _, f := range wireFields(v) {
		var err error
		member, ok := lookUp(members, f.name)
		if f.present.CanSet() {
			f.present.SetBool(ok)
		}
		switch {
		case !ok && f.optional:
		case !ok:
			return fmt.Errorf("it has no field %s", f.name)
		case f.count.IsValid():
			err = fillItems(f.value, f.count, member)
		default:
			err = fill(f.value, member)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", f.name, err)
		}
	}
	return nil
}

// lookUp finds a member by its name as the pipeline does. An exact match wins.
func lookUp[Member any](members map[string]Member, name string) (member Member, ok bool) {
	if member, ok = members[name]; ok {
		return member, true
	}
	for other, candidate := range members {
		if codec.SameName(other, name) {
			return candidate, true
		}
	}
	return member, false
}
