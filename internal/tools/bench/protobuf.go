package bench

import (
	"context"
	"fmt"
	"math"
	"os"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	protoFile = "bench.proto"

	// protoSource has the fields of the JSON records.
	protoSource = `
syntax = "proto3";
import "google/protobuf/timestamp.proto";
message Reading { google.protobuf.Timestamp time = 1; string unit = 2; double value = 3; }
message Readings { repeated Reading records = 1; }
message Mean { double value = 1; double mean = 2; }
message Means { repeated Mean records = 1; }
`
)

func protobufRows() group {
	inJSON := func(r readings) *trial { return ewmaPipeline{readings: r}.throughputTrial() }
	inProtobuf := func(r readings) *trial {
		t := throughputTrial(r.averagedInProtobuf, r.protobufSpec())
		t.prepare = func(_ context.Context, bed *testbed) error {
			return os.WriteFile(bed.path(protoFile), []byte(protoSource), 0o600)
		}
		return t
	}
	return group{name: "codecs", rows: []row{
		rates("protobuf", "batch in protobuf, in and out ÷ in JSON", inProtobuf(batches), inJSON(batches), everywhere(target{AtLeast: 1, Aim: 1.3})),
		compare("protobuf-single", "The same with a record a message, by CPU time", "records/CPU s",
			perCPUSecond, inProtobuf(singles), inJSON(singles), onCPUs(target{AtLeast: 0.95, Aim: 1})),
	}}
}

func (r readings) protobufSpec() processSpec {
	codec := func(message string) string {
		if r.records > 1 {
			return fmt.Sprintf("codec: protobuf, proto: {file: %s, message: %ss}, records: records", protoFile, message)
		}
		return fmt.Sprintf("codec: protobuf, proto: {file: %s, message: %s}", protoFile, message)
	}
	return ewmaPipeline{readings: r, inputCodec: codec("Reading"), outputCodec: codec("Mean")}.spec()
}

// averagedInProtobuf is [readings.averaged] with the same records in the other codec.
func (r readings) averagedInProtobuf() load {
	field := func(dst []byte, number protowire.Number, value []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(dst, number, protowire.BytesType), value)
	}
	seconds := protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), uint64(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).Unix()))
	payloads := make([][]byte, payloadCount)
	for p := range payloads {
		for i := range r.records {
			record := protowire.AppendTag(field(field(nil, 1, seconds), 2, []byte("degC")), 3, protowire.Fixed64Type)
			if record = protowire.AppendFixed64(record, math.Float64bits(readingAt(p, i))); r.records > 1 {
				record = field(payloads[p], 1, record)
			}
			payloads[p] = record
		}
	}
	each := visitProtobufMean
	if r.records > 1 {
		each = eachProtobufMean
	}
	l := r.averagedFrom(payloads, each)
	l.count = func(payload []byte) int { return max(len(payload)/(protobufMeanBytes+2), 1) }
	return l
}

// protobufMeanBytes is the size of a Mean, whose fields are never zero here. In a Means it has a tag and a length too.
const protobufMeanBytes = 2 * (1 + 8)

func visitProtobufMean(record []byte, visit func(valueAndMean) error) error {
	if len(record) != protobufMeanBytes || record[0] != byte(protowire.EncodeTag(1, protowire.Fixed64Type)) || record[9] != byte(protowire.EncodeTag(2, protowire.Fixed64Type)) {
		return fmt.Errorf("%.100q is not a value and its mean", record)
	}
	value, _ := protowire.ConsumeFixed64(record[1:])
	mean, _ := protowire.ConsumeFixed64(record[10:])
	return visit(valueAndMean{Value: math.Float64frombits(value), Mean: math.Float64frombits(mean)})
}

func eachProtobufMean(payload []byte, visit func(valueAndMean) error) error {
	for len(payload) > 0 {
		record, size := protowire.ConsumeBytes(payload[1:])
		if size < 0 || payload[0] != byte(protowire.EncodeTag(1, protowire.BytesType)) {
			return fmt.Errorf("%.100q is not a list of means", payload)
		}
		if err := visitProtobufMean(record, visit); err != nil {
			return err
		}
		payload = payload[1+size:]
	}
	return nil
}
