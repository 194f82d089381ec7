package worker_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/testing/modeltest"
	"github.com/ringbus/ringbus/internal/worker"
)

// searching returns a pipeline that answers each query with its best shops. vectors is further settings of its table.
func searching(e enriching, params, vectors string) string {
	return fmt.Sprintf(`
name: two
durable: %v
lease: 2s
topics:
  queries: {subject: "find.{key}"}
  matches: {reply: true}
  shops: %s
  %s
kernels:
  find: {use: search, subscribes: [queries], publishes: [matches], tables: {vectors: {topic: shops %s}}, params: {%s}}
  %s
stages: {main: {partitions: 2}}
`, e.durable, e.shops, e.topics, vectors, params, e.kernels)
}

// wantMatches asks both partitions.
func (s *shopkeeper) wantMatches(w *worker.Worker, vector, want string) {
	s.t.Helper()
	s.quiesce(w)
	for key := range strings.FieldsSeq("a b c d") {
		m, err := s.client.Request("find."+key, fmt.Appendf(nil, `{"vector":%s}`, vector), timeout)
		if must(s.t, err); string(m.Data) != want {
			s.t.Fatalf("%s gives %s with %v, want %s", vector, m.Data, m.Header, want)
		}
	}
}

func TestSearchFollowsABucket(t *testing.T) {
	inBothModes(t, func(s *shopkeeper, e enriching) {
		e.shops = shopsInBucket
		s.store("east", `{"vector":[2,0,0],"name":"ignored"}`)
		s.store("flat", `{"vector":[1,1]}`)
		w := s.worker(searching(e, "k: 2", ""), worker.Options{})
		s.wantMatches(w, "[0,4,3]", `{"indexes":[0],"scores":[0],"keys":["east"]}`)
		s.wantLetters("wrong_length $KV.shops.flat")

		s.store("up", `{"vector":[0,0,1]}`)
		s.store("north", `{"vector":[0,8,0]}`)
		s.store("east", `{"vector":[1,2,3,4]}`)
		s.wantMatches(w, "[0,4,3]", `{"indexes":[2,0],"scores":[0.8,0.6],"keys":["north","up"]}`)
		s.wantLetters("wrong_length $KV.shops.east")

		must(s.t, s.bucket.Delete(s.t.Context(), "north"))
		const left = `{"indexes":[0,1],"scores":[0.6,0],"keys":["up","east"]}`
		s.wantMatches(w, "[0,4,3]", left)
		must(s.t, w.Close())
		w = s.worker(searching(e, "k: 2", ""), worker.Options{})
		s.wantMatches(w, "[0,4,3]", left)

		for _, key := range []string{"up", "east"} {
			must(s.t, s.bucket.Delete(s.t.Context(), key))
		}
		s.wantMatches(w, "[1]", `{"indexes":[],"scores":[],"keys":[]}`)
		s.wantLetters()
	})
}

func TestVectorsThatNoStreamKeepsOutlastAnotherMetricAndStatedDimensions(t *testing.T) {
	t.Parallel()
	s, e := newShopkeeper(t), enriching{shops: shopsOnSubject}
	w := s.worker(searching(e, "", ""), worker.Options{})
	must(t, s.client.Publish("shops.a", []byte(`{"vector":[3,4]}`)))
	s.wantMatches(w, "[1,0]", `{"indexes":[0],"scores":[0.6],"keys":["a"]}`)
	must(t, w.Close())
	s.wantMatches(s.worker(searching(e, "metric: dot, dimensions: 2", ""), worker.Options{}), "[1,0]", `{"indexes":[0],"scores":[3],"keys":["a"]}`)
}

func TestSearchFollowsAModelOfABucket(t *testing.T) {
	inBothModes(t, func(s *shopkeeper, e enriching) {
		const scale = `
  %s: {use: %s/scale.onnx, subscribes: [%s], publishes: [%s], rename: {input.1: %s}, shapes: {input.1: [2]}, constants: {"onnx::Mul_0": %d}}`
		models := modeltest.Folder(s.t)
		e.shops, e.topics = "{}", "doubled: {}\n  features: "+shopsInBucket
		e.kernels = fmt.Sprintf(scale, "double", models, "features", "doubled", "x", 2) + fmt.Sprintf(scale, "triple", models, "doubled", "shops", `"7"`, 3)
		pipeline := strings.Replace(searching(e, "k: 2, metric: dot", `, rename: {vector: "7"}`), "partitions: 2", "partitions: 1", 1)
		s.store("east", `{"x":[1,0]}`)
		w := s.worker(pipeline, worker.Options{})
		s.store("west", `{"x":[-2,0]}`)
		s.wantMatches(w, "[1,0]", `{"indexes":[0,1],"scores":[6,-12],"keys":["east","west"]}`)

		must(s.t, s.bucket.Delete(s.t.Context(), "east"))
		const left = `{"indexes":[0],"scores":[-12],"keys":["west"]}`
		s.wantMatches(w, "[1,0]", left)
		must(s.t, w.Close())
		s.wantMatches(s.worker(pipeline, worker.Options{}), "[1,0]", left)
		s.wantLetters()
	})
}
