package model

import (
	"io/fs"
	"testing"
	"testing/fstest"
)

func TestDigestsKeepTheirFormAndCoverWeightsInOtherFiles(t *testing.T) {
	folder := fstest.MapFS{"weights": {Data: []byte("1")}, "unused": {}}
	digest := func() string {
		w := weightFiles{folder, map[string]bool{}}
		_, readErr := fs.ReadFile(w, "weights")
		text, err := w.digest([]byte("graph"), Settings{Shapes: map[string][]int{"x": {2}}, Constants: map[string][]float64{"c": {0.5}}, Carry: map[string]string{"h": "hn"}})
		if err != nil || readErr != nil {
			t.Fatal(err, readErr)
		}
		return text
	}
	const stored = "2f4c1186cb3535b9"
	if got := digest(); got != stored {
		t.Errorf("the digest is %s, but pipelines have stored %s", got, stored)
	}
	if folder["weights"].Data[0]++; digest() == stored {
		t.Error("other weights have the same digest")
	}
}
