package worker_test

import (
	"strings"
	"testing"

	"github.com/ringbus/ringbus/internal/worker"
)

func TestARowWithALongKeyIsOneDeadLetter(t *testing.T) {
	inBothModes(t, func(s *shopkeeper, e enriching) {
		fitting := strings.Repeat("k", 63)
		refuse := func(suffix string) (letters []string) {
			s.put(fitting+suffix, 2)
			must(s.t, s.bucket.Delete(s.t.Context(), fitting+suffix+"gone"))
			return []string{"bad_key $KV.shops." + fitting + suffix, "bad_key $KV.shops." + fitting + suffix + "gone"}
		}
		s.put(fitting, 1)
		letters := refuse("loaded")
		w := s.start(e)
		s.quiesce(w)
		s.wantLetters(letters...)

		letters = refuse("followed")
		s.quiesce(w)
		s.wantLetters(letters...)
		s.wantRisk(fitting, 1)
	})
}

func TestASearchRowWithALongKeyIsOneDeadLetter(t *testing.T) {
	inBothModes(t, func(s *shopkeeper, e enriching) {
		e.shops = shopsInBucket
		fitting := strings.Repeat("k", 63)
		s.store(fitting+"loaded", `{"vector":[1,0,0]}`) // it must not decide the number of dimensions
		s.store(fitting, `{"vector":[3,4]}`)
		w := s.worker(searching(e, "k: 2", ""), worker.Options{})
		s.store(fitting+"followed", `{"vector":[1,0]}`)
		s.wantMatches(w, "[1,0]", `{"indexes":[0],"scores":[0.6],"keys":["`+fitting+`"]}`)
		s.wantLetters("bad_key $KV.shops."+fitting+"followed", "bad_key $KV.shops."+fitting+"loaded")
	})
}
