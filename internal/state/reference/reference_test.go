package reference

import (
	"fmt"
	"testing"

	"github.com/ringbus/ringbus/internal/plan"
)

func TestDataReachesStateOnlyThroughKernelsThatHaveNone(t *testing.T) {
	p, err := plan.Parse("test.yaml", []byte(`
name: test
topics:
  base:   {subject: "$KV.base.{key}", stream: KV_base}
  values: {subject: "values.{key}", stream: VALUES}
  passed: {}
  means:  {}
  out:    {subject: "out.{key}"}
kernels:
  pass:     {use: ./testdata/pass.go:Pass, subscribes: [base], publishes: [passed]}
  indirect: {use: ewma, subscribes: [passed], publishes: [means], params: {alpha: 1}}
  after:    {use: ewma, subscribes: [means], publishes: [out], rename: {value: mean}, params: {alpha: 1}}
  apart:    {use: ewma, subscribes: [values], publishes: [out], params: {alpha: 1}}
`), plan.Options{})
	if err != nil {
		t.Fatal(err)
	}
	if got, want := fmt.Sprint(Of(p.Stages[0])), "map[base:map[indirect:true pass:false]]"; got != want {
		t.Errorf("the readers are %s, want %s", got, want)
	}
}
