package plan

import (
	"errors"
	"slices"

	"github.com/ringbus/ringbus/config"
	"github.com/ringbus/ringbus/internal/record/codec"
	"github.com/ringbus/ringbus/internal/record/protofile"
)

// loadProto finds the message of a protobuf topic. After an error the topic has none, and gets no decoder or encoder.
func (b *builder) loadProto(t *topic) {
	p := t.Proto.V
	switch {
	case t.format != codec.Protobuf && (b.opts.rewrite == nil || !t.Proto.Set()): // see [ForFiles]
		if t.Proto.Set() && !t.Faulty && (!t.Codec.Set() || t.Codec.V == t.format.String()) {
			b.errorf(t.Proto.Pos, "proto has no effect, because the codec of topic %q is %s; write codec: protobuf, or remove proto", t.Name.V, t.format)
		}
	case p.File.V != "" && p.Message.V != "":
		b.findMessage(t, b.protoFile(p.File))
	case !t.Faulty:
		b.errorf(t.Codec.Pos, "the protobuf codec needs a .proto file and the name of a message in it; write proto: {file: FILE, message: NAME}")
	}
}

func (b *builder) findMessage(t *topic, file *protofile.File) {
	if file == nil {
		return
	}
	name := t.Proto.V.Message
	message := file.Message(name.V)
	if message == nil {
		b.errorf(name.Pos, "%s has no message %q; %s", t.Proto.V.File.V, name.V, file.Instead(name.V))
		return
	}
	t.proto, t.protoVersion = codec.NewProtoMessage(message), string(message.Name())+" "+digest(protofile.Describe(message))
}

// protoFile compiles a file once, so that its errors show once. It returns nil after one.
func (b *builder) protoFile(name config.Value[string]) *protofile.File {
	file, tried := b.protoFiles[name.V]
	if tried {
		return file
	}
	file, err := protofile.Compile(b.dir, name.V, b.opts.readFile)
	if fault, ok := errors.AsType[*protofile.SourceError](err); ok {
		b.errorf(config.Pos{File: fault.Path, Line: max(fault.Line, 1), Column: max(fault.Column, 1)}, "%s", fault.Cause)
	} else if err != nil {
		b.errorf(name.Pos, "cannot read the .proto file: %v; its path is relative to the pipeline file", err)
	}
	if b.protoFiles == nil {
		b.protoFiles = map[string]*protofile.File{}
	}
	b.protoFiles[name.V] = file
	return file
}

// lacksMessage reports that t is a protobuf topic whose message could not be found. That has been reported.
func (t *topic) lacksMessage() bool { return t.format == codec.Protobuf && t.proto == nil }

// holdsOneRecord reports whether a message of the output t has no room for a second record.
func (t *topic) holdsOneRecord() bool { return t.format == codec.Protobuf && !t.Records.Set() }

// checkProtoOutput refuses a batch that protobuf would merge into one record, and a kept field that no input can have.
func (b *builder) checkProtoOutput(t *topic) {
	if t.holdsOneRecord() && t.Batch.Set() {
		b.errorf(t.Batch.Pos, "a protobuf message is one record; remove batch, or name a message with a repeated field of records, and that field under records")
	}
	for _, field := range t.Keep.V {
		mayHave := func(in *topic) bool {
			_, moved := toMap(in.Fields.V)[field.V]
			return in.proto == nil || moved || in.Records.Set() || in.proto.Has(field.V)
		}
		if len(t.inputs) > 0 && !slices.ContainsFunc(t.inputs, mayHave) {
			b.errorf(field.Pos, "keep names %q, which %s of input %q does not have; remove it, or name one of that message's fields", field.V, t.inputs[0].proto, t.inputs[0].Name.V)
		}
	}
}
