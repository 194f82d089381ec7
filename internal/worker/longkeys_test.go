package worker_test

import (
	"strings"
	"testing"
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
