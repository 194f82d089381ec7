package worker_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ringbus/ringbus/internal/state/admin"
	"github.com/ringbus/ringbus/internal/testing/eventually"
	"github.com/ringbus/ringbus/internal/worker"
)

// These tests follow compressed payloads, and records in envelopes, on each way into a worker.

func packed(t *testing.T, subject, encoding, payload string) *nats.Msg {
	var data bytes.Buffer
	if encoding == "zstd" {
		data.Write(zstd.EncodeTo(nil, []byte(payload)))
	} else {
		w := gzip.NewWriter(&data)
		_, err := w.Write([]byte(payload))
		must(t, err)
		must(t, w.Close())
	}
	return &nats.Msg{Subject: subject, Header: nats.Header{"content-encoding": {encoding}}, Data: data.Bytes()}
}

// enveloped returns a pipeline that echoes the records of envelopes, given more settings of its input.
func enveloped(durable bool, settings string) string {
	return fmt.Sprintf(`
name: two
durable: %v
lease: 2s
topics:
  values: {subject: values, records: data, key: topic, %s}
  means:  {subject: "means.{key}", keep: [id], reply: %v}
kernels:
  mean: {use: ewma, subscribes: [values], publishes: [means], params: {alpha: 1}}
stages: {main: {partitions: 2}}
`, durable, settings, !strings.Contains(settings, "stream"))
}

