package schema

import (
	"fmt"
	"strings"
	"testing"
)

func TestWhichFieldsProject(t *testing.T) {
	f32, f64, i32 := Scalar(Float32), Scalar(Float64), Scalar(Int32)
	array := func(n int, elem *Type) *Type { return &Type{Kind: Array, Len: n, Elem: elem, Size: n * elem.Size} }
	record := func(f Field) *Type {
		f.Name, f.Offset = "x"+f.Name, 8
		return &Type{Kind: Struct, Size: 8 + f.Type.Size, Fields: []Field{f}}
	}
	count := &Field{Type: i32}
	for _, c := range []struct {
		from, to Field
		want     string
	}{
		{Field{Type: array(640, f32)}, Field{Type: array(640, f32)}, "1 copies, 0 conversions"},
		{Field{Type: array(640, f64)}, Field{Type: array(640, f32)}, "0 copies, 1 conversions"},
		{Field{Type: array(9, f64), Count: count}, Field{Type: array(9, f32), Count: count}, "1 copies, 1 conversions"},
		{Field{Type: array(3, f64)}, Field{Type: array(4, f32)}, "published as [3]float64 but declared as [4]float32"},
		{Field{Type: array(4, f32), Count: count}, Field{Type: array(4, f32)}, "published with a varying length"},
		{Field{Type: Scalar(Bool)}, Field{Type: f32}, "published as bool but declared as float32"},
		{Field{Type: Scalar(Duration)}, Field{Type: Scalar(Int64)}, "published as ring.Duration but declared as int64"},

		{Field{Type: array(2, array(2, f32))}, Field{Type: array(4, f32), Tensor: true}, "1 copies, 0 conversions"},
		{Field{Type: array(3, array(2, f32)), Count: count}, Field{Type: array(4, f32), Tensor: true}, "1 copies, 1 conversions"},
		{Field{Type: array(3, array(2, f32)), Count: count}, Field{Type: array(3, f32), Tensor: true}, "published as [3][2]float32 but declared as [3]float32"},
		{Field{Type: array(3, f32), Count: count}, Field{Type: array(4, f32), Tensor: true}, "published as [3]float32 but declared as [4]float32"},
		{Field{Type: array(5, f32)}, Field{Type: array(4, f32), Tensor: true}, "published as [5]float32 but declared as [4]float32"},
		{Field{Type: Scalar(Text)}, Field{Type: f32, Tensor: true}, "published as ring.Text but declared as float32"},
		{Field{Type: f32}, Field{Name: "2", Type: f32, Optional: true, AnyOf: true}, `none of its fields is published, such as "x2"; struct has x`},
	} {
		p, err := Project(record(c.from), record(c.to), nil)
		got := fmt.Sprintf("%d copies, %d conversions", len(p.Copies), len(p.Conversions))
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s to %s: got %s, want %s", c.from.Type, c.to.Type, got, c.want)
		}
	}
}
