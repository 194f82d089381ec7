package cppgen

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ringbus/ringbus/internal/backend/executor"
	"github.com/ringbus/ringbus/internal/record/schema"
)

// numberTypes are the C++ types of the kinds that convert.
var numberTypes = map[schema.Kind]string{
	schema.Int8: "i8", schema.Int16: "i16", schema.Int32: "i32", schema.Int64: "i64",
	schema.Uint8: "u8", schema.Uint16: "u16", schema.Uint32: "u32", schema.Uint64: "u64",
	schema.Float32: "float", schema.Float64: "double",
}

// converts reports whether some input has conversions, and so may refuse a record.
func converts(inputs []executor.Input) bool {
	return slices.ContainsFunc(inputs, func(in executor.Input) bool { return len(in.Projection.Conversions) > 0 })
}

// convertFields writes the conversions of one input's projection. The C++ expressions to and from are where their offsets start.
func (w *writer) convertFields(input int, conversions []schema.Conversion, to, from string) {
	for len(conversions) > 0 {
		if n := countAlike(conversions); n > unrolledCopies {
			w.convertByTable(input, conversions[:n], to, from)
			conversions = conversions[n:]
			continue
		}
		c := &conversions[0]
		conversions = conversions[1:]
		count := fmt.Sprint(c.Len)
		if c.CountType != nil {
			most := c.Len
			if c.Form == schema.ExactCount {
				most++ // so that a greater count differs from Len
			}
			count = fmt.Sprintf("elements_in_use<%s>(%s + %d, %d)", numberTypes[c.CountType.Kind], from, c.CountAt, most)
		}
		switch c.Form {
		case schema.Numbers:
			w.line("if (const u32 fault = %s(%s + %d, %s + %d, %s)) return c.fail(fault, %d, %d);", converter(c), to, c.To, from, c.From, count, input, c.Number)
		case schema.ExactCount:
			w.line("if (%s != %d) return c.fail(kFaultWrongCount, %d, %d);", count, c.Len, input, c.Number)
		case schema.EachElement:
			i := fmt.Sprint("element", c.Number)
			w.line("RB_ROLLED")
			w.open("for (u64 %s = 0; %[1]s < %s; %[1]s++) {", i, count)
			w.convertFields(input, c.Inner, fmt.Sprintf("%s + %s * %d", to, i, c.ToType.Size), fmt.Sprintf("%s + %s * %d", from, i, c.FromType.Size))
			w.close("}")
		case schema.IfPresent:
			w.open("if (%s == 0) {", count)
			w.resetAbsent(input, c, to)
			w.close("}")
			w.open("else {")
			w.convertFields(input, c.Inner, to, from)
			w.close("}")
		}
	}
}

// resetAbsent gives an absent field its default, or refuses the record if the field is required.
func (w *writer) resetAbsent(input int, c *schema.Conversion, to string) {
	if c.Resets == nil {
		w.line("return c.fail(kFaultWrongCount, %d, %d);", input, c.Number)
	}
	for _, r := range c.Resets {
		from := "nullptr"
		if r.Default != nil {
			from = fmt.Sprint("absent", r.To)
			w.line("static const u8 %s[] = {%s};", from, strings.ReplaceAll(strings.Trim(fmt.Sprintf("%d", r.Default), "[]"), " ", ", "))
		}
		w.line("move<1>(%s + %d, %s, %d);", to, r.To, from, r.Size)
	}
}

func converter(c *schema.Conversion) string {
	return fmt.Sprintf("convert_numbers<%s, %s>", numberTypes[c.ToType.Kind], numberTypes[c.FromType.Kind])
}

// countAlike returns how many of the first conversions are of single numbers, between the same two kinds.
func countAlike(conversions []schema.Conversion) int {
	for n, c := range conversions {
		if c.Form != schema.Numbers || c.Len != 1 || c.CountType != nil || c.FromType.Kind != conversions[0].FromType.Kind || c.ToType.Kind != conversions[0].ToType.Kind {
			return n
		}
	}
	return len(conversions)
}

// convertByTable keeps the code short where a record has very many fields.
func (w *writer) convertByTable(input int, alike []schema.Conversion, to, from string) {
	rows := make([]string, len(alike))
	for i, c := range alike {
		rows[i] = fmt.Sprintf("{%d, %d, %d}", c.To, c.From, c.Number)
	}
	table := fmt.Sprint("fields", alike[0].Number)
	w.line("static const u32 %s[][3] = {%s};", table, strings.Join(rows, ", "))
	w.line("RB_ROLLED")
	w.open("for (const auto& field : %s) {", table)
	w.line("if (const u32 fault = %s(%s + field[0], %s + field[1], 1)) return c.fail(fault, %d, field[2]);", converter(&alike[0]), to, from, input)
	w.close("}")
}