// wantEchoes compares the next results, in any order.
func (s *shopkeeper) wantEchoes(want ...string) {
	s.t.Helper()
	var got []string
	for range want {
		m, err := s.means.NextMsg(timeout)
		must(s.t, err)
		var r struct{ Value, ID int }
		must(s.t, json.Unmarshal(m.Data, &r))
		if got = append(got, fmt.Sprintf("%s %d #%d", m.Subject, r.Value, r.ID)); strings.Contains(fmt.Sprint(m.Header), "ncoding") {
			s.t.Errorf("a result has the headers %v", m.Header)
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		s.t.Fatalf("got %q, want %q", got, want)
	}
}

func (s *shopkeeper) wantLetter(reason, encoding, payload string) {
	s.t.Helper()
	m, err := s.letters.NextMsg(timeout)
	must(s.t, err)
	if !strings.HasPrefix(m.Header.Get("Ring-Error"), reason) || m.Header.Get("Content-Encoding") != encoding || string(m.Data) != payload {
		s.t.Fatalf("got the dead letter %v %q, want %s, %q, %q", m.Header, m.Data, reason, encoding, payload)
	}
}

func (s *shopkeeper) request(m *nats.Msg) (answer *nats.Msg) {
	eventually.True(s.t, "a worker takes requests", func() bool {
		answer, _ = s.client.RequestMsg(m, timeout) // it fails at once while there is no responder
		return answer != nil
	})
	return answer
}

func TestPackedEnvelopesOnSubjectsAndStreams(t *testing.T) {
	inBothModes(t, func(s *shopkeeper, e enriching) {
		w := s.worker(enveloped(e.durable, ""), worker.Options{})
		answer := s.request(packed(s.t, "values", "zstd", `{"data":[{"value":1},{"value":2}],"topic":"a","id":7}`))
		var results []struct{ Value int }
		if json.Unmarshal(answer.Data, &results) != nil || len(results) != 2 || results[1].Value != 2 {
			s.t.Fatalf("the answer is %v %s", answer.Header, answer.Data)
		}
		s.wantEchoes("means.a 1 #7", "means.a 2 #7")
		if reason := s.request(packed(s.t, "values", "br", "")).Header.Get("Nats-Service-Error"); !strings.HasPrefix(reason, "bad_encoding") {
			s.t.Errorf("an unknown encoding is answered with %q", reason)
		}
		s.quiesce(w)
		s.wantLetters("bad_encoding values")
		must(s.t, w.Close())
	})
	t.Run("stream", func(t *testing.T) {
		inBothModes(t, func(s *shopkeeper, e enriching) {
			_, err := s.js.CreateStream(s.t.Context(), jetstream.StreamConfig{Name: "VALUES", Subjects: []string{"values"}})
			must(s.t, err)
			s.worker(enveloped(e.durable, "stream: VALUES"), worker.Options{})
			must(s.t, s.client.PublishMsg(packed(s.t, "values", "gzip", `{"topic":"a","id":7,"data":[{"value":1},{"value":2,"topic":"b","id":8},{}]}`)))
			s.wantEchoes("means.a 1 #7", "means.b 2 #8")
			s.wantLetter("missing_field", "", `{"topic":"a","id":7,"data":[{}]}`)
			undeclared := packed(s.t, "values", "gzip", "{}").Data
			must(s.t, s.client.Publish("values", undeclared))
			s.wantLetter("bad_encoding: the payload is packed with gzip", "", string(undeclared))
		})
	})
}

func TestHeldRecordsKeepTheirEnvelopeOverARestart(t *testing.T) {
	inBothModes(t, func(s *shopkeeper, e enriching) {
		pipeline := enveloped(e.durable, "event_time: {field: at, lateness: 1h}")
		w := s.worker(pipeline, worker.Options{})
		send := func(payload string, hours int64) {
			must(s.t, s.client.PublishMsg(packed(s.t, "values", "gzip", fmt.Sprintf(payload, noon.Unix()+3600*hours))))
			s.quiesce(w)
		}
		send(`{"topic":"a","data":[{"value":1},{"value":2,"topic":"b"},{"value":3,"id":8}],"id":7,"at":%d}`, 0)
		must(s.t, w.Close())
		wantSame(s.t, "the results before the watermark", s.results(), 0)
		w = s.worker(pipeline, worker.Options{})
		send(`{"topic":"a","data":[{"value":4}],"at":%d}`, 2)
		s.wantEchoes("means.a 1 #7", "means.a 3 #8", "means.b 2 #7")
		s.wantLetters()
	})
}

func TestLettersOfEnvelopesAndPackedMessagesCanBeSentAgain(t *testing.T) {
	t.Parallel()
	s := newShopkeeper(t)
	w := s.worker(strings.Replace(enveloped(true, "fields: {value: wrong}"), "alpha: 1}", "alpha: 1}, max_input_bytes: 10KiB", 1), worker.Options{})
	const records = 1005 // the last five share a letter
	must(t, s.client.PublishMsg(packed(t, "values", "gzip", `{"topic":"a","value":1,"data":[`+strings.Repeat("{},", records-1)+`{}],"id":7}`)))
	large := packed(t, "values", "zstd", `{"topic":"b","data":[2]}`+strings.Repeat(" ", 20_000))
	for range 1000 {
		s.wantLetter("missing_field", "", `{"topic":"a","value":1,"data":[{}],"id":7}`)
	}
	s.wantLetter("too_many_failures", "", `{"topic":"a","value":1,"data":[{},{},{},{},{}],"id":7}`+"\n")
	must(t, s.client.PublishMsg(large))
	s.wantLetter("too_large", "zstd", string(large.Data))
	must(t, w.Close())

	mended := enveloped(true, "")
	s.worker(mended, worker.Options{})
	_, err := admin.Resend(t.Context(), s.conn, parse(t, mended), admin.Selection{Codes: []string{"too_many_failures", "too_large"}}, admin.ResendOptions{})
	must(t, err)
	s.wantEchoes(append(slices.Repeat([]string{"means.a 1 #7"}, 5), "means.b 2 #0")...)
}

func TestALookupTakesPackedEnvelopes(t *testing.T) {
	inBothModes(t, func(s *shopkeeper, e enriching) {
		_, err := s.js.CreateStream(s.t.Context(), jetstream.StreamConfig{Name: "SHOPS", Subjects: []string{"shops"}})
		must(s.t, err)
		put := func(m *nats.Msg) {
			_, err := s.js.PublishMsg(s.t.Context(), m)
			must(s.t, err)
		}
		put(packed(s.t, "shops", "gzip", `{"risk":1,"rows":[{"id":"a"},{"id":"b","risk":2},{}]}`))
		unknown := packed(s.t, "shops", "br", "")
		put(unknown)
		e.shops = `{subject: shops, stream: SHOPS, key: id, records: rows}`
		w := s.start(e)
		s.wantRisk("a", 1)
		s.wantRisk("b", 2)
		s.wantLetter("missing_field", "", `{"risk":1,"rows":[{}]}`)
		s.wantLetter("bad_encoding", "br", string(unknown.Data))

		put(packed(s.t, "shops", "zstd", `{"risk":3,"rows":[{"id":"a"}]}`))
		s.quiesce(w)
		s.wantRisk("a", 3)
		s.wantLetters()
	})
}

func TestALargeEnvelopeIsNotRepeatedForEachRecord(t *testing.T) {
	t.Parallel()
	s := newShopkeeper(t)
	w := s.worker(enveloped(false, ""), worker.Options{})
	envelope := func(padding int, records ...string) string {
		return fmt.Sprintf(`{"topic":"a","asks":"%s","at":%d,"data":[%s]}`, strings.Repeat("x", padding), noon.Unix(), strings.Join(records, ","))
	}
	const bad, large = `{"value":NaN}`, 420_000
	must(t, s.client.Publish("values", []byte(envelope(large, slices.Repeat([]string{bad}, 50)...))))
	for range 10 {
		s.wantLetter("failed", "", envelope(large, bad))
	}
	s.wantLetter("too_many_failures: after 10 ", "", envelope(large, slices.Repeat([]string{bad}, 40)...)+"\n")
	must(t, s.client.PublishMsg(packed(t, "values", "zstd", envelope(2<<20, bad)))) // the letter would be cut before the record
	s.wantLetter("failed", "", `{"topic":"a","data":[`+bad+`]}`)
	noRecords := packed(t, "values", "gzip", strings.Replace(envelope(2<<20, bad), "data", "rows", 1))
	must(t, s.client.PublishMsg(noRecords))
	s.wantLetter("missing_field", "gzip", string(noRecords.Data))
	must(t, w.Close())

	s = newShopkeeper(t)
	s.worker(enveloped(false, "event_time: {field: at, lateness: 0s}"), worker.Options{})
	must(t, s.client.Publish("values", []byte(envelope(5000, bad, bad))))
	for range 2 {
		s.wantLetter("failed", "", fmt.Sprintf(`{"at":%d,"topic":"a","data":[%s]}`, noon.Unix(), bad))
	}
}
