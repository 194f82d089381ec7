package ringbustest_test

import "testing"

const framed = `
name: framed
topics:
  in:  {subject: in, %s}
  out: {subject: "out.{key}"}
kernels:
  echo: {use: ewma, subscribes: [in], publishes: [out], params: {alpha: 1}}`

func TestAPathWithNoQuotesIsNoNumber(t *testing.T) {
	p := startText(t, framed, "key: 0, fields: {value: 2.10}")
	p.Publish("in", `[17, "te", [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10]]`)
	expectValues(t, p, "out.17", 10)
}
